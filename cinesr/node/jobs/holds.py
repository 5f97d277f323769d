"""Holds: the kinds, what each says and how it is lifted, and the rows that record them.

A person lifts a hold through `actions.release`, `retry` or `resend`, which end in `lift_holds`. New
images lift one through the planner, which ends in `update_automatic_holds`.
"""

from collections.abc import Collection, Iterable
from enum import Flag, StrEnum, auto
from typing import NamedTuple

from cinesr.dicom.cine.stacks import DefectKind
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Hold, Job, Stack, Study
from cinesr.node.jobs.states import SHADOW_MESSAGE, HoldEffect

ANY_EVIDENCE = "*"  # of a hold that a person lifted under release 0.1.0


class HoldKind(StrEnum):
    """Why a job is held. A stack is held for a `DefectKind`."""

    # A person's decisions.
    CANCELLED = "cancelled"
    WITHDRAWN = "withdrawn"
    # Events that call for one.
    OTHER_PATIENT = "other_patient"
    PATIENT_CHANGED = "patient_changed"
    STUDY_WITHDRAWN = "study_withdrawn"
    CANCELLED_BEFORE = "cancelled_before"
    CHANGED_COPY = "changed_copy"
    LATE_IMAGE = "late_image"
    RESULT_DIFFERS = "result_differs"
    FAULT = "fault"
    # What the settings were when it came.
    SHADOW = "shadow"
    BACKLOG = "backlog"
    # What a series' headers show.
    NOT_CHOSEN = "not_chosen"
    NOT_CHOSEN_YET = "not_chosen_yet"
    PAST_LIMIT = "past_limit"
    INCOMPLETE = "incomplete"
    TWO_IDENTITIES = "two_identities"


class LiftedBy(Flag):
    """What can lift a hold: new images, or one of a person's actions."""

    IMAGES = auto()
    RELEASE = auto()
    RETRY = auto()
    RESEND = auto()


class HoldPolicy(NamedTuple):
    """What one kind of hold does, what lifts it, and what it says."""

    effect: HoldEffect
    lifted_by: LiftedBy
    message: str
    """It may quote the row's `detail`, its `Detail` as a sentence, and the `other` job's ID."""
    starts_new_series: bool = False
    """Whether lifting it changes what may have been sent, and so starts a new generation."""


def _patient_check_policy(cause: str) -> HoldPolicy:
    choice = "Release this job if it names the right patient, or else cancel it."
    return HoldPolicy(HoldEffect.NEEDS_DECISION, LiftedBy.RELEASE, f"{cause} {choice}")


def _new_series_policy(cause: str) -> HoldPolicy:
    message = f"{cause} Release the job to send a new series, or cancel it."
    return HoldPolicy(HoldEffect.NEEDS_DECISION, LiftedBy.RELEASE, message, starts_new_series=True)


def _stack_defect_policy(remedy: str) -> HoldPolicy:
    message = f"The stack is incomplete: {{detail}}. {remedy}, or release it to send it as it is."
    return HoldPolicy(HoldEffect.AWAITS_IMAGES, LiftedBy.IMAGES | LiftedBy.RELEASE, message)


POLICIES: dict[str, HoldPolicy] = {
    HoldKind.CANCELLED: HoldPolicy(HoldEffect.STOPS, LiftedBy.RETRY, "Cancelled by {detail}."),
    HoldKind.WITHDRAWN: HoldPolicy(HoldEffect.STOPS, LiftedBy.RELEASE, "Withdrawn by {detail}."),
    HoldKind.OTHER_PATIENT: _patient_check_policy(
        "Its images also came under another patient or study, as job {other}."
    ),
    HoldKind.PATIENT_CHANGED: HoldPolicy(
        HoldEffect.NEEDS_DECISION,
        LiftedBy.RELEASE,
        "The patient ID changes part-way through its stack: other slices came under another "
        "patient, as job {other}. Send the whole stack again under the right ID, release that "
        "study, and withdraw the other.",
    ),
    HoldKind.STUDY_WITHDRAWN: _patient_check_policy("Its study was withdrawn with job {other}."),
    HoldKind.CANCELLED_BEFORE: HoldPolicy(
        HoldEffect.NEEDS_DECISION,
        LiftedBy.RELEASE,
        "This series was cancelled as job {other}. Release it to send it, or cancel it again.",
    ),
    HoldKind.CHANGED_COPY: _new_series_policy(
        "An image came again with other content, such as corrected patient data."
    ),
    HoldKind.LATE_IMAGE: _new_series_policy(
        "An image came late for a slice that was already sent."
    ),
    HoldKind.RESULT_DIFFERS: _new_series_policy(
        "A slice now differs from what was sent in the same series."
    ),
    HoldKind.FAULT: HoldPolicy(
        HoldEffect.NEEDS_DECISION,
        LiftedBy.RELEASE,
        "A fault in this program stopped it (see the log); release it to try again.",
    ),
    HoldKind.SHADOW: HoldPolicy(HoldEffect.SHADOWS, LiftedBy.RESEND, SHADOW_MESSAGE),
    HoldKind.BACKLOG: HoldPolicy(
        HoldEffect.AWAITS_RELEASE,
        LiftedBy.RELEASE | LiftedBy.RESEND,
        "It waited while the node had no destination for it, or ran in shadow. "
        "Release it to send it, or cancel it.",
    ),
    HoldKind.NOT_CHOSEN: HoldPolicy(HoldEffect.SKIPS, LiftedBy.IMAGES, "{Detail}"),
    HoldKind.NOT_CHOSEN_YET: HoldPolicy(
        HoldEffect.SKIPS, LiftedBy.IMAGES, "{Detail} Its images are kept, in case more follow."
    ),
    HoldKind.PAST_LIMIT: HoldPolicy(HoldEffect.FAILS, LiftedBy.IMAGES, "{Detail}"),
    HoldKind.INCOMPLETE: HoldPolicy(
        HoldEffect.AWAITS_IMAGES, LiftedBy.IMAGES, "{Detail} It goes on when the images come."
    ),
    HoldKind.TWO_IDENTITIES: HoldPolicy(
        HoldEffect.AWAITS_IMAGES,
        LiftedBy.IMAGES,
        "{Detail} Send the whole series again with the right ones, and then release it.",
    ),
    DefectKind.GAP: _stack_defect_policy("Send the missing slices"),
    DefectKind.FEWER_SLICES_THAN_STATED: _stack_defect_policy("Send the rest"),
    DefectKind.CONCATENATION_INCOMPLETE: _stack_defect_policy("Send the rest"),
    DefectKind.SHORT_LOOPS: _stack_defect_policy("Send the missing phases"),
    DefectKind.SIBLING_HELD: _stack_defect_policy("Settle that first"),
    DefectKind.LEFT_OUT: _stack_defect_policy("Widen the rule and send that again"),
    DefectKind.UNDECODABLE: _stack_defect_policy(
        "Send that again in another encoding (its job says why)"
    ),
    DefectKind.SIBLINGS_DIFFER: _stack_defect_policy("Send it again with the right ones"),
    DefectKind.IMAGES_REFUSED: _stack_defect_policy("Send them again (the log says why)"),
    DefectKind.BROKE_OFF: _stack_defect_policy("Send it again"),
}


