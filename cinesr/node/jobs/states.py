"""A job's state, as a pure function of what is known about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple


class JobState(StrEnum):
    RECEIVING = "receiving"
    PROCESSING = "processing"
    SENDING = "sending"
    DELIVERED = "delivered"
    SKIPPED = "skipped"
    HELD = "held"
    FAILED = "failed"


class TaskState(StrEnum):
    WAITING = "waiting"  # for more phases, or for the sender to go quiet
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    REJECTED = "rejected"  # by the fidelity check
    FAILED = "failed"


class DeliveryState(StrEnum):
    PENDING = "pending"
    COMMITTING = "committing"
    DELIVERED = "delivered"
    FAILED = "failed"
    STOPPED = "stopped"  # with its whole job, and goes on with it
    CANCELLED = "cancelled"  # by name, and goes on only when it is named again
    WITHHELD = "withheld"  # it has a shadow result, and goes on only when a person sends that


class Action(StrEnum):
    """What a person can do to a job or a study."""

    RESEND = "resend"
    RETRY = "retry"
    RELEASE = "release"
    REPROCESS = "reprocess"
    CANCEL = "cancel"
    WITHDRAW = "withdraw"


FINISHED = (JobState.DELIVERED, JobState.SKIPPED)
UNFINISHED = tuple(state for state in JobState if state not in FINISHED)
IN_PROGRESS = (DeliveryState.PENDING, DeliveryState.COMMITTING)
FAILED_TASK_STATES = (TaskState.REJECTED, TaskState.FAILED)
SHADOW_MESSAGE = "Made in shadow, so it is not sent unless a person resends it."


class HoldEffect(StrEnum):
    """What a hold does to a job, strongest first."""

    STOPS = "stops"  # nothing is computed or sent
    NEEDS_DECISION = "needs_decision"
    FAILS = "fails"
    SKIPS = "skips"
    AWAITS_IMAGES = "awaits_images"
    AWAITS_RELEASE = "awaits_release"  # it is computed all the same
    SHADOWS = "shadows"  # it is computed, and then finished without being sent


@dataclass(frozen=True)
class StateInputs:
    """All that a job's state follows from."""

    holds: Sequence[tuple[HoldEffect, str]] = ()  # each with its wording
    shadow: bool = False
    arriving: bool = False
    planned: bool = True
    stack_is_ready: bool = True  # it is judged, and no other series of it is still in work
    tasks: Sequence[tuple[str, str]] = ()  # (state, reason)
    deliveries: Sequence[tuple[str, str, str]] = ()  # (destination, state, reason)


class Status(NamedTuple):
    """A job's state, the reason for it, and whether it may be sent."""

    state: JobState
    reason: str
    sendable: bool = False  # apart from the state, so that one destination never stops another


def derive_state(inputs: StateInputs) -> Status:
    def words(*effects: HoldEffect) -> str:
        return " ".join(text for one in effects for effect, text in inputs.holds if effect == one)

    effects = {effect for effect, _ in inputs.holds}
    processing = Status(JobState.PROCESSING, "All images are here; slices are being sharpened.")
    if HoldEffect.STOPS in effects:
        reason = words(HoldEffect.STOPS, HoldEffect.NEEDS_DECISION)
        if any(state == DeliveryState.STOPPED for _, state, _ in inputs.deliveries):
            reason = f"{reason} {_delivered_to(inputs.deliveries) or ''}".rstrip()
        return Status(JobState.SKIPPED, reason)
    if HoldEffect.NEEDS_DECISION in effects:
        return Status(JobState.HELD, words(HoldEffect.NEEDS_DECISION, HoldEffect.AWAITS_IMAGES))
    if inputs.arriving:
        return Status(JobState.RECEIVING, "Images are arriving.")
    if not inputs.planned:
        return processing
    for effect, state in (
        (HoldEffect.FAILS, JobState.FAILED),
        (HoldEffect.SKIPS, JobState.SKIPPED),
        (HoldEffect.AWAITS_IMAGES, JobState.HELD),
    ):
        if effect in effects:
            return Status(state, words(effect))
    for task_state, reason in inputs.tasks:
        if task_state in (TaskState.WAITING, *FAILED_TASK_STATES):
            return Status(JobState.HELD, reason)
    if not inputs.tasks or any(state != TaskState.DONE for state, _ in inputs.tasks):
        return processing
    pending = any(state == DeliveryState.PENDING for _, state, _ in inputs.deliveries)
    if pending and not inputs.stack_is_ready:
        return Status(JobState.PROCESSING, "It waits for the other series of its stack.")
    if HoldEffect.AWAITS_RELEASE in effects:
        return Status(JobState.HELD, words(HoldEffect.AWAITS_RELEASE))
    idle = (DeliveryState.WITHHELD, DeliveryState.CANCELLED)
    if inputs.shadow and all(state in idle for _, state, _ in inputs.deliveries):
        return Status(JobState.SKIPPED, SHADOW_MESSAGE, sendable=True)
    return Status(*_state_of_deliveries(inputs.deliveries), sendable=True)


def _state_of_deliveries(deliveries: Sequence[tuple[str, str, str]]) -> tuple[JobState, str]:
    if not deliveries:
        return JobState.HELD, "No destination takes this sender's series; add one to the settings."
    for wanted, job_state in (
        ((DeliveryState.FAILED,), JobState.FAILED),
        (IN_PROGRESS, JobState.SENDING),
    ):
        if found := [f"{name}: {reason}" for name, state, reason in deliveries if state in wanted]:
            return job_state, " ".join(found)
    if reason := _delivered_to(deliveries):
        return JobState.DELIVERED, reason
    return JobState.SKIPPED, "Sending was cancelled for every destination."


def _delivered_to(deliveries: Sequence[tuple[str, str, str]]) -> str | None:
    names = [name for name, state, _ in deliveries if state == DeliveryState.DELIVERED]
    return f"Delivered to {', '.join(names)}." if names else None
