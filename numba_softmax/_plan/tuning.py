"""The rules that make a tiling from the tuning table: keep a row as near its threads as fits."""

from dataclasses import replace

from .._layout import VECTOR_BYTES, Layout, ceil_div, round_up
from . import table
from .alignment import align, slab_rows
from .build import MOST_THREADS, REGISTER_FILE, Gpu, Tiling, resident_blocks
from .job import Job
from .variant import WARP

KERNELS = ("warp", "block", "online", "strided", "cluster", "cooperative")
LONGEST_IN_WARP, WORDS_IN_BLOCK = 1024, 32768
BOARD_BYTES = 12 * table.KIB  # Shared memory to leave for the meeting, beside shelves.


def choose(layout: Layout, gpu: Gpu, kernel: str | None) -> Tiling:
    """Return the best tiling, or the best for `kernel`."""
    rows = Job(layout, gpu)
    if layout.length == 0:
        return rows.in_warps(1, 1, 128)
    if kernel == "strided" or (kernel is None and layout.columns):
        return (_in_tile(rows, table.SLAB_TEAMS) if layout.columns else None) or _columns(rows)
    if kernel is not None:
        return _forced(rows, kernel)
    return _in_tile(rows, table.TILE_TEAMS) or _in_warp(rows) or _on_chip(rows) or _off_chip(rows)


def _forced(job: Job, kernel: str) -> Tiling:
    layout, gpu, vectors = job.layout, job.gpu, _vectors(job)
    if kernel == "online":
        return _streamed(job)
    if kernel == "cooperative":
        return _over_grid(job)
    if kernel == "cluster":
        if gpu.cluster == 1:
            capability = "{}.{}".format(*gpu.capability)
            raise ValueError(f"clusters need compute capability 9.0; this GPU has {capability}")
        return _in_cluster(job, fewest=2) or _streamed(job)._replace(parts=gpu.cluster)

    most = LONGEST_IN_WARP if kernel == "warp" else WORDS_IN_BLOCK // job.element_words
    if layout.length > most:
        raise ValueError(f"a {kernel} holds at most {most} elements of these types")
    if kernel == "block":
        return job.in_registers(max(vectors, ceil_div(job.slots(), MOST_THREADS)))._replace(
            registers=64
        )
    tiled = None if layout.columns else _in_tile(job, table.TILE_TEAMS)
    return (
        tiled
        or _in_warp(job)
        or job.in_warps(WARP, round_up(ceil_div(job.slots(1, True), WARP), 4), 128)
    )


