"""The core's hand-tuned numbers. Each add-on has a `table.py` of its own.

Most of the GPU's numbers are the best of `numba-softmax --tune` on an H100 or H200.

A dict with numbers for keys goes by the bytes in an element. What is compiled into a kernel comes
from short lists, so that all lengths share a few kernels; a block's size is not compiled in, and
can fit the row.
"""

from math import inf

KIB = 2**10
MIB = 2**20
Splits = tuple[tuple[int, int], ...]  # Ways to split a row: its threads, and the elements of each.
Limits = tuple[tuple[float, int], ...]

# ---- Any kernel

# Elements of one input in a fragment. float64's exponential needs many registers of its own.
FRAGMENT_ELEMENTS = {2: 32, 4: 32, 8: 8}
READ_ONLY_FRAGMENT_ELEMENTS = {2: 32, 4: 32, 8: 16}  # No exponential is kept for a store.
# Pairs of the most registers in a fragment and a thread's register limit; the first that fits is
# taken. About half is left for addresses and arithmetic.
REGISTER_LIMITS = ((36, 64), (40, 80), (72, 128), (inf, 255))
DEFAULT_REGISTERS = 64
# A row that starts inside a vector gets a head and a tail if it has this many vectors. A shorter
# one gets narrower vectors.
MIN_VECTORS_FOR_HEAD = 4
# An array with at most this many bytes for each SM is done in one wave, so latency counts: it gets
# twice the threads, with half the fragment.
SMALL_BYTES = 32 * KIB
# Up to this many bytes for each SM, an array takes a few waves, and gains from registers.
MODEST_BYTES = 128 * KIB
# Shared memory that is left for the reduction buffers, beside a staged row.
REDUCTION_BYTES = 12 * KIB
# A block reads its row only once it knows that the target is not ignored. So it prefetches the
# target of the row this far ahead.
TARGET_PREFETCH_ROWS = 4096
MAX_UNSKIPPED_BYTES = 2 * KIB  # A row this short is read even if its target is ignored.
# The register limit of a plain loss of halves. The low limit puts more blocks on each SM, which
# hides what remains of the wait for the target.
PLAIN_LOSS_REGISTERS = 40

# ---- Short rows and short columns: the tilings that are weighed

LANES = (1, 2, 4, 8, 16, 32)
VECTORS_IN_A_LANE = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
MIN_TILE_ELEMENTS = {1: 2, 2: 8, 4: 8, 8: 8}  # For each lane, by the lanes that share a row.
MAX_LENGTH_BY_ELEMENTS = 256  # A longer row is always moved in vectors, if it can be.
MAX_LENGTH_ONLY_IN_WARPS = 256  # For a longer row, a block is weighed too,
MAX_COLUMN_ONLY_IN_WARPS = 16  # and likewise for a longer column.
MAX_WARP_FRAGMENT_REGISTERS = 64
MAX_TILE_FRAGMENT_REGISTERS = 32
MAX_INTERLEAVED_ELEMENTS = 4096  # In all the interleaved rows that have to share a tile.
# Each column of a vector has its own state, and more states would crowd out the fragment.
MAX_COLUMN_VECTOR_SIZE = 4
COLUMN_REGISTERS = 8  # Set aside for the columns' states, and for strides.
# These are not compiled in. A tile has a block's size and its bytes; 0 is one row for each group.
BLOCK_SIZES = (64, 128, 256)
WHOLE_WARP_BLOCK_SIZES = (32, 128, 256)
TILE_SIZES = (
    (64, 4 * KIB),
    (64, 8 * KIB),
    (128, 0),
    (128, 4 * KIB),
    (128, 8 * KIB),
    (256, 16 * KIB),
)

# ---- The warp kernel, for a few rows or a batch-invariant call

# The first split that holds the row is taken.
ROW_SPLITS = {
    2: ((1, 8), (2, 8), (2, 16), (4, 16), (8, 16), (8, 24), (16, 16), (16, 24), (32, 16), (32, 32)),
    4: ((1, 4), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16), (32, 16), (32, 32)),
    8: ((1, 2), (2, 2), (2, 4), (4, 4), (8, 4), (8, 8), (16, 8), (32, 8)),
}
WARP_BLOCK_SIZE = 128
LONE_WARP_VECTORS = 8  # A whole warp with this many vectors a thread gets a block to itself.
# `kernel="warp"` can force a row too long for ROW_SPLITS on a warp. The vectors in a fragment are
# rounded up to a multiple of this.
FORCED_WARP_VECTORS = 4

