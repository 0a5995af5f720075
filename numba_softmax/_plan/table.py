"""The GPU's hand-tuned numbers. `_cpu/`, `_runtime/` and each add-on have a `table.py` too.

Most of these numbers are the best of `numba-softmax --tune` on an H100 or H200. So a comment
gives the trade-off behind a number, if there is a plain one, and the exact value comes from timing.

What is compiled into a kernel comes from short lists, so that all lengths share a few kernels. A
block's size is not compiled in, so it can be fitted to the row. A dict whose keys are 2, 4 and 8
goes by the bytes in an element. A *read-only* call, such as logsumexp, has one result for each row.
"""

from math import inf

KIB = 2**10
# Pairs of a bound and a value. A quantity gets the value of the first bound that it does not pass.
Limits = tuple[tuple[float, int], ...]

# ---- Any kernel

# How many numbers a thread holds in one fragment. An element with two inputs counts as two. float64
# gets fewer, since each takes two registers and its exponential needs many more. A read-only call
# keeps no exponentials, so it has more room.
FRAGMENT_ELEMENTS = {2: 32, 4: 32, 8: 8}
READ_ONLY_FRAGMENT_ELEMENTS = {2: 32, 4: 32, 8: 16}
# A thread's register limit, by the registers that its fragment takes. About half of the limit is
# left for addresses and arithmetic.
REGISTER_LIMITS: Limits = ((36, 64), (40, 80), (72, 128), (inf, 255))
DEFAULT_REGISTERS = 64  # The highest limit at which an SM still runs 1024 threads.
# An unaligned row of at least this many vectors keeps wide vectors, and has a head and a tail that
# go by elements. A shorter row would be mostly head and tail, so it gets narrower vectors.
MIN_VECTORS_FOR_HEAD = 4
# An array is *small* up to this many bytes for each SM. It is done in one wave of blocks, so
# latency decides its time, and it gets twice the threads with half the fragment each.
SMALL_BYTES = 32 * KIB
# An array is *modest* up to this many bytes for each SM. It takes only a few waves, and is then
# quicker in registers than staged or streamed.
MODEST_BYTES = 160 * KIB
REDUCTION_BYTES = 12 * KIB  # Shared memory that a staged row must leave for the reduction buffers.
# A loss's block waits for its row's target before it loads the row, in case that is ignored. To
# shorten the wait of a later block, it prefetches the target of the row this far ahead.
TARGET_PREFETCH_ROWS = 4096
# A row up to this size is loaded even if its target is ignored. Waiting for the target first would
# take as long as the load itself.
MAX_UNSKIPPED_BYTES = 2 * KIB
# Lower register limits for 16-bit floats, which put more blocks on each SM.
PLAIN_READ_ONLY_REGISTERS = 40  # For logsumexp and cross entropy with no options.
CAPPED_SOFTMAX_REGISTERS = 56  # For softmax with `softcap`, whose `tanh` is slow.

# ---- Short rows and short columns: the tilings that `menu.py` offers to the estimate

LANES = (1, 2, 4, 8, 16, 32)  # The lanes that may share a row. Shuffles need a power of two.
VECTORS_IN_A_LANE = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32)  # From 2 on, at most 1.5 times apart.
# In a tile, only these numbers of lanes may share a row. Each lane needs this many elements.
MIN_TILE_ELEMENTS = {1: 2, 2: 8, 4: 8, 8: 8}
# An unaligned row up to this length is also tried in a tile, and element by element.
MAX_LENGTH_BY_ELEMENTS = 256
MAX_LENGTH_ONLY_IN_WARPS = 256  # A longer row is also tried in a whole block.
MAX_COLUMN_ONLY_IN_WARPS = 16  # A longer column is also tried in a whole block, as a fold.
MAX_WARP_FRAGMENT_REGISTERS = 64  # The largest fragment that is tried, for a row in a warp.
MAX_TILE_FRAGMENT_REGISTERS = 32  # The largest fragment that is tried, for a row in a tile.
# A tile of columns must hold whole slabs, so it is tried only for slabs up to this many elements.
MAX_INTERLEAVED_ELEMENTS = 4096
# The most columns in a vector. Each has its own state, and more would crowd out the fragment.
MAX_COLUMN_VECTOR_SIZE = 4
COLUMN_REGISTERS = 8  # The registers that are set aside for the columns' states and strides.
BLOCK_SIZES = (64, 128, 256)  # Trying several costs no compile, as they are not compiled in.
WHOLE_WARP_BLOCK_SIZES = (32, 128, 256)  # The block sizes where a row takes a whole warp.
# Pairs of a block's size and its tile's bytes. 0 means just one row for each group of lanes.
TILE_SIZES = (
    (64, 4 * KIB),
    (64, 8 * KIB),
    (128, 0),
    (128, 4 * KIB),
    (128, 8 * KIB),
    (256, 16 * KIB),
)

