"""Holds: the kinds, what each says and how it is lifted, and the rows that record them."""

from collections.abc import Collection, Iterable
from enum import Flag, StrEnum, auto
from typing import NamedTuple

from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Hold, Job, Stack, Study
from cinesr.node.jobs.states import SHADOW_RESULT, Effect

ANY_EVIDENCE = "*"  # of a hold that a person lifted under release 0.1.0


class HoldKind(StrEnum):
    # A person's decisions.
    CANCELLED = "cancelled"
    WITHDRAWN = "withdrawn"
    # Events that call for one.
    OTHER_PATIENT = "other_patient"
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
    # A stack's holes, under the values of `HoleKind`.
    GAP = "gap"
    SLICES_PROMISED = "slices_promised"
    PARTS_PROMISED = "parts_promised"
    SHORT_LOOPS = "short_loops"
    SIBLING_HELD = "sibling_held"
    LEFT_OUT = "left_out"
    UNDECODABLE = "undecodable"
    SIBLINGS_DIFFER = "siblings_differ"
    IMAGES_REFUSED = "images_refused"
    BROKE_OFF = "broke_off"


class LiftedBy(Flag):
    IMAGES = auto()
    RELEASE = auto()
    RETRY = auto()
    RESEND = auto()


class Rule(NamedTuple):
    effect: Effect
    lifted_by: LiftedBy
    wording: str
    """It may quote the row's `detail`, its `Detail` as a sentence, and the `other` job's ID."""
    new_series: bool = False
    """Whether lifting it changes what may have been sent, and so starts a new generation."""


def _decision_rule(cause: str) -> Rule:
    choice = "Release this job if it names the right patient, or else cancel it."
    return Rule(Effect.NEEDS_DECISION, LiftedBy.RELEASE, f"{cause} {choice}")


def _change_rule(cause: str) -> Rule:
    wording = f"{cause} Release the job to send a new series, or cancel it."
    return Rule(Effect.NEEDS_DECISION, LiftedBy.RELEASE, wording, new_series=True)


def _hole_rule(remedy: str) -> Rule:
    wording = f"The stack is incomplete: {{detail}}. {remedy}, or release it to send it as it is."
    return Rule(Effect.AWAITS_IMAGES, LiftedBy.IMAGES | LiftedBy.RELEASE, wording)


RULES = {
    HoldKind.CANCELLED: Rule(Effect.STOPS, LiftedBy.RETRY, "Cancelled by {detail}."),
    HoldKind.WITHDRAWN: Rule(Effect.STOPS, LiftedBy.RELEASE, "Withdrawn by {detail}."),
    HoldKind.OTHER_PATIENT: _decision_rule(
        "Its images also came under another patient or study, as job {other}."
    ),
    HoldKind.STUDY_WITHDRAWN: _decision_rule("Its study was withdrawn with job {other}."),
    HoldKind.CANCELLED_BEFORE: Rule(
        Effect.NEEDS_DECISION,
        LiftedBy.RELEASE,
        "This series was cancelled as job {other}. Release it to send it, or cancel it again.",
    ),
    HoldKind.CHANGED_COPY: _change_rule(
        "An image came again with other content, such as corrected patient data."
    ),
    HoldKind.LATE_IMAGE: _change_rule("An image came late for a slice that was already sent."),
    HoldKind.RESULT_DIFFERS: _change_rule(
        "A slice now differs from what was sent in the same series."
    ),
    HoldKind.FAULT: Rule(
        Effect.NEEDS_DECISION,
        LiftedBy.RELEASE,
        "A fault in this program stopped it (see the log); release it to try again.",
    ),
    HoldKind.SHADOW: Rule(Effect.SHADOWS, LiftedBy.RESEND, SHADOW_RESULT),
    HoldKind.BACKLOG: Rule(
        Effect.AWAITS_RELEASE,
        LiftedBy.RELEASE | LiftedBy.RESEND,
        "It waited while the node had no destination for it, or ran in shadow. "
        "Release it to send it, or cancel it.",
    ),
    HoldKind.NOT_CHOSEN: Rule(Effect.SKIPS, LiftedBy.IMAGES, "{Detail}"),
    HoldKind.NOT_CHOSEN_YET: Rule(
        Effect.SKIPS, LiftedBy.IMAGES, "{Detail} Its images are kept, in case more follow."
    ),
    HoldKind.PAST_LIMIT: Rule(Effect.FAILS, LiftedBy.IMAGES, "{Detail}"),
    HoldKind.INCOMPLETE: Rule(
        Effect.AWAITS_IMAGES, LiftedBy.IMAGES, "{Detail} It goes on when the images come."
    ),
    HoldKind.TWO_IDENTITIES: Rule(
        Effect.AWAITS_IMAGES,
        LiftedBy.IMAGES,
        "{Detail} Send the whole series again with the right ones, and then release it.",
    ),
    HoldKind.GAP: _hole_rule("Send the missing slices"),
    HoldKind.SLICES_PROMISED: _hole_rule("Send the rest"),
    HoldKind.PARTS_PROMISED: _hole_rule("Send the rest"),
    HoldKind.SHORT_LOOPS: _hole_rule("Send the missing phases"),
    HoldKind.SIBLING_HELD: _hole_rule("Settle that first"),
    HoldKind.LEFT_OUT: _hole_rule("Widen the rule and send that again"),
    HoldKind.UNDECODABLE: _hole_rule("Send that again in another encoding (its job says why)"),
    HoldKind.SIBLINGS_DIFFER: _hole_rule("Send it again with the right ones"),
    HoldKind.IMAGES_REFUSED: _hole_rule("Send them again (the log says why)"),
    HoldKind.BROKE_OFF: _hole_rule("Send it again"),
}


