"""What a person can do to a study, to one of its stacks, or for one of its destinations."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cinesr.dicom.cine.stacks import DefectKind
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Hold, Job, Study
from cinesr.node.errors import JobError
from cinesr.node.jobs import actions
from cinesr.node.jobs.holds import HoldKind, has_hold
from cinesr.node.jobs.lifecycle import allowed_actions, is_failing, releasable_holds
from cinesr.node.jobs.states import IN_PROGRESS, Action, DeliveryState, JobState
from cinesr.node.settings import Settings
from cinesr.node.studies.grouping import find_study, stacks_of


@dataclass(frozen=True)
class Scope:
    """The part of a study that an action is for. None is all."""

    stack_id: int | None = None
    destination: str | None = None


WHOLE_STUDY = Scope()
FOR_ONE_DESTINATION = (Action.RESEND, Action.RETRY, Action.CANCEL)
_NOT_APPLICABLE = {
    Action.RESEND: "nothing to resend: that needs a series that is complete and sharpened",
    Action.RETRY: "nothing to retry: no slice or delivery has failed, and no job is cancelled",
    Action.RELEASE: "nothing to release now",
    Action.REPROCESS: (
        "nothing to reprocess: that needs a stack that has its images, is not being sharpened "
        "and waits for no decision"
    ),
    Action.CANCEL: "nothing to cancel: no work on it is left",
    Action.WITHDRAW: "been withdrawn already",
}


def act(
    node: Node,
    study_id: int,
    action: Action,
    by: str,
    scope: Scope = WHOLE_STUDY,
    hold_ids: Collection[int] | None = None,
) -> None:
    """Applies an action to every job in `scope` that allows it, in one transaction.

    A release lifts the holds that the study shows as releasable, or only those of `hold_ids`.
    """
    with node.database.write() as transaction:
        study = find_study(transaction, study_id, lock=True)
        _check_scope(node.settings, study, action, scope)
        jobs = target_jobs(node.settings, study, action, scope)
        if not jobs:
            raise JobError(f"{_scope_label(study, scope)} has {_NOT_APPLICABLE[action]}.")
        if action == Action.RELEASE:
            _release(node, transaction, jobs, by, hold_ids)
        elif action != Action.WITHDRAW:
            options: dict[str, Any] = {"within": transaction}
            if scope.destination:
                options["destination"] = scope.destination
            for job in jobs:
                getattr(actions, action)(node, job.id, by, **options)
    if action == Action.WITHDRAW:  # it may reach other rows of this study, each under its own lock
        actions.withdraw(node, jobs[0].id, by)


def target_jobs(settings: Settings, study: Study, action: Action, scope: Scope) -> list[Job]:
    """The jobs that an action would be done to."""
    if scope.destination and action not in FOR_ONE_DESTINATION:
        return []
    if action in (Action.WITHDRAW, Action.RELEASE) and scope == WHOLE_STUDY:  # skipped series too
        return [job for job in study.jobs if action in allowed_actions(job)]
    stacks = (jobs for jobs in stacks_of(study) if scope.stack_id in (None, jobs[0].stack_id))
    return [
        job
        for jobs in stacks
        for job in _targets_in_stack(settings, jobs, action, scope.destination)
    ]


def holds_to_release(jobs: Sequence[Job]) -> list[Hold]:
    """The holds that a release of these jobs would lift.

    Series that wait for a sibling go on when that does, and must not go without it.
    """
    holds = {hold: job for job in jobs for hold in releasable_holds(job)}
    freed = {job.stack_id for hold, job in holds.items() if hold.job_id}
    return [h for h in holds if not (h.kind == DefectKind.SIBLING_HELD and h.stack_id in freed)]


def _targets_in_stack(
    settings: Settings, jobs: Sequence[Job], action: Action, destination: str | None
) -> Iterator[Job]:
    allowed = [job for job in jobs if action in allowed_actions(job)]
    if action == Action.REPROCESS:  # all of a stack or none, and not again at a second click
        in_work = any(job.state in (JobState.RECEIVING, JobState.PROCESSING) for job in jobs)
        yield from jobs if allowed == jobs and not in_work else ()
    elif action == Action.RESEND:
        allowed = [job for job in allowed if _can_resend(settings, job, destination)]
        shadows = [job for job in allowed if has_hold(job, HoldKind.SHADOW)]
        yield from (job for job in allowed if job not in shadows[1:])  # one sends them all
    elif action != Action.WITHDRAW:
        yield from (
            job
            for job in allowed
            if not destination or _has_open_delivery(job, action, destination)
        )


def _can_resend(settings: Settings, job: Job, destination: str | None) -> bool:
    known = {other.name for other in settings.all_destinations}
    if destination:
        return destination in known | {row.destination for row in job.deliveries}
    if has_hold(job, HoldKind.SHADOW):
        return bool(known) or not settings.shadow  # a command may have been given no settings
    return any(row.state != DeliveryState.CANCELLED for row in job.deliveries)


def _has_open_delivery(job: Job, action: Action, destination: str) -> bool:
    return any(
        is_failing(row)
        if action == Action.RETRY
        else row.state in (*IN_PROGRESS, DeliveryState.FAILED)
        for row in job.deliveries
        if row.destination == destination
    )


def _release(
    node: Node,
    transaction: Transaction,
    jobs: Sequence[Job],
    by: str,
    hold_ids: Collection[int] | None,
) -> None:
    offered = {hold.id for hold in holds_to_release(jobs)}
    wanted = offered if hold_ids is None else set(hold_ids)
    if not wanted <= offered:
        raise JobError(f"Study {jobs[0].study_id} has no such hold to release; look at it again.")
    for job in jobs:
        if its_own := wanted & {hold.id for hold in releasable_holds(job)}:
            actions.release(node, job.id, by, its_own, within=transaction)


def destination_names(settings: Settings, study: Study) -> list[str]:
    """The destinations in the settings, and any that the study went to before."""
    earlier = (row.destination for job in study.jobs for row in job.deliveries)
    return list(dict.fromkeys([*(other.name for other in settings.all_destinations), *earlier]))


def check_takes_destination(action: Action) -> None:
    if action not in FOR_ONE_DESTINATION:
        raise JobError(f"A {action} is for all destinations alike, so name none.")


def _check_scope(settings: Settings, study: Study, action: Action, scope: Scope) -> None:
    if action == Action.WITHDRAW and scope != WHOLE_STUDY:
        raise JobError("A withdrawal covers the whole study; cancel a stack or a destination.")
    if scope.destination:
        check_takes_destination(action)
    if scope.stack_id is not None and scope.stack_id not in {one.id for one in study.stacks}:
        raise JobError(f"Study {study.id} has no stack {scope.stack_id}.")
    if scope.destination and scope.destination not in (names := destination_names(settings, study)):
        known = ", ".join(names) or "none"
        raise JobError(f"Study {study.id} has no such destination (it has {known}).")


def _scope_label(study: Study, scope: Scope) -> str:
    name = f"Stack {scope.stack_id} of study {study.id}" if scope.stack_id else f"Study {study.id}"
    return f"{name}, for {scope.destination}," if scope.destination else name