# ---- The warp kernel, for a few rows or a batch-invariant call

# Pairs of a row's lanes and the elements in each lane. The first pair that holds the row is taken.
ROW_SPLITS = {
    2: ((1, 8), (2, 8), (2, 16), (4, 16), (8, 16), (8, 24), (16, 16), (16, 24), (32, 16), (32, 32)),
    4: ((1, 4), (2, 4), (4, 4), (4, 8), (8, 8), (8, 16), (16, 16), (32, 16), (32, 32)),
    8: ((1, 2), (2, 2), (2, 4), (4, 4), (8, 4), (8, 8), (16, 8), (32, 8)),
}
WARP_BLOCK_SIZE = 128  # The warp kernel's usual block: a warp for each of an SM's schedulers.
LONE_WARP_VECTORS = 8  # A warp with one row, and this many vectors in each lane, is its own block.
# `kernel="warp"` can force a row on a warp that is too long for ROW_SPLITS. A lane's vectors are
# then rounded up to a multiple of this, so that nearby lengths share a kernel.
FORCED_WARP_VECTORS = 4
# Rows are *few* up to this many for each SM, which is two for each scheduler. Idle lanes then keep
# no other row waiting, so every row gets a whole warp, and many lengths share one kernel.
FEW_ROWS_PER_SM = 8
# If rows are few, and no lane gets more elements than this, they go element by element. One kernel
# then serves every alignment.
FEW_ROWS_SCALARS = 4
# *Attention* is a call with `scale` or `causal`. Its rows keep changing length, so sharing kernels
# matters more, and they count as few up to this many for each SM: as many as an SM has warps.
FEW_ATTENTION_ROWS_PER_SM = 64
# Up to this many rows for each SM, attention still gives up a little speed to share kernels. A row
# gets at least ATTENTION_LANES lanes, and a batch of 1 uses the kernel of larger batches.
SOME_ATTENTION_ROWS_PER_SM = 288
ATTENTION_LANES = {False: 8, True: 16}  # The key is whether rows have a head and a tail.

# ---- The block and cluster kernels, with the row in registers

# The largest block that holds a row alone. A longer row goes to a cluster of smaller blocks.
MAX_BLOCK_SIZE = {2: 512, 4: 256, 8: 512}
# The largest such block if the GPU has no clusters, or the array is small, or modest and read-only.
MAX_LONE_BLOCK_SIZE = 512
# The largest such block for a read-only call on a larger array. It is low because streaming a row
# that is read only once costs nothing extra.
MAX_READ_ONLY_BLOCK_SIZE = 256
# A float64 row that would take this many threads gets a larger fragment. In the first range that
# puts more blocks on each SM, and in the second it keeps the row in one block.
CROWDED_FLOAT64_THREADS = {*range(352, 481), *range(544, 769)}
CLUSTER_SIZES = (1, 2, 3, 4, 6, 8, 12, 16)  # In blocks. No GPU allows more than 16.
# A row gets the smallest cluster whose blocks need at most this many threads.
CLUSTER_BLOCK_SIZE = {2: 256, 4: 128, 8: 256}
# If even the largest cluster needs more threads in a block, the row is staged where it can be.
MAX_CLUSTER_BLOCK_SIZE = 480
MAX_SMALL_BLOCK_SIZE = 800  # The largest block of a small array's cluster.
# A small array waits on its slowest block, so its blocks aim for at most this many threads. A row
# that needs more goes to a cluster, if the GPU has over MIN_SMALL_CLUSTER_SIZE SMs for each row.
QUICK_BLOCK_SIZE = 256
MIN_SMALL_CLUSTER_SIZE = 4
# Such a cluster has at most this many blocks, unless they would be too large. It may also have more
# if there are at most MAX_LARGEST_CLUSTERS rows, as each block then still gets an SM to itself.
MAX_SMALL_CLUSTER_SIZE = 8
MAX_LARGEST_CLUSTERS = 7

