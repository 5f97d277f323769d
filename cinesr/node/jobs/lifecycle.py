"""What every change to a job goes through: its lock, its events and its state."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from cinesr.dicom.provenance import Provenance
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Event, Job, Task
from cinesr.node.errors import UnknownJobError
from cinesr.node.jobs.states import (
    FINISHED,
    UNDER_WAY,
    DeliveryState,
    Facts,
    JobState,
    TaskState,
    judge,
)
from cinesr.node.monitoring.counters import OUTCOMES, observe
from cinesr.node.spool import Spool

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
            hold=_hold_in_force(job),
            stop=job.stop,
            arriving=not job.quiet,
            planned=job.planned,
            skip=job.skip,
            refusal=job.refusal,
            shortfall=job.shortfall or ("" if job.waived else job.promise),
            tasks=[(task.state, f"Slice {task.number}: {task.reason}") for task in job.tasks],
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


def _hold_in_force(job: Job) -> str:
    """A hold lies dormant while the series is not known to be for this node, but is never lost."""
    dormant = not job.tasks and not job.outdated and (job.skip or not job.quiet)
    return "" if dormant else job.hold


def reopen(delivery: Delivery) -> None:
    """There is more to send, so an attempt that is under way no longer completes the delivery."""
    delivery.state, delivery.reason = DeliveryState.PENDING, "Sending."
    delivery.round = (delivery.round or 0) + 1
    delivery.tries = delivery.commitment_refusals = 0
    delivery.due_at, delivery.commitment_uid = 0, None


def resume(job: Job) -> None:
    """Undo a cancellation or withdrawal."""
    job.stop, job.planned = "", False
    for delivery in job.deliveries:
        if delivery.state == DeliveryState.STOPPED:
            reopen(delivery)


def hold_for_new_series(job: Job, cause: str) -> None:
    warning = " This job was withdrawn, so check its patient first." if job.withdrawn else ""
    job.hold = f"{cause}{warning} Release the job to send a new series, or cancel it."
    job.outdated = True


def drop_tasks(transaction: Transaction, spool: Spool, job: Job, tasks: Iterable[Task]) -> None:
    """A worker that holds one of them finds its lease gone."""
    for task in list(tasks):
        job.tasks.remove(task)
        transaction.after_commit.append(partial(spool.remove, [task.result]))


def provenance_of(job: Job) -> Provenance:
    return replace(Provenance.from_json(job.pins), generation=job.generation)


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."


def allowed_actions(job: Job) -> list[str]:
    kept = not job.purged and not job.skip
    going = kept and not job.hold and not job.stop
    deliveries = {delivery.state for delivery in job.deliveries}
    stuck = any(task.state in (TaskState.FAILED, TaskState.REJECTED) for task in job.tasks)
    waiting = not job.waived and (job.promise or DeliveryState.HELD in deliveries)
    undecided = not job.stop and (_hold_in_force(job) or waiting)
    troubled = DeliveryState.FAILED in deliveries or any(
        delivery.tries and delivery.state in UNDER_WAY for delivery in job.deliveries
    )
    allowed = {
        "retry": kept and not job.withdrawn and (job.stop or (going and (stuck or troubled))),
        "resend": going and job.sendable,
        "release": not job.purged and (job.withdrawn or undecided),
        "cancel": job.state not in FINISHED,
        "reprocess": going,
        "withdraw": not (job.withdrawn and job.stop),
    }
    return [action for action, applies in allowed.items() if applies]
