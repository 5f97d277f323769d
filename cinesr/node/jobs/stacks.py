"""What a job's stack means for the job. A stack spans several where each slice is a series."""

from sqlalchemy import select

from cinesr.dicom.cine.stacks import DefectKind
from cinesr.node import Node
from cinesr.node.db.tables import Hold, Job, Stack
from cinesr.node.jobs.holds import has_effect, stack_holds
from cinesr.node.jobs.states import FAILED_TASK_STATES, DeliveryState, HoldEffect, TaskState

_STILL_TO_SEND = (DeliveryState.PENDING, DeliveryState.FAILED)


def stack_jobs(job: Job) -> list[Job]:
    """The jobs of its stack that are not past retention, itself among them."""
    return [other for other in job.stack.jobs if not other.purged] if job.stack else [job]


def is_blocked(job: Job) -> bool:
    """Whether something that its headers do not show keeps it from going out."""
    stuck = (*FAILED_TASK_STATES, TaskState.WAITING) if job.planned else FAILED_TASK_STATES
    return has_effect(job, HoldEffect.STOPS, HoldEffect.NEEDS_DECISION) or any(
        task.state in stuck for task in job.tasks
    )


def blocked_ids(stack: Stack) -> list[int]:
    """The IDs of a stack's jobs whose being blocked matters to others."""
    jobs = [job for job in stack.jobs if not job.purged]
    return sorted(job.id for job in jobs if len(jobs) > 1 and is_blocked(job))


def stack_is_ready(job: Job) -> bool:
    """Whether the job's stack is judged, and none of its series is still being planned or computed.

    So a series goes out no sooner than it would if its whole stack were one series.
    """
    in_work = (TaskState.QUEUED, TaskState.RUNNING)
    return (not job.stack or job.stack.judged) and all(
        other.planned and not any(task.state in in_work for task in other.tasks)
        for other in stack_jobs(job)
    )


def holds_from_stack(job: Job) -> list[Hold]:
    """The stack's holds, if they keep something of this job from being sent.

    If they keep nothing of any job, as when its last series was refused, the newest shows them.
    """
    if not (holds := stack_holds(job)) or not job.tasks:
        return []
    if _is_held_itself(job):
        return [hold for hold in holds if hold.kind != DefectKind.SIBLING_HELD]
    jobs = stack_jobs(job)
    unseen = not any(_is_held_itself(other) or _is_unsent(other) for other in jobs)
    is_newest = job.id == max(other.id for other in jobs if other.tasks)
    return holds if _is_unsent(job) or (unseen and is_newest) else []


def series_keys(node: Node, job_id: int) -> list[str]:
    """The keys of the series in a job's stack."""
    its_stack = select(Job.stack_id).filter_by(id=job_id).scalar_subquery()
    query = select(Job.key).where((Job.stack_id == its_stack) | (Job.id == job_id))
    with node.database.read() as transaction:
        return [key for key in transaction.scalars(query) if key]


def _is_held_itself(job: Job) -> bool:
    return is_blocked(job) or has_effect(job, HoldEffect.FAILS, HoldEffect.AWAITS_IMAGES)


def _is_unsent(job: Job) -> bool:
    states = [delivery.state for delivery in job.deliveries]
    return bool(job.tasks) and (not states or any(state in _STILL_TO_SEND for state in states))
