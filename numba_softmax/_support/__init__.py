"""Helpers for all the other folders. They import no other folder.

Compiling:  lean.py, closures.py, compiling.py, users_call.py, disk_cache.py
Numbers:    dtypes.py, integers.py, exp64.py, bounds.py (the rounding errors that are allowed)
Processes:  threads.py, forks.py, interrupts.py (signals), memo.py (caches in memory)
Display:    tables.py, figures.py, progress.py
"""
