"""Each destination's queue, and the receipts that keep a UID to one content."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pydicom.uid import MRImageStorage
from sqlalchemy import ColumnElement, Select, insert, select, update

from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Contact, Delivery, Job, Receipt, Task
from cinesr.node.jobs.lifecycle import TODAY_FIRST, hold_for_new_series, lock_job, settle
from cinesr.node.jobs.states import UNDER_WAY, UNFINISHED, DeliveryState, JobState, TaskState
from cinesr.node.monitoring.counters import observe
from cinesr.node.tasks.slice_files import SliceFiles, files_of

_CLASSIC = Receipt.sop_class_uid == MRImageStorage
_NOT_THERE = Receipt.owed | Receipt.stored_at.is_(None)

StudyKey = str


class Superseded(Exception):
    """The job has changed since the attempt began, which must therefore stop."""


@dataclass(frozen=True)
class Attempt:
    job_id: int
    destination: str
    round: int
    state: str
    tries: int
    generation: int
    waived: bool
    study: StudyKey

    @property
    def receipts(self) -> tuple[ColumnElement[bool], ...]:
        return (
            Receipt.job_id == self.job_id,
            Receipt.destination == self.destination,
            Receipt.generation == self.generation,
        )


@dataclass(frozen=True)
class Identity:
    """Of a derived instance."""

    sop_instance_uid: str
    sop_class_uid: str
    series_instance_uid: str
    digest: str


def _queue(destination: str) -> Select[int, str, int, str, int, int, bool, StudyKey]:
    columns = (
        Delivery.job_id,
        Delivery.destination,
        Delivery.round,
        Delivery.state,
        Delivery.tries,
    )
    return (
        select(*columns, Job.generation, Job.waived, Job.study_instance_uid)
        .join(Job)
        .where(Delivery.destination == destination, Delivery.state.in_(UNDER_WAY), Job.sendable)
    )


def next_attempt(node: Node, destination: str, avoid: Collection[StudyKey] = ()) -> Attempt | None:
    """The delivery that is due first, of a study that is not in `avoid`."""
    with node.database.read() as transaction:
        due = transaction.outside(Delivery.deferred_at, Delivery.due_at)
        query = _queue(destination).where(due, Job.study_instance_uid.not_in(avoid))
        row = transaction.connection().execute(query.order_by(*TODAY_FIRST).limit(1)).first()
        return Attempt(*row) if row else None


def went_classic(node: Node, attempt: Attempt) -> bool:
    """Classic and enhanced images are two series, so one classic slice makes all classic."""
    query = select(Receipt.task_id).where(*attempt.receipts, _CLASSIC).limit(1)
    with node.database.read() as transaction:
        return transaction.scalar(query) is not None


def owed_slices(node: Node, attempt: Attempt) -> list[tuple[int, int]]:
    """The tasks that the destination does not have in full, each with its number of frames."""
    tasks = select(Task.id, Task.frames).filter_by(job_id=attempt.job_id).order_by(Task.number)
    receipts = select(Receipt.task_id, Receipt.owed).where(*attempt.receipts).distinct()
    if went_classic(node, attempt):
        receipts = receipts.where(_CLASSIC)
    with node.database.read() as transaction:
        seen = {(task_id, owed) for task_id, owed in transaction.execute(receipts)}
        rows = transaction.execute(tasks).all()
    return [(task, n) for task, n in rows if (task, True) in seen or (task, False) not in seen]


def early_slices(node: Node) -> list[tuple[int, int]]:
    """The finished tasks of jobs that cannot be sent yet but soon will be, with generations."""
    soon = Job.state.in_((JobState.RECEIVING, JobState.PROCESSING))
    query = select(Task.id, Job.generation).join(Job).order_by(Task.id)
    query = query.where(soon, Task.result.is_not(None), ~Task.offered)
    with node.database.read() as transaction:
        return [(task, generation) for task, generation in transaction.connection().execute(query)]


def finished_slice(node: Node, task_id: int) -> SliceFiles:
    with node.database.read() as transaction:
        query = select(Job, Task).join(Task).where(Task.id == task_id)
        row = transaction.execute(query).first()
        if row is None or row[1].state != TaskState.DONE:
            raise Superseded
        return files_of(*row)


@contextmanager
def locked(node: Node, attempt: Attempt) -> Iterator[tuple[Transaction, Job, Delivery]]:
    with node.database.write() as transaction:
        job = lock_job(transaction, attempt.job_id)
        delivery = transaction.get_one(Delivery, (attempt.job_id, attempt.destination))
        if not job.sendable or delivery.round != attempt.round or delivery.state not in UNDER_WAY:
            raise Superseded
        yield transaction, job, delivery
        settle(transaction, job)


def offer(node: Node, attempt: Attempt, task_id: int, images: Sequence[Identity]) -> set[str]:
    """Record a slice's instances before any of them leaves; return the UIDs still to be sent."""
    digests = {image.sop_instance_uid: image.digest for image in images}
    ours = (Receipt.job_id == attempt.job_id) & (Receipt.destination == attempt.destination)
    known = select(Receipt.sop_instance_uid, Receipt.digest, ours, _NOT_THERE)
    with locked(node, attempt) as (transaction, job, _):
        rows = transaction.execute(known.where(Receipt.sop_instance_uid.in_(digests))).all()
        if all(digests[uid] == digest for uid, digest, *_ in rows):
            owed = {uid: owed for uid, _, is_ours, owed in rows if is_ours}
            _write_receipts(transaction, attempt, task_id, images, owed)
            transaction.get_one(Task, task_id).offered = True
            return {uid for uid in digests if owed.get(uid, True)}
        hold_for_new_series(job, "A slice now differs from what was sent under the same UIDs.")
    raise Superseded


