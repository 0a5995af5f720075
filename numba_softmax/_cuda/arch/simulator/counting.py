"""Counting the threads that Numba's simulator runs, since starting them takes most of its time."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from numba.cuda.simulator.kernel import BlockManager


@contextmanager
def counting_threads() -> Iterator[Counter[CodeType]]:
    """Yield the number of threads that each kernel has run so far, by the kernel's code."""
    threads: Counter[CodeType] = Counter()
    run_block = BlockManager.run

    def count_and_run(block: Any, *arguments: object) -> None:
        threads[block._f.__code__] += block.block_state.size
        run_block(block, *arguments)

    BlockManager.run = count_and_run
    try:
        yield threads
    finally:
        BlockManager.run = run_block
