"""The CPU's hand-tuned numbers.

The tiles were tuned with AVX-512, on 16 Xeon and 2 EPYC cores, and the threads on the EPYC only.
"""

KIB = 2**10
MIB = 2**20

CPU_VECTOR_SIZE = 16  # The float32 elements in a vector. A shorter inner loop is not vectorised.
CPU_SHORT_ROW = 32  # Rows shorter than this are vectorised across, with one row in each lane.
CPU_TILE_ELEMENTS = 4096  # The elements in a tile of rows: few enough to stay in the L1 cache.
CPU_MAX_SHORT_ROWS = 1024  # The most rows in a tile, so that their states stay in that cache too.
CPU_MAX_COLUMNS = 4096  # The most columns side by side in a tile.
# The most terms in one running sum, since longer sums lose accuracy. Down a column, one lane adds
# every term. Along a row, the 16 lanes of a vector share them, so there may be 16 times as many.
CPU_COLUMN_SUM_LENGTH = 32
CPU_ROW_SUM_LENGTH = 512
# An array with at most this many rows and elements is vectorised along its rows whatever its
# strides. It is quick either way, and this spares it a second compile.
CPU_SMALL_ROWS = 256
CPU_SMALL_ELEMENTS = 4096
CPU_MIN_PARALLEL = 2**15  # An array with fewer elements is not worth waking other threads for.
CPU_BATCH = 2**13  # The elements that a thread claims at a time, and the fewest worth a thread.
# A task is a *panel*, the rows of one tile at their whole length, unless that has more elements
# than this. The panel is then cut into parts, each a task.
CPU_MAX_TASK = 2**22
CPU_TASKS_PER_THREAD = 2  # Panels are also cut if a thread would get fewer tasks than this.
CPU_MAX_PARTS = 512  # The most parts of all panels together, since each keeps states in memory.
CPU_JOB = 2**25  # The elements that each thread does before Python has a chance to notice Ctrl-C.
# Threads share the page faults of a large new array in pieces of this size, a huge page on x86-64.
HUGE_PAGE_BYTES = 2 * MIB
CPU_COPY_TASK_BYTES = 32 * KIB  # The bytes in one task of a copy that threads share.
CPU_COPY_TASKS_PER_THREAD = 2  # Fewer such tasks are not worth waking a thread for.
CPU_KEPT_WORKSPACE_BYTES = 8 * MIB  # A thread keeps a workspace up to this size for its next call.
CPU_WAKE_FAN_OUT = 4  # Each thread wakes this many others, so that the caller need not wake all.
CPU_POLLS = 512  # How often an idle thread looks for a signal before it sleeps: for about 0.1 ms.
