"""Between memory and a thread's registers.

Element types, strides, unaligned ends and options are all dealt with here. A kernel sees only a
fragment of elements in the accumulator type.

    view.py             which elements of which row a thread takes
    fold.py             the same for a thread of the strided kernel, which takes columns
    load.py, store.py   from memory to the thread's fragment, and from that to the results
    tile.py             copies of many short rows between global and shared memory
    row_options.py      the options that have one value for each row
    element_options.py  the options that have one value for each element
    indexing.py         from a row's number, or an element's index, to an address

An *operand* is an array that a kernel reads or writes: an input, the result, or an option. Code
names it by its position in `params.addresses`, where the inputs come first.
"""
