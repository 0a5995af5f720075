"""Reading and making the arrays of other libraries.

`library.py` defines `Library`: all that the runtime needs from an array library, such as an array's
address and stream, or a new array. An *adapter* implements that for one library: `torch.py`,
`cupy.py`, `jax.py`, `numba.py`, `simulated.py`, and `other.py` for the rest. NumPy needs none.

`adapters.py` finds the adapter for an array. It imports an adapter, and so its library, only once
one of that library's arrays has been passed in. `keys.py` says when a call can be replayed.
"""