# With at most this many rows for each SM, two for each of its schedulers, every row gets a whole
# warp. With so few rows, idle lanes keep no other row waiting.
FEW_ROWS_PER_SM = 8
# When rows are few, a row is moved element by element, if no lane gets more elements than this.
FEW_ROWS_SCALARS = 4
# Attention, which is a call with `scale` or `causal`, has this limit in place of FEW_ROWS_PER_SM:
# as many rows as an SM has warps.
FEW_ATTENTION_ROWS_PER_SM = 64
# Up to this many rows for each SM, attention's calls still share kernels: a batch of 1 stays a
# dimension, and a row gets at least ATTENTION_LANES lanes.
SOME_ATTENTION_ROWS_PER_SM = 288
ATTENTION_LANES = {False: 8, True: 16}  # By whether a row has a head and a tail.

# ---- The block and cluster kernels, with the row in registers

# The largest block that holds a row alone, where a cluster could take the row instead.
MAX_BLOCK_SIZE = {2: 512, 4: 256, 8: 512}
# The same limit on a GPU without clusters, for a small array, or for a modest one that is only
# read.
MAX_LONE_BLOCK_SIZE = 512
# The same limit for a large array that is only read, where streaming costs no more.
MAX_READ_ONLY_BLOCK_SIZE = 128
CLUSTER_SIZES = (1, 2, 3, 4, 6, 8, 12, 16)
CLUSTER_BLOCK_SIZE = {2: 256, 4: 128, 8: 256}  # The size that a cluster's blocks aim for.
MAX_CLUSTER_BLOCK_SIZE = 416
# Limits for a small array. Only a few of the largest clusters find an SM for each of their blocks.
MAX_SMALL_BLOCK_SIZE = 640
MAX_SMALL_CLUSTER_SIZE = 8
MAX_LARGEST_CLUSTERS = 7  # The most rows that may each exceed MAX_SMALL_CLUSTER_SIZE.

# ---- The same kernels, with the row staged in shared memory

# A large array with elements of these sizes is staged even if it fits in registers. Halves stay
# packed in shared memory, but are widened in registers. Of float64, a thread's registers hold too
# few elements to pay for its share of the reduction.
STAGED_ITEMSIZES = (2, 8)
STAGED_BYTES = 32 * KIB  # The bytes that each block aims to stage.
# Where each thread also works out the row's loss, longer parts spread that cost.
LOSS_STAGED_BYTES = 64 * KIB
STAGED_SLACK = 1.05  # The cluster grows once a part exceeds this factor times the aim.
STAGED_BLOCK_SIZE = 128
LARGE_STAGED_FACTOR = 1.5  # A part above this factor times the aim gets the large block.
LARGE_STAGED_BLOCK_SIZE = 256
MAX_STAGED_VECTORS = 4
STAGED_AHEAD = 4  # The fragments that are on their way while a thread reduces one.
STAGED_BLOCKS_PER_SM = 2
# A cluster partly stages a longer row, if its shared memory holds more than this share of the row.
MIN_CLUSTER_STAGED_SHARE = 0.3

# ---- The online kernel

