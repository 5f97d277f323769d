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
    HELD = "held"  # for the rest of its stack
    FAILED = "failed"
    STOPPED = "stopped"  # with its whole job, and goes on with it
    CANCELLED = "cancelled"  # by name, and goes on only when it is named again


FINISHED = (JobState.DELIVERED, JobState.SKIPPED)
UNFINISHED = tuple(state for state in JobState if state not in FINISHED)
UNDER_WAY = (DeliveryState.PENDING, DeliveryState.COMMITTING, DeliveryState.HELD)


@dataclass(frozen=True)
class Facts:
    """Each text is a reason in plain words, and empty where it does not apply."""

    stop: str = ""  # cancelled or withdrawn
    hold: str = ""  # only a person can lift it
    arriving: bool = False
    planned: bool = True
    skip: str = ""
    refusal: str = ""  # past a limit
    shortfall: str = ""  # lifts by itself when the images come
    tasks: Sequence[tuple[str, str]] = ()  # (state, reason)
    deliveries: Sequence[tuple[str, str, str]] = ()  # (destination, state, reason)


class Verdict(NamedTuple):
    state: JobState
    reason: str
    sendable: bool = False  # apart from the state, so that one destination never stops another


def judge(facts: Facts) -> Verdict:
    processing = Verdict(JobState.PROCESSING, "All images are here; slices are being sharpened.")
    if facts.stop:
        return Verdict(JobState.SKIPPED, facts.stop)
    if facts.hold:
        return Verdict(JobState.HELD, facts.hold)
    if facts.arriving:
        return Verdict(JobState.RECEIVING, "Images are arriving.")
    if not facts.planned:
        return processing
    if facts.refusal:
        return Verdict(JobState.FAILED, facts.refusal)
    if facts.skip:
        return Verdict(JobState.SKIPPED, facts.skip)
    if facts.shortfall:
        return Verdict(JobState.HELD, facts.shortfall)
    for state, reason in facts.tasks:
        if state in (TaskState.WAITING, TaskState.REJECTED, TaskState.FAILED):
            return Verdict(JobState.HELD, reason)
    if not facts.tasks or any(state != TaskState.DONE for state, _ in facts.tasks):
        return processing
    return Verdict(*_judge_deliveries(facts.deliveries), sendable=True)


def _judge_deliveries(deliveries: Sequence[tuple[str, str, str]]) -> tuple[JobState, str]:
    if not deliveries:
        return JobState.HELD, "No destination takes this sender's series; add one to the settings."
    for wanted, job_state in (
        ((DeliveryState.FAILED,), JobState.FAILED),
        ((DeliveryState.HELD,), JobState.HELD),
        ((DeliveryState.PENDING, DeliveryState.COMMITTING), JobState.SENDING),
    ):
        if found := [f"{name}: {reason}" for name, state, reason in deliveries if state in wanted]:
            return job_state, " ".join(found)
    if names := [name for name, state, _ in deliveries if state == DeliveryState.DELIVERED]:
        return JobState.DELIVERED, f"Delivered to {', '.join(names)}."
    return JobState.SKIPPED, "Sending was cancelled for every destination."
