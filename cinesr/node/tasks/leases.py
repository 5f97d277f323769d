"""How workers take slices. A token fences off a worker whose lease has passed to another."""

import socket
from dataclasses import dataclass
from functools import partial

from sqlalchemy import delete, select

from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Job, Task, WorkerRow
from cinesr.node.jobs.holds import as_sentence
from cinesr.node.jobs.lifecycle import QUEUE_ORDER, record_event, update_state
from cinesr.node.jobs.states import TaskState
from cinesr.node.jobs.studies import lock_job
from cinesr.node.monitoring.counters import observe
from cinesr.node.tasks.slice_files import SliceFiles, StoredResult, slice_files_of

MAX_TRIES = 3
_NEXT_JOB = (
    select(Task.job_id)
    .join(Job)
    .where(Task.state == TaskState.QUEUED)
    .order_by(*QUEUE_ORDER)
    .limit(1)
)


@dataclass(frozen=True)
class Lease:
    token: int
    model: str
    work: SliceFiles
    nominal_matrix: tuple[int, int] | None
    """What its stack's output is sized for, once a slice has settled that."""


def worker_name(pid: int) -> str:
    return f"{socket.gethostname()}:{pid}"


def claim(node: Node, worker: str) -> Lease | None:
    while True:
        with node.database.write() as transaction:
            transaction.check_revision()
            if (job_id := transaction.scalar(_NEXT_JOB)) is None:
                return None
            job = lock_job(transaction, job_id)
            if task := next((t for t in job.tasks if t.state == TaskState.QUEUED), None):
                task.state, task.worker = TaskState.RUNNING, worker
                task.token += 1
                task.tries += 1
                _extend(transaction, task, node.settings.lease_s)
                observe(transaction, "queue", transaction.now - (task.queued_at or 0))
                work = slice_files_of(job, task)
                return Lease(task.token, job.model, work, _nominal_matrix(job, work))


def set_nominal_matrix_once(node: Node, lease: Lease, measured: tuple[int, int]) -> tuple[int, int]:
    """The nominal matrix of the slice's stack, which is `measured` unless another came first."""
    with node.database.write() as transaction:
        job = lock_job(transaction, lease.work.job_id)
        if job.stack:
            job.stack.matrices = {lease.work.slice.matrix_key: measured} | job.stack.matrices
        return _nominal_matrix(job, lease.work) or measured


def _nominal_matrix(job: Job, work: SliceFiles) -> tuple[int, int] | None:
    matrix = job.stack.matrices.get(work.slice.matrix_key) if job.stack else None
    return (matrix[0], matrix[1]) if matrix else None


def renew(node: Node, lease: Lease) -> bool:
    with node.database.write() as transaction:
        _, task = _leased_task(transaction, lease)
        if task:
            _extend(transaction, task, node.settings.lease_s)
        return task is not None


def complete(node: Node, lease: Lease, result: StoredResult, compute_s: float) -> None:
    """Commits a slice's result.

    Only the first result for a slice is kept. Safe to repeat after a lost answer.
    """
    with node.database.write() as transaction:
        job, task = _leased_task(transaction, lease)
        if task:
            task.state, task.reason = TaskState.DONE, ""
            task.result, task.digest = result
            transaction.count("slices", TaskState.DONE)
            observe(transaction, "compute", compute_s)
            update_state(transaction, job)
        elif all(other.result != result.file for other in job.tasks):
            transaction.after_commit.append(partial(node.spool.remove, [result.file]))


def fail(node: Node, lease: Lease, reason: str, state: TaskState = TaskState.FAILED) -> None:
    """Records that a try at a slice failed.

    With the state QUEUED the slice is tried again, up to MAX_TRIES.
    """
    with node.database.write() as transaction:
        job, task = _leased_task(transaction, lease)
        if task:
            _end_try(transaction, job, task, reason, state)


def requeue(node: Node, lease: Lease) -> None:
    """Queues a slice again without counting the try, since the slice is not at fault."""
    with node.database.write() as transaction:
        _, task = _leased_task(transaction, lease)
        if task:
            task.state, task.tries = TaskState.QUEUED, task.tries - 1


def reclaim_expired(node: Node, dead_worker: str | None = None) -> None:
    """Take back the slices whose leases have run out, or whose worker is known to be dead."""
    running = select(Task).filter_by(state=TaskState.RUNNING)

    def is_lost(transaction: Transaction, task: Task) -> bool:
        return task.state == TaskState.RUNNING and bool(
            task.worker == dead_worker
            or transaction.deadline_passed(task.leased_at, task.lease_ends_at)
        )

    if dead_worker:
        unregister_worker(node, dead_worker)
    with node.database.read() as transaction:
        tasks = transaction.scalars(running).all()
        job_ids = {task.job_id for task in tasks if is_lost(transaction, task)}
    for job_id in job_ids:
        with node.database.write() as transaction:
            job = lock_job(transaction, job_id)
            for task in [task for task in job.tasks if is_lost(transaction, task)]:
                transaction.count("slices", "abandoned")
                _end_try(transaction, job, task, "its worker died or stalled", TaskState.QUEUED)


def heartbeat(node: Node, worker: WorkerRow) -> None:
    """Show the worker as alive for the length of a lease."""
    with node.database.write() as transaction:
        transaction.check_revision()
        worker.seen_at = transaction.now
        transaction.merge(worker)


def unregister_worker(node: Node, worker: str) -> None:
    with node.database.write() as transaction:
        transaction.execute(delete(WorkerRow).filter_by(name=worker))


def _leased_task(transaction: Transaction, lease: Lease) -> tuple[Job, Task | None]:
    job = lock_job(transaction, lease.work.job_id)
    wanted = (lease.work.task_id, lease.token, TaskState.RUNNING)
    return job, next(
        (task for task in job.tasks if (task.id, task.token, task.state) == wanted), None
    )


def _extend(transaction: Transaction, task: Task, lease_s: float) -> None:
    task.leased_at, task.lease_ends_at = transaction.now, transaction.now + lease_s


def _end_try(transaction: Transaction, job: Job, task: Task, reason: str, state: TaskState) -> None:
    reason = reason.rstrip(".")
    if state == TaskState.QUEUED and task.tries >= MAX_TRIES:
        state, reason = TaskState.FAILED, f"{reason}; it was given up after {task.tries} tries"
    task.state, task.reason, task.queued_at = state, f"{reason}.", transaction.now
    if state == TaskState.QUEUED:
        record_event(transaction, job, as_sentence(f"slice {task.number} is tried again: {reason}"))
    else:
        transaction.count("slices", state)
    update_state(transaction, job)
