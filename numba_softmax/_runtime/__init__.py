"""Running a call where its arrays live: the way from a public function to a kernel's launch.

A public function runs one *step* or a few, and each step is one operation. Plain `softmax` has one
step. With `top_p` it has two: one finds each row's threshold, and the next applies it.

The first `ns.softmax(x)` on a GPU array goes this way:

    replay.py           wraps the public function, as `@quick`. It has not seen a call like this,
      |                 so it runs the function and records the steps.
    _api/softmax.py     checks the options. Its `ArrayCaller` passes each step to `dispatch.call`.
      |
    dispatch.py         `call` checks the other arguments, which makes a `Request`, and finds
      |                 that `x` is on a GPU.
    device.py           `run` asks the array's library for its address, shape, strides and stream.
      |
    prepared.py         `prepare` checks the shapes and types. It makes a `Launcher`, which has
      |                 `_plan/` choose the kernels, and compiles them or loads them from disk.
    device.py           `runner_for` makes the step's *runner*, which allocates the outputs and
      |                 passes all the addresses to `Prepared.start`.
    _cuda/launch.py     `Launcher.start` fills in the kernel's parameters, and calls the driver.

A later call with the same shapes, strides and types goes straight from `replay.py` to the runner.
If it involves a second stream or a second library, it goes to `run` in `device.py` instead.

An array in host memory goes from `dispatch.py` to `host.py`, whose `PreparedHostCall` is both the
preparation and the runner. It sends the step to one of three places:

    _cpu/               the CPU, which is the usual choice.
    transfer/           the GPU, a chunk at a time, through pinned memory.
    simulator.py        Numba's CUDA simulator, if that is on. It also stands in for the
                        `Launcher` when a call is on the simulator's own device arrays.

`sharded.py` is for rows that are cut into pieces which no one step sees together. `table.py` has
the tuned numbers for host arrays.

In all these files, `given` is a step's arrays in the order of `request.names`: the inputs, then
`out` or None, then the options that are arrays. `scalars` is the options that are numbers. A step's
*outputs* are its result, followed by any *extra outputs*, such as the sign of a `logsumexp`.
"""