class RequiredHold(NamedTuple):
    """A hold that the images call for now."""

    kind: HoldKind
    detail: str
    evidence: tuple[str, ...] = ()


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:].rstrip('.')}."


def rule_of(hold: Hold) -> Rule:
    return RULES[HoldKind(hold.kind)]


def wording(hold: Hold) -> str:
    words = {"detail": hold.detail, "Detail": sentence(hold.detail), "other": hold.other_job_id}
    return rule_of(hold).wording.format(**words)


def own_holds(job: Job) -> list[Hold]:
    """Those that stand on the job or on its whole study."""
    return [
        hold
        for hold in job.study.holds
        if hold.lifted_at is None and hold.stack_id is None and hold.job_id in (None, job.id)
    ]


def stack_holds(job: Job) -> list[Hold]:
    standing = (hold for hold in job.study.holds if hold.lifted_at is None)
    return [hold for hold in standing if job.stack and hold.stack_id == job.stack.id]


def holds_of_kind(job: Job, kind: HoldKind) -> list[Hold]:
    return [hold for hold in own_holds(job) if hold.kind == kind]


def has_hold(job: Job, *kinds: HoldKind) -> bool:
    return any(hold.kind in kinds for hold in own_holds(job))


def has_effect(job: Job, *effects: Effect) -> bool:
    return any(rule_of(hold).effect in effects for hold in own_holds(job))


def needs_new_series(job: Job) -> bool:
    return any(rule_of(hold).new_series for hold in own_holds(job))


def place(
    transaction: Transaction, job: Job, kind: HoldKind, detail: str = "", other: int | None = None
) -> Hold:
    """Hold a job beside whatever holds it already, unless the very same hold stands."""
    for hold in own_holds(job):
        if (hold.kind, hold.other_job_id) == (kind, other):
            return hold
    hold = Hold(job_id=job.id, kind=kind, detail=detail, other_job_id=other)
    hold.placed_at = transaction.now
    job.study.holds.append(hold)
    return hold


def lift(transaction: Transaction, holds: Iterable[Hold]) -> None:
    """Lifts holds on a person's word.

    The rows stay, so that the same evidence does not bring them back.
    """
    for hold in holds:
        hold.lifted_at = transaction.now


def sync_image_holds(
    transaction: Transaction, study: Study, on: Job | Stack, findings: Collection[RequiredHold]
) -> None:
    """Make the holds that images lift, on a job or a stack, those of `findings`.

    A finding that has changed gets a new row, so a release of the old one does not lift it.
    """
    job_id, stack_id = (on.id, None) if isinstance(on, Job) else (None, on.id)
    rows = [
        hold
        for hold in study.holds
        if (hold.job_id, hold.stack_id) == (job_id, stack_id)
        and LiftedBy.IMAGES in rule_of(hold).lifted_by
    ]
    wanted = [finding for finding in findings if not _was_accepted(finding, rows)]
    for hold in rows:
        if hold.lifted_at is None:
            if (
                held := RequiredHold(HoldKind(hold.kind), hold.detail, tuple(hold.evidence))
            ) in wanted:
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


def _was_accepted(finding: RequiredHold, rows: Iterable[Hold]) -> bool:
    lifted = [hold for hold in rows if hold.lifted_at is not None and hold.kind == finding.kind]
    accepted = {item for hold in lifted for item in hold.evidence}
    return bool(lifted) and (ANY_EVIDENCE in accepted or accepted.issuperset(finding.evidence))