ONLINE_BLOCK_SIZE = 512
ONLINE_ROWS_PER_SM = 4  # With fewer rows for each SM, a row is split over several blocks.
READ_ONLY_ROWS_PER_SM = 1.5  # The same threshold where no element is stored.
# For a read-only call whose rows for each SM lie between the two thresholds.
FEW_READ_ONLY_BLOCK_SIZE = 256
# For a read-only call with more rows: pairs of the most threads that it would take to hold the
# whole row, and a block's size. The first that fits is taken.
READ_ONLY_BLOCK_SIZES = ((512, 64), (2048, 128), (inf, 256))
# Split rows are streamed through the largest clusters, if that gives at least this many blocks for
# each SM and MIN_CLUSTER_FRAGMENTS fragments for each thread.
STREAMED_CLUSTER_BLOCKS_PER_SM = 2.5
MIN_CLUSTER_FRAGMENTS = 4
LARGE_STATE = 6  # A running state with this many fields spills from the default registers.
LARGE_STATE_REGISTERS = 80  # The register limit at which a large state does not spill.
# Rounding error grows with the length of a chain of `combine` calls. So a long row's states are
# combined in short chains, whose results form one more chain. The first chain takes this many
# states and each later one takes one more, which keeps all chains near the square root of the
# number of states. The online kernel, long segments and the CPU all do this.
FIRST_CHAIN_LENGTH = 16

# ---- The cooperative kernel

GRID_BLOCKS_PER_SM = (1, 2)  # To try in turn, for rows in registers.
MIN_GRID_BLOCK_SIZE = 128
MIN_WAVE_SHARE = 0.85  # Of the GPU, that a single wave of blocks must fill.
GRID_STAGING_SHARE = 0.75  # The share of a block's shared memory that stages its part.
MIN_GRID_STAGED_SHARE = 0.1  # The least share of a part that makes staging worth it.
GRID_STAGED_REGISTERS = 128
TWO_LAUNCH_BLOCK_SIZE = 256
TWO_LAUNCH_BLOCKS_PER_SM = 2
TWO_LAUNCH_WAVES = 4  # Where one wave would leave too much of the GPU idle.

# ---- The strided kernel: the tilings that are weighed

STRIP_VECTORS = (32, 16, 8, 4, 2)  # Across a strip.
MIN_STRIP_BYTES = 32
MIN_STRIP_VECTORS = 4  # Only aligned strips in registers may be narrower.
MIN_PARTLY_STAGED_STRIP_VECTORS = 8
MIN_FOLD_SHARE = 0.75  # Of a block, that a flat fold must fill to be aligned to cache lines.
FOLD_CLUSTER_SIZES = (1, 2, 4, 8, 16)  # A wholly staged strip may have any of CLUSTER_SIZES.
# Where a strip stays in registers. Narrowed vectors take more loads, and get only the first two.
FOLD_FRAGMENT_REGISTERS = (16, 32, 64)
FOLD_GRID_BLOCKS_PER_SM = (0.5, 1, 2)  # Where a cooperative grid keeps strips in registers.
MIN_FOLD_GRID_PARTS = 5  # Fewer parts are not worth its sync.
# As REGISTER_LIMITS, with the slots' states. float64 counts as FLOAT64_FOLD_REGISTERS more.
FOLD_REGISTER_LIMITS: Limits = ((20, 64), (28, 80), (48, 96), (96, 128), (inf, 255))
FLOAT64_FOLD_REGISTERS = 8
STAGED_FOLD_FRAGMENT_REGISTERS = 32
STAGED_FOLD_BLOCK_SIZES = (128, 256)
STAGED_FOLD_FRAGMENTS = range(2, 21)  # For each thread.
MIN_FOLD_STAGED_SHARE = 0.2  # Of its strip, that a block or a cluster must hold.
WAVE_STAGED_SHARES = (1, 0.65, 0.5, 0.35, 0.2)  # Of their strips, that a grid's waves aim to hold.
MIN_FOLD_WAVE_SHARE = 0.6  # Of the GPU, that a wave must fill.
STREAMED_FOLD_FRAGMENT_REGISTERS = {"float32": 32, "float64": 16}
STREAMED_FOLD_REGISTER_LIMITS: Limits = ((40, 64), (48, 80), (88, 128), (inf, 255))
STREAMED_FOLD_BLOCK_SIZES = (1024, 512, 256, 128, 64, 32)
STREAMED_FOLD_FILLS = (0.5, 1)  # The parts' blocks, as multiples of all that can run at once.
# The most parts whose states one lane gathers. With more parts, the states are merged first, once
# for all blocks.
MAX_GATHERED_PARTS = 12
MERGE_BLOCK_SIZE = 256

# ---- PyTorch's own operators, from `benchmarks/test_calls.py` on an H100

