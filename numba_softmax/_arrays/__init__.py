"""Other libraries' arrays: `library.py` says what we need of one, and each has an adapter.

An adapter, and so its library, is imported only once one of its arrays has been seen.
"""