# ---- The block and cluster kernels, with the row staged in shared memory

# Rows with elements of these sizes are staged even if they fit in a cluster's registers, unless the
# array is modest. 16-bit floats stay packed in shared memory, but are widened in registers. And a
# thread's registers hold so few float64 elements that the reduction would take much of its time.
STAGED_ITEMSIZES = (2, 8)
STAGED_BYTES = 32 * KIB  # The *aim*: the bytes that each block of a cluster should stage.
# The aim where each thread also works out the row's loss. Longer parts spread that cost.
LOSS_STAGED_BYTES = 64 * KIB
STAGED_SLACK = 1.05  # A part may be this many times the aim before the cluster gets more blocks.
STAGED_BLOCK_SIZE = 128  # The threads in a block that stages its part.
LARGE_STAGED_FACTOR = 1.5  # A part of more than this many times the aim gets a larger block.
LARGE_STAGED_BLOCK_SIZE = 256  # The threads in that larger block.
MAX_STAGED_VECTORS = 4  # The most vectors in a fragment of a staged row.
STAGED_AHEAD = 4  # The fragments that are being copied while a thread reduces an earlier one.
STAGED_BLOCKS_PER_SM = 2  # Each block stages at most its share of an SM, so that this many fit.
# A row that is too long for a cluster's shared memory is partly staged, if more than this share of
# it fits. The rest is read twice.
MIN_CLUSTER_STAGED_SHARE = 0.3

# ---- The online kernel

ONLINE_BLOCK_SIZE = 512  # The threads in a block that streams or partly stages a row.
# With fewer rows than this for each SM, a block for each row would not fill the GPU, so each row is
# split over several blocks. The second number applies to a read-only call.
ONLINE_ROWS_PER_SM = 4
READ_ONLY_ROWS_PER_SM = 1.5
FEW_READ_ONLY_BLOCK_SIZE = 256  # The block of a read-only call between those two numbers of rows.
# The block of a read-only call with more rows, by the threads that it would take to hold a row.
READ_ONLY_BLOCK_SIZES: Limits = ((512, 64), (2048, 128), (inf, 256))
# A split row is streamed through a cluster if that makes at least this many blocks for each SM, and
# this many fragments in each part. Otherwise it goes to the cooperative kernel.
STREAMED_CLUSTER_BLOCKS_PER_SM = 2.5
MIN_STREAMED_PART_FRAGMENTS = 2048
READ_ONLY_CLUSTER_SIZES = (8, 4, 2)  # A read-only call tries these in turn.
LARGE_STATE = 6  # A running state with this many fields spills from DEFAULT_REGISTERS.
LARGE_STATE_REGISTERS = 80  # The register limit at which such a state does not spill.
# Rounding error grows with the length of a chain of `combine` calls. So a long row's states are
# combined in short chains, whose results form one more chain. The first chain takes this many
# states and each later one takes one more, which keeps all chains near the square root of the
# number of states. The online kernel, long segments and the CPU all do this.
FIRST_CHAIN_LENGTH = 16

# ---- The cooperative kernel, which spreads each of a few rows over the grid

