"""The node as a whole: queue, workers, destinations, and whether it could take a study now."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from sqlalchemy import bindparam, func, literal, select

from cinesr.errors import CinesrError
from cinesr.node import Node
from cinesr.node.db.tables import Delivery, DestinationStatusRow, Job, Task, WorkerRow
from cinesr.node.jobs.queries import to_datetime
from cinesr.node.jobs.states import IN_PROGRESS, UNFINISHED, DeliveryState, TaskState
from cinesr.node.tasks.broker import check_broker


@dataclass(frozen=True)
class QueueCounts:
    """The unfinished jobs and slices, counted."""

    jobs: dict[str, int]  # for each unfinished state
    oldest_s: dict[str, float]  # for each too; since work on the job began, and 0 for none
    slices_queued: int
    slices_running: int
    slices_rejected: int  # by the fidelity check, and not yet decided on


@dataclass(frozen=True)
class WorkerView:
    name: str
    device: str
    device_memory_bytes: int | None  # None on a CPU
    device_memory_total_bytes: int | None
    model: str
    model_sha256: str
    version: str
    job_id: int | None  # None while idle


@dataclass(frozen=True)
class DestinationView:
    name: str
    location: str
    up: bool | None  # None before the first contact
    reason: str
    exchange: str | None  # the latest, a RequestKind
    checked_at: datetime | None
    answered_at: datetime | None
    pending: int
    failed: int


# Made once, as the dispatcher asks many times a second.
_RUNNING = Task.state == TaskState.RUNNING
_TASK_COUNTS = select(
    func.count().filter(~_RUNNING),
    func.count().filter(_RUNNING),
    func.max(Task.id).filter(_RUNNING),
).where(Task.state.in_([literal(TaskState.QUEUED), literal(TaskState.RUNNING)]))
_ITS_JOB = select(Task.job_id).where(_RUNNING, Task.worker == WorkerRow.name).limit(1)
_WORKERS: Any = (
    select(*(getattr(WorkerRow, field.name) for field in fields(WorkerView)[:-1]))
    .add_columns(_ITS_JOB.scalar_subquery())
    .where(WorkerRow.seen_at.between(bindparam("since"), bindparam("until")))
    .order_by(WorkerRow.name)
)


def backlog(node: Node) -> QueueCounts:
    jobs = dict.fromkeys(map(str, UNFINISHED), 0)
    oldest_s = dict.fromkeys(jobs, 0.0)
    open_tasks = (TaskState.QUEUED, TaskState.RUNNING, TaskState.REJECTED)
    by_job = select(Job.state, func.count(), func.min(Job.opened_at)).group_by(Job.state)
    by_task = select(Task.state, func.count()).group_by(Task.state)
    with node.database.read() as transaction:
        for state, number, opened_at in transaction.execute(
            by_job.where(Job.state.in_(jobs))
        ).all():
            jobs[state], oldest_s[state] = number, max(transaction.now - opened_at, 0)
        tasks = dict(transaction.execute(by_task.where(Task.state.in_(open_tasks))).all())
    return QueueCounts(jobs, oldest_s, *(tasks.get(state, 0) for state in open_tasks))


def live_workers(node: Node) -> list[WorkerView]:
    with node.database.read() as transaction:
        now, lease_s = transaction.now, node.settings.lease_s
        recent = {"since": now - lease_s, "until": now + lease_s}
        return [WorkerView(*row) for row in transaction.connection().execute(_WORKERS, recent)]


def task_counts(node: Node) -> tuple[int, int, int]:
    """How many slices are queued, how many are running, and the last of those."""
    with node.database.read() as transaction:
        queued, running, last = transaction.connection().execute(_TASK_COUNTS).one()
    return queued, running, last or 0


def destinations(node: Node) -> list[DestinationView]:
    views = []
    with node.database.read() as transaction:
        for destination in node.settings.all_destinations:
            contact = transaction.get(DestinationStatusRow, destination.name)
            answered_at = contact.answered_at if contact else None
            queue = select(func.count()).where(Delivery.destination == destination.name)
            waiting = queue.join_from(Delivery, Job).where(Job.sendable)
            views.append(
                DestinationView(
                    destination.name,
                    destination.location,
                    up=not contact.fault if contact else None,
                    reason=contact.fault if contact else "",
                    exchange=contact.exchange if contact else None,
                    checked_at=to_datetime(contact.at) if contact else None,
                    answered_at=to_datetime(answered_at) if answered_at else None,
                    pending=transaction.scalar(waiting.where(Delivery.state.in_(IN_PROGRESS))) or 0,
                    failed=transaction.scalar(waiting.where(Delivery.state == DeliveryState.FAILED))
                    or 0,
                )
            )
    return views


def why_not_ready(node: Node) -> list[str]:
    """The reasons why a study sent now would not be processed.

    A destination that is down only delays it.
    """

    def check_workers() -> None:
        if not live_workers(node):
            raise CinesrError("No worker is running.")

    reasons = []
    for check in (check_workers, node.spool.check_free_space, lambda: check_broker(node.settings)):
        try:
            check()
        except CinesrError as error:
            reasons.append(str(error))
    return reasons
