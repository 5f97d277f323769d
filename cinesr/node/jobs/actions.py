"""What a person can do to a job. `by` says who, for the job's timeline."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sqlalchemy import func, select, update

from cinesr.dicom.errors import InputError
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Instance, Job, Receipt
from cinesr.node.errors import JobError
from cinesr.node.ingest.register import identifiers
from cinesr.node.jobs.lifecycle import (
    allowed_actions,
    drop_tasks,
    find_job,
    lock_job,
    record,
    reopen,
    resume,
    settle,
)
from cinesr.node.jobs.queries import SentSeries, sent_series
from cinesr.node.jobs.states import UNDER_WAY, DeliveryState, JobState, TaskState

_NEEDS = {
    "retry": "is for a failed slice, a failed or delayed delivery, or a cancelled job",
    "resend": "needs a series that is complete and sharpened",
    "release": "is for a job that waits for a decision, and never sends a slice with a hole in it",
    "cancel": "is for a job that has not finished",
    "reprocess": "needs a job that has its images and waits for no decision",
}


@contextmanager
def _acting(node: Node, job_id: int, action: str, by: str) -> Iterator[tuple[Transaction, Job]]:
    with node.database.write() as transaction:
        job = lock_job(transaction, job_id)
        if job.purged:
            raise JobError(f"Job {job_id} is past retention; send its series again.")
        if action not in allowed_actions(job):
            raise JobError(f"Job {job_id} is {job.state}, and {action} {_NEEDS[action]}.")
        record(transaction, job, f"{action.capitalize()} was asked for by {by}.")
        yield transaction, job
        settle(transaction, job)


def retry(node: Node, job_id: int, by: str) -> None:
    """Try failed slices and deliveries again, now, or take back the job's cancellation."""
    with _acting(node, job_id, "retry", by) as (transaction, job):
        for task in job.tasks:
            if task.state in (TaskState.FAILED, TaskState.REJECTED):
                task.state, task.reason = TaskState.QUEUED, ""
                task.tries, task.queued_at = 0, transaction.now
        for delivery in _wanted(job):
            if delivery.state != DeliveryState.DELIVERED:
                reopen(delivery)
        if job.stop:
            resume(job)


def resend(node: Node, job_id: int, by: str, destination: str | None = None) -> None:
    """Send the same bytes under the same UIDs, to its destinations or to the one named."""
    with _acting(node, job_id, "resend", by) as (transaction, job):
        known = {other.name for other in node.settings.all_destinations}
        if destination and destination in known - {row.destination for row in job.deliveries}:
            job.deliveries.append(Delivery(destination=destination))
        chosen = [_named(job, destination)] if destination else _wanted(job)
        if not chosen:
            raise JobError(f"Job {job_id} has no destination left; name the one that is to get it.")
        for delivery in chosen:
            reopen(delivery)
            sent = update(Receipt).filter_by(job_id=job.id, destination=delivery.destination)
            transaction.execute(sent.values(owed=True))


def release(node: Node, job_id: int, by: str) -> None:
    """Lift a hold or a withdrawal. What would differ from what was sent becomes a new series."""
    with _acting(node, job_id, "release", by) as (transaction, job):
        if not job.quiet:
            raise JobError(f"Job {job_id} is still receiving images; release it when they end.")
        job.waived = job.waived or not (job.hold or job.withdrawn)
        if job.outdated:
            _use_newest_copies(node, transaction, job)
            _start_generation(job)
        job.hold, job.withdrawn = "", False
        for delivery in job.deliveries:
            if delivery.state == DeliveryState.HELD:
                reopen(delivery)
        resume(job)


def cancel(node: Node, job_id: int, by: str, destination: str | None = None) -> None:
    """Give up on the job, or on one destination. Retention then applies, as after delivery."""
    with _acting(node, job_id, "cancel", by) as (transaction, job):
        if destination:
            _end(_named(job, destination), DeliveryState.CANCELLED, f"Cancelled by {by}.")
        else:
            _stop(node, transaction, job, f"Cancelled by {by}.")


def reprocess(node: Node, job_id: int, by: str) -> None:
    """Make a new series with the service's current model and settings."""
    with _acting(node, job_id, "reprocess", by) as (transaction, job):
        drop_tasks(transaction, node.spool, job, job.tasks)
        _start_generation(job)
        job.pins, job.planned = "", False


def withdraw(node: Node, job_id: int, by: str) -> list[SentSeries]:
    """Stop sending every series of this job's study and patient, and list what has left."""
    with node.database.read() as transaction:
        named = find_job(transaction, job_id)
        study = select(Job).filter_by(study_instance_uid=named.study_instance_uid)
        job_ids = [
            job.id
            for job in transaction.scalars(study.order_by(Job.id))
            if job is named or (named.study_instance_uid and _may_share_patient(job, named))
        ]
    sent = []
    for its_id in job_ids:
        with node.database.write() as transaction:
            job = lock_job(transaction, its_id)
            if "withdraw" in allowed_actions(job):
                job.withdrawn = True
                _stop(node, transaction, job, f"Withdrawn by {by}.")
                if job.purged:
                    job.state, job.reason = JobState.SKIPPED, job.stop
                    record(transaction, job, job.stop)
                settle(transaction, job)
            sent += sent_series(transaction, its_id)
    return sent


def _may_share_patient(job: Job, named: Job) -> bool:
    """A job past retention has no patient ID. A corrected copy of the study has another one."""
    return job.purged or named.purged or job.patient_id == named.patient_id


def _stop(node: Node, transaction: Transaction, job: Job, reason: str) -> None:
    job.stop = reason
    unfinished = [task for task in job.tasks if task.state != TaskState.DONE]
    drop_tasks(transaction, node.spool, job, unfinished)
    for delivery in job.deliveries:
        _end(delivery, DeliveryState.STOPPED, reason)


def _end(delivery: Delivery, state: DeliveryState, reason: str) -> None:
    if delivery.state in (*UNDER_WAY, DeliveryState.FAILED):
        delivery.state, delivery.reason = state, reason


def _wanted(job: Job) -> list[Delivery]:
    return [row for row in job.deliveries if row.state != DeliveryState.CANCELLED]


def _named(job: Job, destination: str) -> Delivery:
    rows = {row.destination: row for row in job.deliveries}
    if destination not in rows:
        names = ", ".join(rows) or "none"
        raise JobError(f"Job {job.id} has no such destination (it has {names}).")
    return rows[destination]


def _start_generation(job: Job) -> None:
    job.generation += 1
    job.outdated = False
    for task in job.tasks:
        task.offered = False
    for delivery in _wanted(job):
        reopen(delivery)


def _use_newest_copies(node: Node, transaction: Transaction, job: Job) -> None:
    """The copies that they replace stay in the spool until retention."""
    of_job = Instance.job_id == job.id
    newest = select(Instance.sop_instance_uid, func.max(Instance.copy))
    newest = newest.where(of_job, Instance.copy > 0).group_by(Instance.sop_instance_uid)
    for uid, copy in transaction.execute(newest).all():
        copies = update(Instance).where(of_job, Instance.sop_instance_uid == uid)
        transaction.execute(
            copies.where(Instance.copy.between(0, copy - 1)).values(copy=-Instance.id)
        )
        file = transaction.scalar(
            copies.filter_by(copy=copy).values(copy=0).returning(Instance.file)
        )
        with suppress(OSError, InputError):  # the slice that needs the file says what is wrong
            for column, value in identifiers(node.spool.path(file or "")).items():
                setattr(job, column, value)
