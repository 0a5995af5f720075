"""Reading and making the arrays of other libraries.

`library.py` defines `Library`: all that the runtime needs from an array library, such as an array's
address and stream, or a new array. An *adapter* implements that for one library: `torch.py`,
`cupy.py`, `jax.py`, `numba.py`, `simulated.py`, and `other.py` for the rest. NumPy needs none.

`adapters.py` finds the adapter for an array. It imports an adapter, and so its library, only once
one of that library's arrays has been passed in. `keys.py` says when a call can be replayed.

The other files are helpers. `views.py` is for NumPy arrays, `labels.py` checks the labels of pandas
and xarray objects, `download.py` copies any array to the host, and `placeholder.py` has the array
with no memory that `explain` takes.
"""
