"""What a person can do to a job. `by` says who, for the job's timeline.

An action has a transaction of its own, unless it is one of several `within` another.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext

from sqlalchemy import update

from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Job, Receipt
from cinesr.node.errors import JobError
from cinesr.node.ingest.duplicates import use_newest_copies
from cinesr.node.jobs import holds, routing
from cinesr.node.jobs.holds import HoldKind
from cinesr.node.jobs.lifecycle import (
    allowed_actions,
    drop_tasks,
    is_failing,
    may_have_been_sent,
    record_event,
    releasable_holds,
    reopen_delivery,
    start_generation,
    update_state,
    wanted_deliveries,
)
from cinesr.node.jobs.queries import HoldView, SentSeries, hold_view, sent_series
from cinesr.node.jobs.stacks import stack_jobs
from cinesr.node.jobs.states import (
    FAILED_TASK_STATES,
    IN_PROGRESS,
    DeliveryState,
    HoldEffect,
    JobState,
    TaskState,
)
from cinesr.node.jobs.studies import find_job, lock_job, lock_study, rows_of_study

_PRECONDITIONS = {
    "retry": "is for a failed slice, a failed or delayed delivery, or a cancelled job",
    "resend": "needs a series that is complete and sharpened",
    "release": "is for a job that waits for a decision, and never sends a slice with a hole in it",
    "cancel": "is for a job that has not finished",
    "reprocess": "needs a job that has its images and waits for no decision",
}


@contextmanager
def _locked_for_action(
    node: Node, job_id: int, action: str, by: str, within: Transaction | None
) -> Iterator[tuple[Transaction, Job]]:
    with nullcontext(within) if within else node.database.write() as transaction:
        job = lock_job(transaction, job_id)
        if job.purged:
            raise JobError(f"Job {job_id} is past retention; send its series again.")
        if action == "release" and not job.quiet:
            raise JobError(f"Job {job_id} is still receiving images; release it when they end.")
        if action not in allowed_actions(job):
            raise JobError(f"Job {job_id} is {job.state}, and {action} {_PRECONDITIONS[action]}.")
        record_event(transaction, job, f"{action.capitalize()} was asked for by {by}.")
        yield transaction, job
        update_state(transaction, job)


def retry(
    node: Node,
    job_id: int,
    by: str,
    destination: str | None = None,
    *,
    within: Transaction | None = None,
) -> None:
    """Tries failed slices and deliveries again, now, or takes back the job's cancellation."""
    with _locked_for_action(node, job_id, "retry", by, within) as (transaction, job):
        if destination:
            if not is_failing(named := _delivery_to(job, destination)):
                raise JobError(f"Job {job_id} has nothing to try again for {destination}.")
            reopen_delivery(named)
            return
        for task in job.tasks:
            if task.state in FAILED_TASK_STATES:
                task.state, task.reason = TaskState.QUEUED, ""
                task.tries, task.queued_at = 0, transaction.now
        for delivery in wanted_deliveries(job):
            if delivery.state != DeliveryState.DELIVERED:
                reopen_delivery(delivery)
        if cancelled := holds.holds_of_kind(job, HoldKind.CANCELLED):
            holds.lift_holds(transaction, cancelled)
            _resume(job)


def resend(
    node: Node,
    job_id: int,
    by: str,
    destination: str | None = None,
    *,
    within: Transaction | None = None,
) -> None:
    """Sends the same bytes under the same UIDs, to its destinations or to the one named.

    A shadow result goes with the rest of its stack.
    """
    with _locked_for_action(node, job_id, "resend", by, within) as (transaction, job):
        if holds.has_hold(job, HoldKind.SHADOW):
            _send_shadow_stack(node, transaction, job, by, destination)
        else:
            _resend(node, transaction, job, destination)


def _resend(node: Node, transaction: Transaction, job: Job, destination: str | None) -> None:
    if destination in {other.name for other in node.settings.all_destinations}:
        routing.add_deliveries(job, [destination])
    uncancelled = [row for row in job.deliveries if row.state != DeliveryState.CANCELLED]
    chosen = [_delivery_to(job, destination)] if destination else uncancelled
    if not chosen:
        raise JobError(f"Job {job.id} has no destination left; name the one that is to get it.")
    for delivery in chosen:
        reopen_delivery(delivery)
        sent = update(Receipt).filter_by(job_id=job.id, destination=delivery.destination)
        transaction.execute(sent.values(owed=True))
    holds.lift_holds(transaction, holds.holds_of_kind(job, HoldKind.BACKLOG))


