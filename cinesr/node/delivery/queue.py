"""Each destination's queue."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import ColumnElement, Select, select

from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, DestinationStatusRow, Job, Receipt, Task
from cinesr.node.jobs.lifecycle import QUEUE_ORDER, update_state
from cinesr.node.jobs.states import IN_PROGRESS, UNFINISHED, DeliveryState, TaskState
from cinesr.node.jobs.studies import lock_job
from cinesr.node.monitoring.counters import observe
from cinesr.node.tasks.slice_files import SliceFiles, slice_files_of

StudyId = int


class RequestKind(StrEnum):
    """What was asked of a destination."""

    ECHO = "echo"  # C-ECHO, or its like for DICOMweb
    SENDING = "sending"


class Superseded(Exception):
    """The job has changed since the attempt began, which must therefore stop."""


@dataclass(frozen=True)
class Attempt:
    """One try at a delivery, with the state that it began from."""

    job_id: int
    destination: str
    round: int
    state: str
    tries: int
    generation: int
    series_digest: str | None
    study: StudyId

    @property
    def receipts(self) -> tuple[ColumnElement[bool], ...]:
        return (
            Receipt.job_id == self.job_id,
            Receipt.destination == self.destination,
            Receipt.generation == self.generation,
        )


@dataclass(frozen=True)
class DerivedIds:
    """The UIDs of a derived instance, and a digest of its bytes."""

    sop_instance_uid: str
    sop_class_uid: str
    series_instance_uid: str
    digest: str
    draft_uid: str | None = None


def _queue(destination: str) -> Select[int, str, int, str, int, int, str | None, StudyId]:
    columns = (
        Delivery.job_id,
        Delivery.destination,
        Delivery.round,
        Delivery.state,
        Delivery.tries,
    )
    return (
        select(*columns, Job.generation, Job.series_digest, Job.study_id)
        .join(Job)
        .where(Delivery.destination == destination, Delivery.state.in_(IN_PROGRESS), Job.sendable)
    )


def next_attempt(node: Node, destination: str, avoid: Collection[StudyId] = ()) -> Attempt | None:
    """The delivery that is due first, of a study that is not in `avoid`."""
    with node.database.read() as transaction:
        due = transaction.deadline_passed(Delivery.deferred_at, Delivery.due_at)
        query = _queue(destination).where(due, Job.study_id.not_in(avoid))
        row = transaction.connection().execute(query.order_by(*QUEUE_ORDER).limit(1)).first()
        return Attempt(*row) if row else None


def finished_slice(node: Node, task_id: int) -> SliceFiles:
    with node.database.read() as transaction:
        query = select(Job, Task).join(Task).where(Task.id == task_id)
        row = transaction.execute(query).first()
        if row is None or row[1].state != TaskState.DONE:
            raise Superseded
        return slice_files_of(*row)


@contextmanager
def locked_delivery(node: Node, attempt: Attempt) -> Iterator[tuple[Transaction, Job, Delivery]]:
    """Locks an attempt's job and delivery, or raises `Superseded` if they have changed since."""
    with node.database.write() as transaction:
        job = lock_job(transaction, attempt.job_id)
        delivery = transaction.get_one(Delivery, (attempt.job_id, attempt.destination))
        unchanged = (delivery.round, job.series_digest) == (attempt.round, attempt.series_digest)
        if not (unchanged and job.sendable and delivery.state in IN_PROGRESS):
            raise Superseded
        yield transaction, job, delivery
        update_state(transaction, job)


def finish(node: Node, attempt: Attempt, send_s: float, *, commitment: bool) -> None:
    with locked_delivery(node, attempt) as (transaction, _, delivery):
        observe(transaction, "send", send_s)
        delivery.state, delivery.reason = DeliveryState.DELIVERED, "Stored."
        if commitment:
            delivery.state = DeliveryState.COMMITTING
            delivery.reason = "Stored; waiting for storage commitment."
        delivery.tries, delivery.due_at = 0, 0


def defer(
    node: Node, attempt: Attempt, reason: str, pause_s: float, state: DeliveryState | None = None
) -> None:
    """Puts a delivery off: for a wait or a final failure with a `state`, else for a failed try."""
    with locked_delivery(node, attempt) as (transaction, _, delivery):
        delivery.state, delivery.reason = state or delivery.state, reason
        delivery.deferred_at, delivery.due_at = transaction.now, transaction.now + pause_s
        if state in (None, DeliveryState.FAILED):
            delivery.tries += 1
            transaction.count("send_failures", attempt.destination)


def fail_unknown_destinations(node: Node) -> None:
    """Fails the deliveries to destinations that left the settings, which no sender serves."""
    known = [destination.name for destination in node.settings.all_destinations]
    query = select(Job.id).join(Delivery).where(Job.state.in_(UNFINISHED)).distinct()
    query = query.where(Delivery.destination.not_in(known), Delivery.state.in_(IN_PROGRESS))
    with node.database.read() as transaction:
        job_ids = transaction.scalars(query).all()
    for job_id in job_ids:
        with node.database.write() as transaction:
            job = lock_job(transaction, job_id)
            for delivery in job.deliveries:
                if delivery.destination not in known and delivery.state in IN_PROGRESS:
                    delivery.state = DeliveryState.FAILED
                    delivery.reason = (
                        "This destination is no longer in the settings; "
                        "restore it and retry, or cancel it."
                    )
            update_state(transaction, job)


def record_contact(
    node: Node, destination: str, exchange: RequestKind, fault: str | None = None
) -> None:
    """Records how the latest exchange with a destination went."""
    with node.database.write() as transaction:
        contact = DestinationStatusRow(
            destination=destination, exchange=exchange, fault=fault or ""
        )
        contact.at = transaction.now
        if not fault:
            contact.answered_at = transaction.now
        transaction.merge(contact)


def is_recorded_as_down(node: Node, destination: str) -> bool:
    with node.database.read() as transaction:
        query = select(DestinationStatusRow.fault).filter_by(destination=destination)
        return bool(transaction.scalar(query))


def with_stale_reason(node: Node, destination: str, reason: str) -> list[Attempt]:
    """The deliveries whose jobs do not yet show why they wait."""
    query = _queue(destination).where(Delivery.reason != reason)
    with node.database.read() as transaction:
        due = transaction.deadline_passed(Delivery.deferred_at, Delivery.due_at)
        return [Attempt(*row) for row in transaction.execute(query.where(due))]
