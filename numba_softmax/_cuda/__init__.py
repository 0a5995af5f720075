"""The GPU path: the kernels, and what compiles and launches them. Start at `kernels/warp.py`.

Device code:

    kernels/      the six named kernels
    storage.py    where a thread keeps its elements until it stores their results
    staging.py    how it keeps them in shared memory
    reduce/       reductions over a thread, a warp, a block, a cluster and a grid
    io/           which elements a thread takes, and how it loads and stores them
    operation.py  the maths of a kernel's operation, from `_operations/`
    columns.py    a state for each column, in threads that take several columns
    arch/         inline PTX, and its twins for the simulator
    for_users.py  the functions of `numba_softmax.device`, which users call in their own kernels
    copy.py       the plain copy that benchmarks compare the kernels with

Host code, in the order in which a first call needs it:

    presence.py   whether there is a GPU, and whether the installed packages can serve it
    toolkit.py    the releases of NVIDIA's compiler and linker
    driver.py     contexts, limits, memory and events
    launch.py     loads a plan's kernels and launches them
    cache.py      finds a kernel's machine code on disk, or else has it compiled
    compile.py    compiles a kernel to PTX, and that to machine code
    factories.py  picks the function in `kernels/` that makes a config's kernel
    in_flight.py  keeps memory alive until the kernels that use it have finished
"""