def _send_shadow_stack(
    node: Node, transaction: Transaction, job: Job, by: str, destination: str | None
) -> None:
    """Sends the shadow results of a job's stack. If to one destination, the others get none."""
    settings = node.settings
    if not destination and settings.shadow and not settings.all_destinations:
        raise JobError(f"Job {job.id} cannot be sent, as no destination is set.")
    stack = [one for one in stack_jobs(job) if one.tasks and holds.has_hold(one, HoldKind.SHADOW)]
    if not destination:
        routing.lift_in_stack(transaction, job, HoldKind.SHADOW)
    for member in stack:
        if member is not job:
            record_event(transaction, member, f"Sending was asked for by {by}, with job {job.id}.")
        if not destination:
            routing.add_deliveries(member, routing.stack_destinations(settings, member))
            if not settings.all_destinations:  # a command may know the database and no settings
                member.planned = False
        if destination or any(row.state != DeliveryState.CANCELLED for row in member.deliveries):
            _resend(node, transaction, member, destination)


def release(
    node: Node,
    job_id: int,
    by: str,
    hold_ids: Collection[int] | None = None,
    *,
    within: Transaction | None = None,
) -> list[HoldView]:
    """Lifts the holds that the job shows as releasable, or only those named, and returns them.

    A stack's hold is lifted for all its jobs. What would differ from what was sent becomes a new
    series.
    """
    with _locked_for_action(node, job_id, "release", by, within) as (transaction, job):
        lifted = [hold for hold in releasable_holds(job) if hold_ids is None or hold.id in hold_ids]
        if hold_ids is not None and len(lifted) != len(set(hold_ids)):
            raise JobError(f"Job {job_id} has no such hold to release now; look at it again.")
        views = [hold_view(hold, releasable=True) for hold in lifted]
        holds.lift_holds(transaction, lifted)
        kinds = {hold.kind for hold in lifted}
        if HoldKind.BACKLOG in kinds:
            routing.lift_in_stack(transaction, job, HoldKind.BACKLOG)
        if HoldKind.CHANGED_COPY in kinds:
            use_newest_copies(transaction, node.spool, job)
        if any(holds.policy_of(hold).starts_new_series for hold in lifted):
            job.series_digest = None
            if HoldKind.RESULT_DIFFERS in kinds or may_have_been_sent(transaction, job):
                start_generation(job)
        if any(hold.stack_id is None for hold in lifted):
            _resume(job)
        return views


def cancel(
    node: Node,
    job_id: int,
    by: str,
    destination: str | None = None,
    *,
    within: Transaction | None = None,
) -> None:
    """Gives up on the job, or on one destination. Retention then applies, as after delivery."""
    with _locked_for_action(node, job_id, "cancel", by, within) as (transaction, job):
        if destination:
            _end_delivery(
                _delivery_to(job, destination), DeliveryState.CANCELLED, f"Cancelled by {by}."
            )
        else:
            _stop(node, transaction, job, HoldKind.CANCELLED, by)


def reprocess(node: Node, job_id: int, by: str, *, within: Transaction | None = None) -> None:
    """Makes a new series with the service's current model and settings, whatever its rules."""
    with _locked_for_action(node, job_id, "reprocess", by, within) as (transaction, job):
        drop_tasks(transaction, node.spool, job, job.tasks)
        if job.provenance:
            start_generation(job)
        job.provenance, job.planned, job.chosen = "", False, True


def withdraw(node: Node, job_id: int, by: str) -> list[SentSeries]:
    """Stops sending every series of this job's study and patient, and lists what has left."""
    with node.database.read() as transaction:
        named = find_job(transaction, job_id).study
        study_ids = [study.id for study in rows_of_study(transaction, named)]
    sent = []
    for study_id in study_ids:
        with node.database.write() as transaction:
            jobs = lock_study(transaction, study_id).jobs
            for job in jobs:
                if "withdraw" in allowed_actions(job):
                    _stop(node, transaction, job, HoldKind.WITHDRAWN, by)
                sent += sent_series(transaction, job.id)
            for job in jobs:
                update_state(transaction, job)
    return sent


def _stop(node: Node, transaction: Transaction, job: Job, kind: HoldKind, by: str) -> None:
    reason = holds.hold_message(holds.place_hold(transaction, job, kind, by))
    unfinished = [task for task in job.tasks if task.state != TaskState.DONE]
    drop_tasks(transaction, node.spool, job, unfinished)
    for delivery in job.deliveries:
        _end_delivery(delivery, DeliveryState.STOPPED, reason)
    if job.purged:
        job.state, job.reason = JobState.SKIPPED, reason
        record_event(transaction, job, reason)


def _resume(job: Job) -> None:
    """Plans the job again, now that a person has lifted a hold on it."""
    job.planned = False
    for delivery in job.deliveries:
        if delivery.state == DeliveryState.STOPPED and not holds.has_effect(job, HoldEffect.STOPS):
            reopen_delivery(delivery)


def _end_delivery(delivery: Delivery, state: DeliveryState, reason: str) -> None:
    if delivery.state in (*IN_PROGRESS, DeliveryState.FAILED):
        delivery.state, delivery.reason = state, reason


def _delivery_to(job: Job, destination: str) -> Delivery:
    rows = {row.destination: row for row in job.deliveries}
    if destination not in rows:
        names = ", ".join(rows) or "none"
        raise JobError(f"Job {job.id} has no such destination (it has {names}).")
    return rows[destination]
