"""The six named kernels, each in the file or folder of its name. Start at `warp.py`.

    warp         a few lanes of a warp for each row
    block        a block for each row, which stays on the chip
    online       a block for each row, which is read twice
    cluster      a thread block cluster for each row
    cooperative  blocks all over the GPU for each row
    strided      columns: a reduction along any axis but the innermost

Each `*_kernel` function is a factory, which runs on the host. It takes a `KernelConfig`, builds the
device functions for that config, and returns the kernel that calls them. Numba compiles the
variables of a closure as constants, so they do the job of template parameters in CUDA C++. The
kernel's one argument, `Params`, has the addresses and the sizes. `../factories.py` says which
factory a config goes to.

All the kernels take the same steps, and use the same names:

    view          which elements of which row this thread takes, and that row's options
    values        the thread's *fragment*: the elements that it holds in registers
    thread_state  what the thread's own elements reduce to; for softmax, a maximum and a sum
    row_state     the states of all the row's threads, combined
    stats         what `finalize` makes of those; for softmax, the factor for each exponential

The operation, its options and the element types change only the device functions, so no kernel
branches on them.
"""