GRID_BLOCKS_PER_SM = (1, 2)  # These are tried in turn, to keep the rows in the grid's registers.
MIN_GRID_BLOCK_SIZE = 128  # Such a row is not cut so finely that a block has far fewer threads.
MIN_WAVE_SHARE = 0.85  # The least share of the GPU that a single wave of blocks must fill.
GRID_STAGING_SHARE = 0.75  # The share of a block's shared memory that partly stages its part.
MIN_GRID_STAGED_SHARE = 0.1  # If less than this share of a part fits, two launches are used.
GRID_STAGED_REGISTERS = 128  # An SM has only one such block, so it may take all the registers.
TWO_LAUNCH_BLOCK_SIZE = 256  # The threads in a block, where one launch reduces and the next stores.
# The blocks on each SM that count as one wave of those. A large read-only call takes all that fit.
TWO_LAUNCH_BLOCKS_PER_SM = 2
TWO_LAUNCH_WAVES = 4  # The waves to use where one would fill less than MIN_WAVE_SHARE of the GPU.

# ---- The strided kernel: the tilings that `strided_tilings.py` offers to the estimate

STRIP_VECTORS = (32, 16, 8, 4, 2)  # The widths of a strip, in vectors.
MIN_STRIP_BYTES = 32  # A narrower strip would use only part of each 32-byte sector that it loads.
MIN_STRIP_VECTORS = 4  # The least width, except for aligned strips that stay in registers.
MIN_PARTLY_STAGED_STRIP_VECTORS = 8  # The least width if partly staged: one cache line.
# A flat fold is aligned to cache lines only if it then still uses this share of a block's threads.
MIN_FOLD_SHARE = 0.75
MAX_FOLD_BLOCK_SIZE = 640  # For a strip that stays in registers.
FOLD_CLUSTER_SIZES = (1, 2, 4, 8, 16)  # A wholly staged strip may have any of CLUSTER_SIZES.
# The registers in a fragment, for a strip that stays in registers. Vectors that were narrowed to
# stay aligned take more loads, and get only the first two.
FOLD_FRAGMENT_REGISTERS = (16, 32, 64)
FOLD_GRID_BLOCKS_PER_SM = (0.5, 1, 2)  # For a cooperative grid that keeps strips in registers.
MIN_FOLD_GRID_PARTS = 5  # A strip in fewer parts than this is not worth a grid-wide sync.
# A thread's register limit, by the registers that its fragment and its columns' states take.
FOLD_REGISTER_LIMITS: Limits = ((20, 64), (28, 80), (48, 96), (96, 128), (inf, 255))
FLOAT64_FOLD_REGISTERS = 8  # For float64, this is added to those registers before the look-up.
STAGED_FOLD_FRAGMENT_REGISTERS = 32  # The registers in a fragment, for a staged strip.
STAGED_FOLD_BLOCK_SIZES = (128, 256)  # The threads in a block that stages all of its part.
STAGED_FOLD_FRAGMENTS = range(2, 21)  # How many fragments each of those threads may stage.
MIN_FOLD_STAGED_SHARE = 0.2  # The least share of a strip that is worth staging in part.
# A cooperative grid may take its strips in waves, and so stage more of each. These are the shares
# of a strip that it tries to stage. Each gives a number of waves.
WAVE_STAGED_SHARES = (1, 0.65, 0.5, 0.35, 0.2)
MIN_FOLD_WAVE_SHARE = 0.6  # The least share of the GPU that such a wave must fill.
# For a streamed strip: the registers in a fragment, the register limit as above, and the blocks.
STREAMED_FOLD_FRAGMENT_REGISTERS = {"float32": 32, "float64": 16}
STREAMED_FOLD_REGISTER_LIMITS: Limits = ((40, 64), (48, 80), (88, 128), (inf, 255))
STREAMED_FOLD_BLOCK_SIZES = (1024, 512, 256, 128, 64, 32)  # The last two suit very large states.
# Streamed strips are cut into enough parts to make these shares of the blocks that can run at once.
STREAMED_FOLD_FILLS = (0.5, 1)
# The most parts whose states one lane gathers. With more parts, every block would repeat too much
# of that work, so the states are first merged once for all the blocks.
MAX_GATHERED_PARTS = 12
MERGE_BLOCK_SIZE = 256  # The threads in a block of the launch that does that merge.
