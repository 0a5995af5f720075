"""From a call's arguments to a checked description of its rows. Nothing is computed here.

A call passes through these files in turn:

    caller.py, functions.py   a public function checks its options, and runs one or more *steps*
    request.py                a step's arguments, other than arrays and numbers, become a `Request`
    shapes.py                 the arrays' shapes and types are checked, and the outputs' are found
    layout.py                 the axes are sorted and merged into rows: a `Layout`, for the planner

A repeated call skips all of those. It does not skip `host_values.py`, which checks the values of
numbers and of host arrays. `loss_steps.py` splits a summed or averaged loss into two steps.
"""
