"""Looking inside a call without running it: what is behind `explain` and `precompile`.

Getting the plan:
    questions.py      Has a public function plan each of its steps, in place of running it.
    on_host.py        The plan of a step on host arrays, which may go to the GPU in chunks.
    plan.py           The object that `explain` returns.

Its code:
    code.py           A kernel's source, PTX and register count.
    users_kernel.py   The same for a kernel that a user has written.
    pieces.py         A kernel and a unit of the CPU's code, under one interface.
    ahead.py          Compiles such pieces into the disk cache, on every core.
    elsewhere.py      Makes a call in another process, where Numba is in its other mode.

Its plot:
    residence.py      Which block takes which stretch of a row, and where that is kept.
    holders.py        Which thread holds which element.
    picture.py        Draws both.
"""
