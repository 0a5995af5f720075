"""The strided kernel, for a reduction along any axis but the innermost. Start on this page.

The problem
-----------
In `softmax(x, axis=0)` of a C-ordered matrix, the elements that are reduced together form a
*column*, and neighbours in memory belong to different columns. A thread for each column would do
for a wide, short matrix. But one with 3 columns of a million has to spread each column over the
whole GPU. And a GPU moves memory fastest in aligned vectors, which do not line up with 3 columns,
or with 1,031.

So this kernel loads aligned vectors wherever they fall. The *components* of a vector (x, y, z and w
in CUDA's `float4`) then belong to different columns. A thread's vectors lie a whole number of the
matrix's rows apart, so its x components are all in one column, and likewise its y, z and w. The
thread reduces each component on its own, to a *state* such as a maximum and a sum. What is left is
to bring together the states that belong to one column, through shared memory.

The words
---------
    column     The elements that are reduced together. Code that all kernels share calls it a row,
               as in "row outputs". An element's *index* counts along its column.
    slab       The columns that lie side by side in memory, at their full length. An array of shape
               (outer, length, inner) has `outer` slabs, of width `inner`.
    slab row   The elements of a slab that have the same index. They are neighbours in memory.
    strip      The neighbouring columns of a slab that one block takes.
    part       The stretch of indices that one block takes, if several blocks share a strip.
    fold       The way a block's threads lie over its strip. In the "flat" fold, the strip is the
               whole slab, and the threads take consecutive vectors, whichever slab rows those are
               in. In the "strips" fold, each slab row of the strip gets a few threads of its own.
    lap        The slab rows that a block covers with one vector for each thread. A thread's vectors
               are one lap apart.
    wrap       A vector wraps if it runs on from the end of one slab row into the next.
    ends       The few elements before a slab's first whole vector, and after its last.
               Only a slab whose vectors wrap can have any.
    slot       The room for one state, in shared or global memory.
    gather     The reduction of one column's slots, by a few lanes.
    wave       The strips that a cooperative grid works on at one time.

The files
---------
    kernels.py   the kernels. Read this file next
    views.py     which strip a block takes, and which vectors each of its threads takes
    reduce.py    how the states meet, with a function for a block, a cluster, a grid, two launches
    slots.py     where the states lie in memory meanwhile
    gather.py    how a few lanes reduce one column's slots
    ends.py      the elements at a slab's ends

The loads and the stores are those of all the kernels, in `_cuda/io/`, where `fold.py` has the
little that they need to know about a fold. The plan is made without Numba, and so it is outside
this folder: `_plan/strided_tilings.py` lists the tilings to choose from, and `_plan/strided.py`
turns one into launches.

One array, from its plan to its stores
--------------------------------------
Take the softmax along axis 0 of 50 x 3 float32 that start on a cache line. It is one slab. Number
the elements from 1 to 150 in memory order, and let element `n` hold `log(n)`, so that its
exponential is its number. `tests/cuda/test_strided_example.py` runs this in the simulator, and
checks the figures below.

**The plan.** The tiling is a flat fold of 24 threads, and each thread keeps two vectors of four
elements in registers. The test forces that tiling: `explain` may show another for so small a slab.

With 24 threads, a lap is 96 elements, or 32 slab rows. A lap must be whole slab rows, which any
multiple of 3 threads would give. It is faster if it is also whole cache lines, of 32 elements each,
and 24 threads are the fewest that give both. The plan rounds them up to one block of 32 threads,
with these `FoldParams`:

    strip_width=3  lap_length=32  threads=24  parts=1  lanes_log2=3

**The loads** (`views.py`). The threads take consecutive vectors. A lap is whole slab rows, so the
second lap puts each thread in the same columns as the first:

    column      0   1   2   0 |   1   2   0   1 |   2   0   1   2 | ...
    thread           0        |        1        |        2        | ...
    lap 0       1   2   3   4 |   5   6   7   8 |   9  10  11  12 | ...
    lap 1      97  98  99 100 | 101 102 103 104 | 105 106 107 108 | ...

The last whole vector is thread 12's in lap 1, so threads 13 to 23 have only one. Threads 24 to 31
have none.

Two elements are left at the slab's end (`ends.py`). Such elements always go to the first warp, on
top of its vectors. Threads 0 to 15 count forwards from the slab's start, and threads 16 to 31 count
backwards from its end. So thread 16 takes 150, and thread 17 takes 149.

**Each thread's states.** A thread reduces each component to a state: a maximum, and the sum of
`exp(x - maximum)`. This page shows a state as its *total*, `sum * exp(maximum)`, which here is just
the sum of the elements' numbers. The thread writes its four states to four slots in shared memory
(`slots.py`). For thread 1, whose component 0 has elements 5 and 101:

    component   0    1    2    3
    column      1    2    0    1
    total     106  108  110  112
    slot        4    5    6    7

The 96 slots are laid out like the elements of a lap, so slot `s` belongs to column `s % 3`. The
ends have 32 more slots, numbered separately: one for each thread of the first warp. Threads 16 and
17 write their single elements' states to the ends' slots 16 and 17.

**The gather** (`reduce.py`, `gather.py`). After a barrier, each column gets 2**3 lanes for its 32
slots. Threads 8 to 15 take column 1, whose slots are 1, 4, 7 and so on. Each reads every eighth:

    thread  8 reads slots   1  25  49  73
    thread  9 reads slots   4  28  52  76
    thread 15 reads slots  22  46  70  94

Thread 8, as the column's first lane, also reads the ends' slot 17. The eight then combine their
states with shuffles, and thread 8 writes the result to slot 1. So slots 0, 1 and 2 now have the
states of the whole columns, with the totals 3725, 3775 and 3825.

**The stores.** After a second barrier, thread 1 reads slots 1, 2, 0 and 1, one for each component.
It stores two whole vectors of results where it loaded from. The first is:

    5/3775  6/3825  7/3725  8/3775

Threads 16 and 17 each store their single element too.

What changes for other arrays
-----------------------------
**A wide slab** would need too many threads to cover even one slab row, so it is cut into strips.
In the "strips" fold, each slab row of a lap gets a few threads. They load the aligned vectors that
cover the strip there, and ignore the components that fall outside it, which are drawn as dots. Here
a slab has 33 columns, and this is its second strip, of the 9 from column 9 on:

    column       7  8  9 10 11 12 13 14 15 16 17 18 19
    slab row 0     [.  9 10 11|12 13 14 15|16 17  .  .]      threads 0, 1 and 2
    slab row 1  [.  .  9 10|11 12 13 14|15 16 17  .]         threads 3, 4 and 5

Three threads load 12 elements, but up to 3 may come before the strip, so a strip has 9 columns.
The vectors shift by one column with each slab row, and are back where they began after four. So a
lap is a multiple of four slab rows here, and again each component stays in its column.

**A slab that starts inside a cache line** has its vectors counted from the start of that line, in a
flat fold. The first few threads' vectors would then start before the slab. Those threads take all
their vectors one lap later, which leaves no vector of the slab without a thread.

**Long columns** give each thread more vectors than it has registers for. It then stages them in
shared memory or reads them twice, just as the kernels for rows do (`_cuda/storage.py`).

**Few, long columns** are also cut into parts, with a block for each. Each block gathers its own
part as above, and a second gather combines the parts (`reduce.py`).

**Short columns** need none of this. `short_columns_kernel` gives each a few lanes of a warp.
"""
