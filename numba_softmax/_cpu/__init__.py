"""The CPU path: the same operations as the GPU's kernels, vectorised and on several threads.

The work is cut up like this:

                 tile 0     tile 1     tile 2     tile 3
              +----------+----------+----------+----------+
    panel 0   |          |          |          |          |   A *panel* is some rows that are
              +----------+----------+----------+----------+   worked on together. A *tile* is a
    panel 1   |          |          |          |          |   stretch of those rows, as a rule
              +----------+----------+----------+----------+   small enough for the L1 cache.
              |<----- part 0 ------>|<----- part 1 ------>|

A thread reduces each of a panel's tiles, combines their states, and then goes over the tiles again
to store the results. A panel is cut into *parts* only if it is very long, or if there are too few
panels for the threads. A *task* is a panel or a part of one. A *batch* is the tasks that a thread
claims at once, and a *job* is all the tasks that are done in one call from Python to compiled code.

The compiled code comes in *units*, each of which is one function. They call each other by address,
so that each is compiled only for what it depends on:

- The *driver loop* finds each panel's tiles in the operands. It is the same for every call.
- A *converter* copies a tile between an operand and a buffer. It depends on their two types.
- The *tile maths* applies an operation to a tile. It depends on the operation and its options, but
  not on the operands' types or strides. It reads and writes each operand through a *view*, whose
  inner loop is contiguous and whose type is the accumulator's. The view is the operand's own memory
  if that is already so, and otherwise a buffer.
- The pool's *leader* and *worker* share a job among threads.
- The *copier* is apart from the rest: it copies host arrays to and from a GPU's transfer buffers.

Read the files in this order:

    program.py       Runs one call.
    tiling.py        Chooses the panels, tiles and parts.
    workspace.py     The memory that a thread works in, and the records in it.
    description.py   Fills in those records for a call.
    tasks.py         Runs the tasks, on the caller's thread or on the threads of `pool.py`.
    units.py         Names the units, which `code.py` loads from the disk cache or has compiled.
    table.py         The hand-tuned numbers.
    compiled/        The units' source. Importing it imports Numba. Start at `driver_loop.py`.

A selection goes through the same driver loop, and so does a loss. For speed, the loop and its
description test those add-ons' flags (`selects`, `picks`, `reads_target`, `skips_ignored_rows`)
directly. Add-ons supply their code through `add_ons.py`.
"""
