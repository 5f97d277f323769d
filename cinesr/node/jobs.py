"""What every change to a job goes through: its lock, its events and its state."""

import logging
from functools import partial

from sqlalchemy import func, select

from cinesr.node.database import Transaction
from cinesr.node.errors import UnknownJobError
from cinesr.node.states import (
    FINISHED,
    UNDER_WAY,
    DeliveryState,
    Facts,
    JobState,
    TaskState,
    judge,
)
from cinesr.node.tables import Delivery, Event, Job
from cinesr.node.totals import OUTCOMES, observe

MAX_ID = 2**62
TODAY_FIRST = (Job.study_day.desc(), Job.id)

log = logging.getLogger("cinesr.jobs")


def find_job(transaction: Transaction, job_id: int, *, lock: bool = False) -> Job:
    job = transaction.get(Job, job_id, with_for_update=lock) if 0 < job_id < MAX_ID else None
    if job is None:
        raise UnknownJobError(f"There is no job {job_id}.")
    return job


def lock_job(transaction: Transaction, job_id: int) -> Job:
    return find_job(transaction, job_id, lock=True)


def record(transaction: Transaction, job: Job, reason: str) -> None:
    """Add to the job's timeline and, once committed, to the log."""
    job.updated_at = transaction.now
    transaction.add(Event(job_id=job.id, at=transaction.now, state=job.state, reason=reason))
    level = logging.WARNING if job.state in (JobState.HELD, JobState.FAILED) else logging.INFO
    transaction.after_commit.append(
        partial(log.log, level, "%s: %s", job.state, reason, extra={"job_id": job.id})
    )


def settle(transaction: Transaction, job: Job) -> None:
    """Bring the job's state into line with its facts. Every change to a locked job ends here."""
    if job.purged:
        return
    job.slices = len(job.tasks)
    job.slices_done = sum(task.state == TaskState.DONE for task in job.tasks)
    state, reason, job.sendable = judge(
        Facts(
            hold=job.hold,
            stop=job.stop,
            arriving=not job.quiet,
            skip=job.skip,
            shortfall=job.shortfall,
            tasks=[(task.state, about_slice(task.number, task.reason)) for task in job.tasks],
            deliveries=[(row.destination, row.state, row.reason) for row in job.deliveries],
        )
    )
    if (state, reason) == (job.state, job.reason):
        return
    if state != job.state:
        if job.state in FINISHED:
            job.opened_at = transaction.now
        if state in OUTCOMES["series"]:
            transaction.count("series", state)
        if state == JobState.DELIVERED:
            observe(transaction, "end_to_end", transaction.now - job.opened_at)
    job.state, job.reason, job.finished_uptime_s = state, reason, None
    record(transaction, job, reason)


def about_slice(number: int, reason: str) -> str:
    return f"Slice {number}: {reason}"


def reopen(delivery: Delivery) -> None:
    """There is more to send, so an attempt that is under way no longer completes the delivery."""
    delivery.state, delivery.reason = DeliveryState.PENDING, "Sending."
    delivery.round = (delivery.round or 0) + 1
    delivery.tries = delivery.commitment_refusals = 0
    delivery.due_at, delivery.commitment_uid = 0, None


def next_generation(transaction: Transaction, job: Job) -> int:
    """One that no job of this source series UID has used, so that no derived UID recurs."""
    query = select(func.max(Job.generation)).filter_by(series_instance_uid=job.series_instance_uid)
    return (transaction.scalar(query) or 0) + 1


def allowed_actions(job: Job) -> list[str]:
    kept = not job.purged and not job.skip
    going = kept and not job.hold and not job.stop
    deliveries = {delivery.state for delivery in job.deliveries}
    stuck = any(task.state in (TaskState.FAILED, TaskState.REJECTED) for task in job.tasks)
    troubled = DeliveryState.FAILED in deliveries or any(
        delivery.tries and delivery.state in UNDER_WAY for delivery in job.deliveries
    )
    allowed = {
        "retry": kept and not job.hold and not job.withdrawn and (job.stop or stuck or troubled),
        "resend": going and job.sendable,
        "release": kept and (job.hold or job.withdrawn or DeliveryState.HELD in deliveries),
        "cancel": job.state not in FINISHED,
        "reprocess": going,
        "withdraw": not job.withdrawn,
    }
    return [action for action, applies in allowed.items() if applies]