def _vectors(job: Job, halved: bool = False) -> int:
    """Return how many vectors a thread should hold at once."""
    elements = table.ODD_COLUMN_ELEMENTS if job.across and job.width == 1 else table.ELEMENTS
    return max(elements[job.itemsize] // (job.planes * job.width * (1 + halved)), 1)


def _in_tile(job: Job, teams: table.Teams) -> Tiling | None:
    """Short rows, and narrow slabs of columns, that cannot be cut into whole 16-byte vectors."""
    layout, alignment = job.layout, align(job.layout, job.layout.columns)
    whole = alignment.width * max(layout.sizes) == VECTOR_BYTES and not alignment.ragged
    if whole or not 0 < slab_rows(layout) * layout.length <= table.LARGEST_SLAB:
        return None
    for lanes, elements in teams:
        if lanes * elements >= layout.length and elements * job.element_words <= 32:
            room = table.TILE_BYTES[job.itemsize] * (job.load > table.SMALL_BYTES)
            return Tiling(
                "tile", lanes, elements, threads=table.TILE_THREADS[job.itemsize], room=room
            )
    return None


def _in_warp(job: Job) -> Tiling | None:
    slots, most = job.slots(in_warp=True), _vectors(job)
    if job.per_row:  # With nothing to store, the meeting is most of the work: use the fewest lanes.
        counts = [(1, 2**n) for n in range(most.bit_length())] + [(2**n, most) for n in range(1, 6)]
    else:
        counts = [
            (lanes, elements // job.width) for lanes, elements in table.ROW_TEAMS[job.itemsize]
        ]
    for lanes, vectors in counts:
        if lanes * vectors >= slots and vectors <= most:
            return job.in_warps(
                lanes,
                vectors,
                256 if vectors == 1 else WARP if vectors >= 8 and lanes == WARP else 128,
            )
    return None


def _on_chip(job: Job) -> Tiling | None:
    """In one block's registers, or in a cluster's registers or shared memory."""
    small = job.load <= table.SMALL_BYTES
    if job.per_row and not small:
        return _in_block(job, 128)
    most = table.COLUMN_BLOCK_THREADS if job.across else table.BLOCK_THREADS[job.itemsize]
    return _in_block(job, most if job.gpu.cluster > 1 and not small else 512) or _in_cluster(job)


def _in_block(job: Job, most_threads: int) -> Tiling | None:
    vectors = _vectors(job, halved=job.load <= table.SMALL_BYTES)
    return job.in_registers(vectors) if job.threads(vectors) <= most_threads else None


def _in_cluster(job: Job, fewest: int = 1) -> Tiling | None:
    """Split over as many blocks as keep each small. A GPU without clusters gets one block."""
    sizes = [parts for parts in table.CLUSTER_SIZES if fewest <= parts <= job.gpu.cluster]
    if job.load <= table.SMALL_BYTES:
        # Only a few clusters of 16 find a processor for each of their blocks.
        most = min(16 if job.teams <= 4 else 8, max(job.threads(_vectors(job)) // WARP, fewest))
        parts = max(parts for parts in sizes if parts <= most)
        for vectors in (_vectors(job, halved=True), _vectors(job)):
            if job.threads(vectors, parts) <= table.MOST_SMALL_THREADS:
                return job.in_registers(vectors, parts)
        return None

    vectors, aim = _vectors(job), table.CLUSTER_THREADS[job.itemsize]
    parts = next((parts for parts in sizes if job.threads(vectors, parts) <= aim), sizes[-1])
    threads, in_registers = job.threads(vectors, parts), job.in_registers(vectors, parts)
    packed = job.across or (job.itemsize == 2 and job.load > table.PACKED_BYTES)
    if threads <= table.MOST_CLUSTER_THREADS and not (packed and job.shelvable):
        return in_registers
    if not job.shelvable:
        return in_registers if threads * in_registers.registers <= REGISTER_FILE else None

    aim = table.COLUMN_SHELF[job.itemsize] if job.across else table.ROW_SHELF
    parts = next((parts for parts in sizes if job.shelf_bytes(parts) <= 1.05 * aim), sizes[-1])
    if job.shelf_bytes(parts) > _room(job.gpu, blocks=2):
        return None
    threads = 128 if job.shelf_bytes(parts) <= 1.5 * aim else 256
    return job.in_blocks("shared", threads, min(vectors, 4), parts=parts, registers=64)


def _room(gpu: Gpu, blocks: int) -> int:
    """Return the bytes that each of `blocks` blocks on one processor can shelve."""
    return gpu.shared_bytes // blocks - BOARD_BYTES


def _off_chip(job: Job) -> Tiling:
    """Rows that are too long for a cluster, or that are read only once anyway."""
    gpu, room = job.gpu, _room(job.gpu, blocks=2)
    fills_gpu = job.teams * gpu.cluster >= 2 * gpu.processors
    if job.shelvable and fills_gpu and not job.across and room > 0.3 * job.shelf_bytes(gpu.cluster):
        return job.in_blocks(
            "spill", table.STREAM_THREADS, _vectors(job), parts=gpu.cluster, room=room
        )
    return _streamed(job) if job.teams >= 4 * gpu.processors else _over_grid(job)


def _streamed(job: Job) -> Tiling:
    vectors = _vectors(job)
    whole = job.threads(vectors)
    if job.per_row and job.teams >= 4 * job.gpu.processors:
        return job.in_blocks(
            "stream", 64 if whole <= 512 else 128 if whole <= 2048 else 256, vectors
        )
    return job.in_blocks("stream", min(whole, table.STREAM_THREADS), vectors)


def _over_grid(job: Job) -> Tiling:
    """Few rows, each spread over as many blocks as fill the GPU."""
    gpu, vectors, threads = job.gpu, _vectors(job), table.STREAM_THREADS
    for parts in (gpu.processors // job.teams, 2 * gpu.processors // job.teams):
        parts = min(parts, max(ceil_div(job.threads(vectors), 128), 2))
        needed = job.threads(vectors, max(parts, 2))
        fits = (
            parts > 1
            and needed <= threads
            and job.teams * parts
            <= resident_blocks(gpu, needed, job.registers(vectors), BOARD_BYTES)
        )
        if fits and not job.per_row:
            return job.in_registers(vectors, parts, meeting="grid")

    parts, room = gpu.processors // job.teams, _room(gpu, blocks=1) * 3 // 4
    fills_gpu = parts > 1 and job.teams * parts >= table.FULL_ENOUGH * gpu.processors
    if (
        fills_gpu
        and job.shelvable
        and job.across < 4
        and room >= table.WORTH_SHELVING * job.shelf_bytes(parts)
    ):
        return job.in_blocks(
            "spill", threads, vectors, parts=parts, meeting="grid", room=room, registers=128
        )

    # With nothing to keep on the chip, two launches beat a sync, and need not fit at once.
    wave = 2 * gpu.processors
    parts = wave // job.teams
    if job.teams * parts < table.FULL_ENOUGH * wave:
        parts = ceil_div(4 * wave, job.teams)
    parts = max(min(parts, job.threads(vectors) // 256), 2)
    threads = min(256, job.threads(vectors, parts))
    return job.in_blocks(
        "stream",
        threads,
        vectors,
        parts=parts,
        meeting="launches",
        registers=128 if job.across else 64,
    )


def _columns(rows: Job) -> Tiling:
    layout, gpu = rows.layout, rows.gpu

    def wide(across: int, widest: int = VECTOR_BYTES) -> Job:
        """Return teams at most `across` wide, and narrower where many threads would be idle."""
        needed = ceil_div(layout.kept[0].size, align(layout, True, widest).width)
        while across >= 2 * needed or (across > 8 and round_up(needed, across) > 1.25 * needed):
            across //= 2
        return replace(rows, across=across, widest=widest)

    # Each column of a vector has its own summary, and eight of those crowd out the values.
    held = wide(WARP, widest=4)
    odd = held.width == 1
    for lanes, vectors in table.ODD_COLUMN_TEAMS if odd else table.COLUMN_TEAMS:
        job = wide(WARP // lanes, widest=4)
        coalesced = job.across >= min(held.across, 16 if odd else 8)
        if (
            lanes * vectors >= layout.length
            and coalesced
            and vectors * job.width * job.element_words <= 64
        ):
            return job.in_warps(lanes, vectors, 256 if odd else 128)
    for across in (32,) if odd else table.COLUMN_BLOCKS[rows.itemsize]:
        if tiling := _in_block(wide(across, widest=4), table.COLUMN_BLOCK_THREADS):
            return tiling
    for across, most in ((32, 16), (16, 16)) if odd else table.COLUMN_SPLITS[rows.itemsize]:
        job = wide(across) if wide(across).shelvable else wide(across, widest=4)
        fits = job.shelf_bytes(min(most, gpu.cluster)) <= table.MOST_COLUMN_SHELF or odd
        if fits and (tiling := _on_chip(job)):
            return tiling
    return _off_chip(wide(32 if odd else 16, widest=4))
