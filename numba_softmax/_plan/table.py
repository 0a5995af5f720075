"""The tuning table. Its values are the best of `python -m benchmarks.tune` on Hopper GPUs.

Entries that differ by type are keyed by an element's bytes. What is compiled in comes from short
lists, so that all lengths share a few kernels; a block's threads are free to fit the row.
"""

KIB = 2**10

# Elements of one input that a thread holds. float64's exponential needs many registers of its own.
ELEMENTS = {2: 32, 4: 32, 8: 8}

# Bytes for each processor. A small array is done in one wave, so latency counts: it gets twice the
# threads, half as loaded. A large one's halves are better off packed in shared memory than widened.
SMALL_BYTES, PACKED_BYTES = 32 * KIB, 128 * KIB

# Teams within a warp, smallest first: lanes, and elements for each.
ROW_TEAMS = {
    2: ((1, 8), (2, 8), (2, 16), (4, 16), (8, 16), (8, 24), (16, 16), (16, 24), (32, 16), (32, 32)),
    4: ((1, 4), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16), (32, 16), (32, 32)),
    8: ((1, 2), (1, 4), (1, 8), (2, 6), (2, 8), (4, 8), (8, 8), (16, 8), (32, 8)),
}
TILE_TEAMS = ((1, 2), (1, 3), (1, 4), (1, 8), (1, 12), (1, 16), (1, 24), (2, 16), (4, 16))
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
CLUSTER_THREADS = {2: 256, 4: 128, 8: 256}
MOST_CLUSTER_THREADS = 416
MOST_SMALL_THREADS = 640
CLUSTER_SIZES = (1, 2, 3, 4, 6, 8, 12, 16)

# Bytes that a block aims to hold in shared memory, with 128 threads for each 32 KiB.
ROW_SHELF, COLUMN_SHELF = 32 * KIB, 64 * KIB
# Threads side by side on long columns, widest first, and the most blocks that may share them.
COLUMN_SPLITS = ((16, 4), (8, 16), (4, 16))

# Streaming: threads in a block, and the share of the GPU that one wave of blocks must fill.
STREAM_THREADS = 512
FULL_ENOUGH = 0.85
# Part of a row stays in shared memory while that is at least this share of it.
WORTH_SHELVING = 0.1
