"""What the threads of a pool do. `../pool.py` describes the design."""

import numpy as np

from ..pool_memory import (
    ASLEEP,
    FIRST_WORKER,
    SIGNALLED,
    SPACING,
    UNFINISHED,
    WAITING,
    Job,
    PoolHeader,
    Worker,
)
from ..table import CPU_POLLS, CPU_WAKE_FAN_OUT
from . import atomics
from .intrinsics import call_c, loader, record_viewer, storer
from .jit import jit

PoolAddress = int
job_at = record_viewer(Job._fields)
header_at = record_viewer(PoolHeader._fields)
worker_at = record_viewer(Worker._fields)
load_int64 = loader("int64")
store_int64 = storer("int64")

# The offsets of the fields that need atomics.
IS_BUSY = 8 * PoolHeader._fields.index("is_busy")
THREADS = 8 * PoolHeader._fields.index("threads")
SIGNAL = 8 * Worker._fields.index("signal")
QUEUE = 8 * Worker._fields.index("queue")
HALF = 32  # The bits in each half of a `queue`.
LOW_HALF = 2**HALF - 1


def lead(pool: PoolAddress, job_address: int) -> None:
    """The leader's unit: share out a job, work on it as thread 0, and wait until it is done."""
    if atomics.exchange(pool + IS_BUSY, 1):  # Another caller has the pool, so work alone.
        job = job_at(job_address)
        call_c(job.unit, (job.own_workspace, job.first, job.end))
        return
    fill_queues(pool, job_address)
    leader = np.int64(0)  # Thread 0.
    work(pool, leader)
    wait_for_signal(pool, leader)  # The thread that finishes the last batch signals once.
    atomics.exchange(pool + IS_BUSY, 0)


def serve(own_address: int) -> None:
    """The worker's unit: help with every job, for as long as the process lasts."""
    worker = worker_at(own_address)
    while True:
        wait_for_signal(worker.pool, worker.thread)
        work(worker.pool, worker.thread)


@jit
def fill_queues(pool: PoolAddress, job_address: int) -> None:
    """Publish a job, and give each of its threads an equal share of the batches."""
    job = job_at(job_address)
    header = header_at(pool)
    header.job = job_address
    header.job_number += 1
    copy(job.own_workspace, workspace_of(job, job.threads), job.description_bytes)
    batches = (job.end - job.first + job.batch - 1) // job.batch
    atomics.exchange(pool + THREADS, job.threads)
    atomics.exchange(pool + UNFINISHED, batches)
    begin = 0
    for thread in range(job.threads):
        worker = worker_address(pool, thread)
        end = batches * (thread + 1) // job.threads
        worker_at(worker).end = end
        atomics.exchange(worker + QUEUE, job.threads << HALF | end - begin)
        begin = end


@jit
def work(pool: PoolAddress, thread: int) -> None:
    """Wake this thread's children in the tree of threads. Empty its queue, and then all others."""
    threads = atomics.load(pool + THREADS)
    first_child = CPU_WAKE_FAN_OUT * thread + 1
    for child in range(first_child, min(first_child + CPU_WAKE_FAN_OUT, threads)):
        signal(pool, child)

    for n in range(threads):
        owner = worker_address(pool, (thread + n) % threads)
        done = 0
        queue = atomics.load(owner + QUEUE)
        # A thread that wakes late may find a later job, with fewer threads. It has no workspace in
        # that job, so it must claim nothing.
        while queue & LOW_HALF and thread < queue >> HALF:
            if atomics.compare_and_swap(owner + QUEUE, queue, queue - 1) == queue:
                # Read `end` only after the claim, since until then a new job could change it.
                run_batch(pool, thread, worker_at(owner).end - (queue & LOW_HALF))
                done += 1
            queue = atomics.load(owner + QUEUE)
        if done and atomics.add(pool + UNFINISHED, -done) == done:
            signal(pool, 0)


@jit
def run_batch(pool: PoolAddress, thread: int, batch: int) -> None:
    """Do a batch that this thread has claimed.

    Only a claimed batch keeps the job from ending, so only now is its record safe to read.
    """
    header = header_at(pool)
    job = job_at(header.job)
    worker = worker_at(worker_address(pool, thread))
    workspace = workspace_of(job, thread)
    if thread and worker.job_number != header.job_number:
        worker.job_number = header.job_number
        copy(workspace_of(job, job.threads), workspace, job.description_bytes)
    first = job.first + batch * job.batch
    call_c(job.unit, (workspace, first, min(first + job.batch, job.end)))


@jit
def signal(pool: PoolAddress, thread: int) -> None:
    """Make a thread's `wait_for_signal` return. Its lock is released only if it is asleep."""
    worker = worker_address(pool, thread)
    if atomics.exchange(worker + SIGNAL, SIGNALLED) == ASLEEP:
        call_c(header_at(pool).release_lock, (worker_at(worker).lock,))


@jit
def wait_for_signal(pool: PoolAddress, thread: int) -> None:
    """Poll for a while, giving the core to any other thread that has work. Then sleep."""
    header = header_at(pool)
    worker = worker_address(pool, thread)
    yield_core = header.yield_core
    for _ in range(CPU_POLLS):
        if atomics.load(worker + SIGNAL) == SIGNALLED:
            break
        call_c(yield_core, ())
    if atomics.compare_and_swap(worker + SIGNAL, WAITING, ASLEEP) == WAITING:
        blocking = 1
        call_c(header.acquire_lock, (worker_at(worker).lock, blocking))
    atomics.exchange(worker + SIGNAL, WAITING)


@jit
def workspace_of(job: Job, thread: int) -> int:
    """Return a thread's workspace. One past the last is the unchanging copy of the description."""
    return job.workspaces + (thread - 1) * job.workspace_bytes if thread else job.own_workspace


@jit
def worker_address(pool: PoolAddress, thread: int) -> int:
    return pool + FIRST_WORKER + thread * SPACING


@jit
def copy(source: int, target: int, size: int) -> None:
    for i in range(size // 8):
        store_int64(target, i, load_int64(source, i))
