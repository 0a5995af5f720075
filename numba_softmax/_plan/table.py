"""The tuning table. Its values are the best of `python -m benchmarks.tune` on Hopper GPUs.

Entries that differ by type are keyed by an element's bytes. What is compiled in comes from short
lists, so that all lengths share a few kernels; a block's threads are free to fit the row.
"""

KIB = 2**10
Teams = tuple[tuple[int, int], ...]

# Elements of one input that a thread holds. float64's exponential needs many registers of its own.
ELEMENTS = {2: 32, 4: 32, 8: 8}
ODD_COLUMN_ELEMENTS = {2: 32, 4: 16, 8: 8}  # Each has an address of its own.

# Bytes for each processor. A small array is done in one wave, so latency counts: it gets twice the
# threads, half as loaded. A large one's halves are better off packed in shared memory than widened.
SMALL_BYTES, PACKED_BYTES = 32 * KIB, 128 * KIB

# Teams within a warp, smallest first: lanes, and elements for each.
ROW_TEAMS = {
    2: ((1, 8), (2, 8), (2, 16), (4, 16), (8, 16), (8, 24), (16, 16), (16, 24), (32, 16), (32, 32)),
    4: ((1, 4), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16), (32, 16), (32, 32)),
    8: ((1, 2), (1, 4), (1, 8), (2, 6), (2, 8), (4, 8), (8, 8), (16, 8), (32, 8)),
}
TILE_TEAMS: Teams = ((1, 2), (1, 3), (1, 4), (1, 6), (1, 8), (1, 12), (1, 16), (1, 24), (2, 16))
TILE_TEAMS += ((2, 24), (4, 16))
SLAB_TEAMS = (*TILE_TEAMS, (4, 32), (8, 32))
# The same for columns: lanes, and vectors for each.
COLUMN_TEAMS = ((1, 2), (1, 4), (1, 8), (2, 6), (2, 8), (4, 6), (4, 8), (8, 8), (16, 8), (32, 8))
ODD_COLUMN_TEAMS = ((1, 2), (1, 4), (1, 8), (1, 16), (1, 24), (2, 16), (4, 16), (8, 16), (8, 32))

# A tile: its block's threads, its bytes, and the most elements in the rows that must share one.
TILE_THREADS = {2: 64, 4: 128, 8: 64}
TILE_BYTES = {2: 8 * KIB, 4: 4 * KIB, 8: 4 * KIB}
LARGEST_SLAB = 2048

# Threads that hold a row in registers: the most in a lone block, and the aim and most in a cluster.
BLOCK_THREADS = {2: 512, 4: 256, 8: 512}
COLUMN_BLOCK_THREADS = 256
CLUSTER_THREADS = {2: 256, 4: 128, 8: 256}
MOST_CLUSTER_THREADS = 416
MOST_SMALL_THREADS = 640
CLUSTER_SIZES = (1, 2, 3, 4, 6, 8, 12, 16)

# Bytes that a block of 128 threads aims to hold in shared memory, and the most for columns.
ROW_SHELF, COLUMN_SHELF = 32 * KIB, {2: 32 * KIB, 4: 64 * KIB, 8: 64 * KIB}
MOST_COLUMN_SHELF = 64 * KIB
# Threads side by side on columns that one block holds in registers, widest first.
COLUMN_BLOCKS = {2: (16,), 4: (16, 8), 8: (16, 8)}
# The same for longer columns, each with the most blocks that may share them.
_SPLITS = ((16, 4), (8, 16), (4, 16))
COLUMN_SPLITS = {2: _SPLITS[1:], 4: _SPLITS, 8: _SPLITS}

# Streaming: threads in a block, and the share of the GPU that one wave of blocks must fill.
STREAM_THREADS = 512
FULL_ENOUGH = 0.85
# Part of a row stays in shared memory while that is at least this share of it.
WORTH_SHELVING = 0.1
