"""What every change to a job goes through: its events and its state."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from sqlalchemy import select

from cinesr.dicom.derived.provenance import Provenance
from cinesr.dicom.derived.uids import hash_slice_digests
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Event, Hold, Job, Receipt, Task
from cinesr.node.jobs import holds, stacks
from cinesr.node.jobs.holds import HoldKind, LiftedBy, has_effect, has_hold, policy_of
from cinesr.node.jobs.states import (
    FAILED_TASK_STATES,
    FINISHED,
    IN_PROGRESS,
    DeliveryState,
    HoldEffect,
    JobState,
    StateInputs,
    TaskState,
    derive_state,
)
from cinesr.node.monitoring.counters import OUTCOMES, observe
from cinesr.node.spool import Spool

QUEUE_ORDER = (Job.fetched, Job.study_day.desc(), Job.id)

log = logging.getLogger("cinesr.jobs")


def record_event(transaction: Transaction, job: Job, reason: str) -> None:
    """Adds to the job's timeline and, once committed, to the log."""
    job.updated_at = transaction.now
    transaction.add(Event(job_id=job.id, at=transaction.now, state=job.state, reason=reason))
    level = logging.WARNING if job.state in (JobState.HELD, JobState.FAILED) else logging.INFO
    transaction.after_commit.append(
        partial(log.log, level, "%s: %s", job.state, reason, extra={"job_id": job.id})
    )


def update_state(transaction: Transaction, job: Job) -> None:
    """Derives the state of a locked job, and of the rest of its stack. Every change ends here."""
    if job.purged:
        return
    if job.stack and job.stack.blocked != stacks.blocked_ids(job.stack):
        job.stack.judged = False
    for member in stacks.stack_jobs(job):
        _update(transaction, member)


def _update(transaction: Transaction, job: Job) -> None:
    job.slices = len(job.tasks)
    job.slices_done = sum(task.state == TaskState.DONE for task in job.tasks)
    state, reason, job.sendable = derive_state(
        StateInputs(
            holds=[
                (policy_of(hold).effect, holds.hold_message(hold)) for hold in active_holds(job)
            ],
            shadow=has_hold(job, HoldKind.SHADOW),
            arriving=not job.quiet,
            planned=job.planned,
            stack_is_ready=stacks.stack_is_ready(job),
            tasks=[(task.state, f"Slice {task.number}: {task.reason}") for task in job.tasks],
            deliveries=[(row.destination, row.state, row.reason) for row in job.deliveries],
        )
    )
    if job.sendable and not job.series_digest:
        job.series_digest = hash_slice_digests(task.digest or "" for task in job.tasks)
    if (state, reason) == (job.state, job.reason):
        return
    if state != job.state:
        if job.state in FINISHED:
            job.opened_at = transaction.now
        if state in OUTCOMES["series"]:
            shadow = state == JobState.SKIPPED and job.sendable and has_hold(job, HoldKind.SHADOW)
            transaction.count("series", "shadow" if shadow else state)
        if state == JobState.DELIVERED:
            observe(transaction, "end_to_end", transaction.now - job.opened_at)
    job.state, job.reason, job.finished_uptime_s = state, reason, None
    record_event(transaction, job, reason)


def active_holds(job: Job) -> list[Hold]:
    """The holds that decide the job's state now.

    A call for a decision lies dormant, but is not lost, while the job is cancelled or its series is
    not known to be for this node. A backlog's hold waits for a destination, so that a release for
    another cause does not lift it unseen. Being a shadow result holds nothing up.
    """
    unknown = not job.tasks and (has_effect(job, HoldEffect.SKIPS) or not job.quiet)
    dormant = has_hold(job, HoldKind.CANCELLED) or (unknown and not holds.needs_new_series(job))
    idle = {HoldEffect.SHADOWS} | ({HoldEffect.NEEDS_DECISION} if dormant else set())
    if not any(delivery.state == DeliveryState.PENDING for delivery in job.deliveries):
        idle.add(HoldEffect.AWAITS_RELEASE)
    own = [hold for hold in holds.job_and_study_holds(job) if policy_of(hold).effect not in idle]
    return own if has_effect(job, HoldEffect.STOPS) else own + stacks.holds_from_stack(job)


def releasable_holds(job: Job) -> list[Hold]:
    """The holds that `release` would lift: not its stack's while the job itself lacks images."""
    lacks_images = has_effect(job, HoldEffect.AWAITS_IMAGES)
    return [
        hold
        for hold in active_holds(job)
        if LiftedBy.RELEASE in policy_of(hold).lifted_by and not (hold.stack_id and lacks_images)
    ]


def reopen_delivery(delivery: Delivery) -> None:
    """Makes a delivery pending again, so that an attempt under way no longer completes it."""
    delivery.state, delivery.reason = DeliveryState.PENDING, "Sending."
    delivery.round = (delivery.round or 0) + 1
    delivery.tries = delivery.commitment_refusals = 0
    delivery.due_at, delivery.commitment_uid = 0, None


def wanted_deliveries(job: Job) -> list[Delivery]:
    unwanted = (DeliveryState.CANCELLED, DeliveryState.WITHHELD)
    return [row for row in job.deliveries if row.state not in unwanted]


def start_generation(job: Job) -> None:
    """Begins another derived series, which gets all the job's slices."""
    if job.provenance:
        job.earlier_markers = job.earlier_markers | {str(job.generation): provenance_of(job).marker}
    job.generation += 1
    job.series_digest = None
    for task in job.tasks:
        task.offered = False
    for delivery in wanted_deliveries(job):
        reopen_delivery(delivery)


def drop_tasks(transaction: Transaction, spool: Spool, job: Job, tasks: Iterable[Task]) -> None:
    """Deletes tasks and their results. A worker that holds one finds its lease gone."""
    for task in list(tasks):
        job.tasks.remove(task)
        transaction.after_commit.append(partial(spool.remove, [task.result]))


def may_have_been_sent(transaction: Transaction, job: Job) -> bool:
    """Whether any destination may have something of the job's present generation."""
    receipts = select(Receipt.task_id).filter_by(job_id=job.id, generation=job.generation)
    return transaction.scalar(receipts.limit(1)) is not None


def provenance_of(job: Job) -> Provenance:
    return replace(Provenance.from_json(job.provenance), generation=job.generation)


def is_failing(delivery: Delivery) -> bool:
    delayed = bool(delivery.tries) and delivery.state in IN_PROGRESS
    return delayed or delivery.state == DeliveryState.FAILED


def allowed_actions(job: Job) -> list[str]:
    kept = not job.purged and not has_hold(job, HoldKind.NOT_CHOSEN)
    going = kept and not has_effect(job, HoldEffect.STOPS, HoldEffect.NEEDS_DECISION)
    withdrawn, cancelled = has_hold(job, HoldKind.WITHDRAWN), has_hold(job, HoldKind.CANCELLED)
    stuck = any(task.state in FAILED_TASK_STATES for task in job.tasks) or any(
        map(is_failing, job.deliveries)
    )
    allowed = {
        "retry": (not job.purged and cancelled and not withdrawn) or (going and stuck),
        "resend": going and job.sendable,
        "release": not job.purged and job.quiet and bool(releasable_holds(job)),
        "cancel": job.state not in FINISHED,
        "reprocess": going,
        "withdraw": not withdrawn,
    }
    return [action for action, applies in allowed.items() if applies]