def _write_receipts(
    transaction: Transaction,
    attempt: Attempt,
    task_id: int,
    images: Sequence[Identity],
    existing: Collection[str],
) -> None:
    common = {"job_id": attempt.job_id, "destination": attempt.destination, "task_id": task_id}
    common |= {"generation": attempt.generation, "owed": True}
    if new := [vars(image) | common for image in images if image.sop_instance_uid not in existing]:
        transaction.connection().execute(insert(Receipt), new)
    # Enhanced and classic images stand in for each other, so only those offered last are owed.
    offered = Receipt.sop_instance_uid.in_([image.sop_instance_uid for image in images])
    of_slice = update(Receipt).where(*attempt.receipts, Receipt.task_id == task_id)
    transaction.connection().execute(of_slice.values(owed=offered & _NOT_THERE))


def confirm(node: Node, attempt: Attempt, uids: Collection[str]) -> None:
    """These were stored, which stays true whatever has become of the job."""
    with node.database.write() as transaction:
        lock_job(transaction, attempt.job_id)
        stored = update(Receipt).where(*attempt.receipts, Receipt.sop_instance_uid.in_(uids))
        transaction.connection().execute(stored.values(owed=False, stored_at=transaction.now))
        transaction.count("images_sent", attempt.destination, len(uids))


def finish(node: Node, attempt: Attempt, send_s: float, *, commitment: bool) -> None:
    with locked(node, attempt) as (transaction, _, delivery):
        observe(transaction, "send", send_s)
        delivery.state, delivery.reason = DeliveryState.DELIVERED, "Stored."
        if commitment:
            delivery.state = DeliveryState.COMMITTING
            delivery.reason = "Stored; waiting for storage commitment."
        delivery.tries, delivery.due_at = 0, 0


def defer(node: Node, attempt: Attempt, reason: str, pause_s: float, state: str = "") -> None:
    """A new `state` is a wait or a final failure; without one, this is a try that failed."""
    with locked(node, attempt) as (transaction, _, delivery):
        delivery.state, delivery.reason = state or delivery.state, reason
        delivery.deferred_at, delivery.due_at = transaction.now, transaction.now + pause_s
        if state in ("", DeliveryState.FAILED):
            delivery.tries += 1
            transaction.count("send_failures", attempt.destination)


def fail_unknown_destinations(node: Node) -> None:
    """No sender serves a destination that has left the settings, so its jobs must not wait."""
    known = [destination.name for destination in node.settings.all_destinations]
    query = select(Job.id).join(Delivery).where(Job.state.in_(UNFINISHED)).distinct()
    query = query.where(Delivery.destination.not_in(known), Delivery.state.in_(UNDER_WAY))
    with node.database.read() as transaction:
        job_ids = transaction.scalars(query).all()
    for job_id in job_ids:
        with node.database.write() as transaction:
            job = lock_job(transaction, job_id)
            for delivery in job.deliveries:
                if delivery.destination not in known and delivery.state in UNDER_WAY:
                    delivery.state = DeliveryState.FAILED
                    delivery.reason = (
                        "This destination is no longer in the settings; "
                        "restore it and retry, or cancel it."
                    )
            settle(transaction, job)


def note_contact(node: Node, destination: str, fault: str = "") -> None:
    with node.database.write() as transaction:
        transaction.merge(Contact(destination=destination, fault=fault, at=transaction.now))


def uninformed(node: Node, destination: str, reason: str) -> list[Attempt]:
    """The deliveries whose jobs do not yet show why they wait."""
    query = _queue(destination).where(Delivery.reason != reason)
    with node.database.read() as transaction:
        due = transaction.outside(Delivery.deferred_at, Delivery.due_at)
        return [Attempt(*row) for row in transaction.execute(query.where(due))]