class HoldCause(NamedTuple):
    """A reason for a hold, which the images that have come show now."""

    kind: str  # a HoldKind or a DefectKind
    detail: str
    evidence: tuple[str, ...] = ()


def as_sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."


def policy_of(hold: Hold) -> HoldPolicy:
    return POLICIES[hold.kind]


def hold_message(hold: Hold) -> str:
    words = {"detail": hold.detail, "Detail": as_sentence(hold.detail), "other": hold.other_job_id}
    return policy_of(hold).message.format(**words)


def job_and_study_holds(job: Job) -> list[Hold]:
    """The unlifted holds on the job or on its whole study."""
    return [
        hold
        for hold in job.study.holds
        if hold.lifted_at is None and hold.stack_id is None and hold.job_id in (None, job.id)
    ]


def stack_holds(job: Job) -> list[Hold]:
    """The unlifted holds on the job's stack."""
    standing = (hold for hold in job.study.holds if hold.lifted_at is None)
    return [hold for hold in standing if job.stack and hold.stack_id == job.stack.id]


def holds_of_kind(job: Job, kind: HoldKind) -> list[Hold]:
    return [hold for hold in job_and_study_holds(job) if hold.kind == kind]


def has_hold(job: Job, *kinds: HoldKind) -> bool:
    return any(hold.kind in kinds for hold in job_and_study_holds(job))


def has_effect(job: Job, *effects: HoldEffect) -> bool:
    return any(policy_of(hold).effect in effects for hold in job_and_study_holds(job))


def needs_new_series(job: Job) -> bool:
    return any(policy_of(hold).starts_new_series for hold in job_and_study_holds(job))


def place_hold(
    transaction: Transaction, job: Job, kind: HoldKind, detail: str = "", other: int | None = None
) -> Hold:
    """Holds a job beside whatever holds it already, unless the very same hold stands."""
    for hold in job_and_study_holds(job):
        if (hold.kind, hold.other_job_id) == (kind, other):
            return hold
    hold = Hold(job_id=job.id, kind=kind, detail=detail, other_job_id=other)
    hold.placed_at = transaction.now
    job.study.holds.append(hold)
    return hold


def lift_holds(transaction: Transaction, holds: Iterable[Hold]) -> None:
    """Lifts holds on a person's word.

    The rows stay, so that the same evidence does not bring them back.
    """
    for hold in holds:
        hold.lifted_at = transaction.now


def update_automatic_holds(
    transaction: Transaction, study: Study, on: Job | Stack, causes: Collection[HoldCause]
) -> None:
    """Places and lifts the holds that images decide, on a job or a stack, to match `causes`.

    A cause that has changed gets a new row, so a release of the old one does not lift it.
    """
    job_id, stack_id = (on.id, None) if isinstance(on, Job) else (None, on.id)
    rows = [
        hold
        for hold in study.holds
        if (hold.job_id, hold.stack_id) == (job_id, stack_id)
        and LiftedBy.IMAGES in policy_of(hold).lifted_by
    ]
    wanted = [cause for cause in causes if not _was_released(cause, rows)]
    for hold in rows:
        if hold.lifted_at is None:
            if (held := HoldCause(hold.kind, hold.detail, tuple(hold.evidence))) in wanted:
                wanted.remove(held)
            else:
                study.holds.remove(hold)
    study.holds.extend(
        Hold(
            job_id=job_id,
            stack_id=stack_id,
            kind=kind,
            detail=detail,
            evidence=list(evidence),
            placed_at=transaction.now,
        )
        for kind, detail, evidence in wanted
    )


def _was_released(cause: HoldCause, rows: Iterable[Hold]) -> bool:
    lifted = [hold for hold in rows if hold.lifted_at is not None and hold.kind == cause.kind]
    accepted = {item for hold in lifted for item in hold.evidence}
    return bool(lifted) and (ANY_EVIDENCE in accepted or accepted.issuperset(cause.evidence))