# `enable()` takes a tensor with this many elements, or with rows this long. On a smaller one, the
# time that our kernel saves is less than what its launch from Python costs.
MIN_ELEMENTS_TO_OVERRIDE = 2**23
MIN_LENGTH_TO_OVERRIDE = 2**17

# ---- Host arrays through the GPU, from `pytest benchmarks` on an H100's host with 16 cores

# From this many bytes for each of the CPU's threads, top-p pays for the trip to the GPU: see
# `benchmarks/test_host.py`.
MIN_HOST_BYTES_FOR_GPU = 1 * MIB
# Other heavy work pays only with at most this many threads, and this many bytes for each.
FEW_HOST_THREADS = 4
LARGE_HOST_BYTES = 8 * MIB
PREPARED_HOST_CALLS = 8192  # Combinations of shapes and options that are remembered.
TRANSFER_BUFFERS = 16
CHUNK_BYTES = 16 * MIB  # For a chunk's operands together, pinned and again on the GPU.
# A call has this many slots at once: one is being filled or emptied while the GPU has the others.
TRANSFER_BUFFERS_PER_CALL = 4
CHUNKS_PER_CALL = 4  # A call that would fit in fewer chunks is cut into this many, so they overlap,
MIN_CHUNK_BYTES = 4 * MIB  # but into none smaller than this.
# Up to this size of a chunk, any kernel reads and writes the pinned buffer itself.
MAX_PINNED_ACCESS_BYTES = 256 * KIB
MIN_SHARED_COPY_BYTES = 256 * KIB  # A smaller array is copied by the caller's thread alone.
# The fewest columns side by side in a chunk. A narrower one is slow to copy.
MIN_CHUNK_COLUMNS = 128
SPLIT_CHUNK_COLUMNS = 1024  # The columns in a chunk that cannot have their whole length anyway.
CHUNK_MULTIPLE = 16  # A chunk's sides are multiples of this, to keep the kernels' vectors whole.
DASK_FAN_IN = 32  # States along one axis that a task merges.

# ---- The CPU, with AVX-512: tiles tuned on 16 Xeon and 2 EPYC cores, threads on the EPYC only

CPU_VECTOR_SIZE = 16  # Elements in the widest vector. A shorter inner loop is not vectorised.
CPU_SHORT_ROW = 32  # Shorter rows are vectorised across, with a row in each lane.
CPU_TILE_ELEMENTS = 4096  # Few enough for a tile to stay in the L1 cache.
CPU_MAX_SHORT_ROWS = 1024  # In a tile: few enough for the rows' states to stay in the L1 cache too.
CPU_MAX_COLUMNS = 4096  # In a tile.
# The longest running sums, in a column and along a row. Longer ones lose accuracy.
CPU_COLUMN_SUM_LENGTH = 32
CPU_ROW_SUM_LENGTH = 512

# An array this small is taken along its rows in any layout, so that it needs no second compile.
CPU_SMALL_ROWS = 256
CPU_SMALL_ELEMENTS = 4096
CPU_MIN_PARALLEL = 2**15  # Elements. A smaller array is left to the caller's thread.
CPU_BATCH = 2**13  # Elements that a thread claims at a time, and the fewest worth a thread.
CPU_MAX_TASK = 2**22  # The most elements in a task. A longer panel is cut into parts.
# Panels are also cut into parts if a thread would get fewer tasks than this.
CPU_TASKS_PER_THREAD = 2
HUGE_PAGE_BYTES = 2 * MIB
CPU_COPY_TASK_BYTES = 32 * KIB
CPU_COPY_TASKS_PER_THREAD = 2  # Fewer are not worth waking a thread.
CPU_JOB = 2**25  # Elements for each thread between two chances to notice Ctrl-C.
CPU_KEPT_WORKSPACE_BYTES = 8 * MIB  # For each thread. A larger one is freed after its call.
CPU_MAX_PARTS = 512  # Over all the panels that threads share. Each has its states in memory.
CPU_WAKE_FAN_OUT = 4  # Threads that each thread wakes.
CPU_POLLS = 512  # Times that an idle thread looks for a signal before it sleeps: about 0.1 ms.
