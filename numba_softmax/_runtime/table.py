"""The hand-tuned numbers for host arrays, from `pytest benchmarks` on an H100's 16-core host."""

KIB = 2**10
MIB = 2**20

# By default a host array stays on the CPU. From this many bytes for each of the CPU's threads,
# top-p is slow enough there to pay for the transfer: see `benchmarks/test_host.py`.
MIN_HOST_BYTES_FOR_GPU = 1 * MIB
# Other selections and the JS divergence pay for it only if the CPU has at most this many threads,
# and each would get at least this many bytes.
FEW_HOST_THREADS = 4
LARGE_HOST_BYTES = 8 * MIB
PREPARED_HOST_CALLS = 8192  # The combinations of shapes and options whose plans are remembered.
TRANSFER_BUFFERS = 16  # The transfer buffers of each GPU, which all the calls under way share.
# The most that one call uses. One is being filled or emptied while the GPU works on the others.
TRANSFER_BUFFERS_PER_CALL = 4
# The most bytes in all the operands of one chunk. A transfer buffer has this much pinned memory,
# and as much again on the GPU.
CHUNK_BYTES = 16 * MIB
CHUNKS_PER_CALL = 4  # A smaller call is still cut into this many, so that copies overlap the work.
MIN_CHUNK_BYTES = 4 * MIB  # No chunk is made smaller than this just for that overlap.
# Up to this size of a chunk, a kernel reads and writes the pinned memory itself, across the bus.
# That is quicker than starting a copy in each direction.
MAX_PINNED_ACCESS_BYTES = 256 * KIB
MIN_SHARED_COPY_BYTES = 256 * KIB  # A smaller copy on the host is not worth waking other threads.
MIN_CHUNK_COLUMNS = 128  # The fewest columns side by side in a chunk. Fewer are slow to copy.
SPLIT_CHUNK_COLUMNS = 1024  # The columns in a chunk, if even the fewest are too long to fit whole.
CHUNK_MULTIPLE = 16  # A chunk's sides are multiples of this, to keep the kernels' vectors whole.
DASK_FAN_IN = 32  # The most chunks along one axis whose states one Dask task merges.
