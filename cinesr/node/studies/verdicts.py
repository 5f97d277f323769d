"""One verdict, and one line of words, for a stack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from cinesr.dicom.cine.spacing import SAME_SLICE_MM
from cinesr.dicom.cine.stacks import DefectKind
from cinesr.node.db.tables import Hold, Job
from cinesr.node.jobs.holds import (
    ANY_EVIDENCE,
    HoldKind,
    has_hold,
    job_and_study_holds,
    stack_holds,
)
from cinesr.node.jobs.states import JobState
from cinesr.node.studies.destinations import (
    DeliveryProgress,
    DestinationStatus,
    ReceiptCountsByDelivery,
    destination_statuses,
)
from cinesr.node.studies.grouping import series_label


class DisplayState(StrEnum):
    """A stack's state in a word, most urgent first. A study has the first that any stack has."""

    WITHDRAWN = "withdrawn"
    CHECK_PATIENT = "check patient"
    FAILED = "failed"
    INCOMPLETE = "incomplete"
    HELD = "held"
    RECEIVING = "receiving"
    PROCESSING = "processing"
    SENDING = "sending"
    SENT_INCOMPLETE = "sent incomplete"
    PARTLY_DELIVERED = "partly delivered"
    CANCELLED = "cancelled"
    SHADOW = "shadow"
    DELIVERED = "delivered"
    SKIPPED = "skipped"  # a study without a stack


@dataclass(frozen=True)
class StackSummary:
    """One stack, as the list of studies shows it."""

    id: int | None  # None until its series is judged
    name: str
    description: str
    series: str
    verdict: DisplayState
    line: str
    reason: str | None  # why it needs attention
    slices: int  # with those that are known to be missing
    slices_done: int
    destinations: list[DestinationStatus]
    job_ids: list[int]


PATIENT_CAUSES = {
    HoldKind.OTHER_PATIENT: "The same images also came under another patient or study.",
    HoldKind.PATIENT_CHANGED: "The patient ID changes part-way through a stack.",
}
_PATIENT_MISMATCHES = {*PATIENT_CAUSES, HoldKind.TWO_IDENTITIES, DefectKind.SIBLINGS_DIFFER}
_MISSING_IMAGES = {HoldKind.INCOMPLETE, *DefectKind} - {DefectKind.SIBLING_HELD}
_UNDELIVERED_TEXT = {
    DeliveryProgress.FAILED: "failed at {}",
    DeliveryProgress.SENDING: "sending to {}",
    DeliveryProgress.WAITING: "not yet in {}",
    DeliveryProgress.STOPPED: "stopped for {}",
    DeliveryProgress.CANCELLED: "cancelled for {}",
    DeliveryProgress.WITHHELD: "not sent to {}",
}


def summarize_stack(jobs: Sequence[Job], receipts: ReceiptCountsByDelivery) -> StackSummary:
    stack, destinations = jobs[0].stack, destination_statuses(jobs, receipts)
    name = stack.view.replace("-axis", " axis") if stack and stack.view else series_label(jobs)
    here = max(sum(job.slices for job in jobs), len(stack.depths_mm) if stack else 0)
    promised = (
        int(count)
        for hold in _stack_holds_including_lifted(jobs[0], DefectKind.FEWER_SLICES_THAN_STATED)
        for count in hold.evidence
        if count != ANY_EVIDENCE
    )
    slices = max([here + len(missing_depths_mm(jobs[0])), *promised])
    done = sum(job.slices_done for job in jobs)
    verdict = _verdict(jobs, destinations, lacks_slices=slices > here)
    facts = "; ".join(_progress_clauses(jobs, destinations, done, slices))
    return StackSummary(
        id=jobs[0].stack_id,
        name=name,
        description=jobs[0].description,
        series=series_label(jobs),
        verdict=verdict,
        line=f"{name}: {facts}",
        reason=_reason(jobs, destinations, verdict),
        slices=slices,
        slices_done=done,
        destinations=destinations,
        job_ids=[job.id for job in jobs],
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def missing_depths_mm(job: Job) -> list[float]:
    """The depths of the slices that a job's stack lacks between others, also after a release."""
    present = job.stack.depths_mm if job.stack else []
    named = {
        item
        for hold in _stack_holds_including_lifted(job, DefectKind.GAP)
        for item in hold.evidence
    }
    depths = sorted(map(float, named - {ANY_EVIDENCE}))
    return [at for at in depths if all(abs(at - other) > SAME_SLICE_MM for other in present)]


def _stack_holds_including_lifted(job: Job, kind: DefectKind) -> list[Hold]:
    of_kind = (hold for hold in job.study.holds if hold.kind == kind)
    return [hold for hold in of_kind if hold.stack_id == job.stack_id]


def _verdict(
    jobs: Sequence[Job], destinations: Sequence[DestinationStatus], *, lacks_slices: bool
) -> DisplayState:
    states, progress = {job.state for job in jobs}, {status.progress for status in destinations}
    held = [job for job in jobs if job.state == JobState.HELD]
    kinds = {hold.kind for job in held for hold in (*job_and_study_holds(job), *stack_holds(job))}
    came_since = HoldKind.STUDY_WITHDRAWN in kinds and any(
        has_hold(job, HoldKind.WITHDRAWN) for job in jobs[0].study.jobs
    )
    cancelled = DeliveryProgress.CANCELLED in progress or any(
        has_hold(job, HoldKind.CANCELLED) for job in jobs
    )
    sent = any(status.slices for status in destinations)
    applies = {
        DisplayState.WITHDRAWN: came_since
        or any(has_hold(job, HoldKind.WITHDRAWN) for job in jobs),
        DisplayState.CHECK_PATIENT: kinds & _PATIENT_MISMATCHES,
        DisplayState.FAILED: JobState.FAILED in states,
        DisplayState.INCOMPLETE: kinds & _MISSING_IMAGES,
        DisplayState.HELD: held,
        DisplayState.RECEIVING: JobState.RECEIVING in states,
        DisplayState.PROCESSING: JobState.PROCESSING in states,
        DisplayState.SENDING: JobState.SENDING in states,
        DisplayState.SENT_INCOMPLETE: sent and lacks_slices,
        DisplayState.PARTLY_DELIVERED: sent
        and progress & {DeliveryProgress.CANCELLED, DeliveryProgress.WITHHELD},
        DisplayState.CANCELLED: cancelled,
        DisplayState.SHADOW: not sent and any(has_hold(job, HoldKind.SHADOW) for job in jobs),
    }
    return next((verdict for verdict, found in applies.items() if found), DisplayState.DELIVERED)


def _progress_clauses(
    jobs: Sequence[Job], destinations: Sequence[DestinationStatus], done: int, slices: int
) -> Iterator[str]:
    def share(count: int) -> str:
        return f"{count} of {counted(slices, 'slice')}"

    if not any(status.slices for status in destinations):
        images = sum(job.images for job in jobs)
        yield f"{share(done)} sharpened" if slices else f"{counted(images, 'image')} came"
    alike: dict[str, list[str]] = {}  # destinations, by what is to be said of them
    for status in sorted(destinations, key=lambda status: -status.slices):
        words = [f"{share(status.slices)} in {{}}"] if status.slices else []
        if status.progress != DeliveryProgress.DELIVERED:
            words.append(_UNDELIVERED_TEXT[status.progress])
        if status.unconfirmed and status.progress != DeliveryProgress.SENDING:
            words.append(f"{counted(status.unconfirmed, 'image')} unconfirmed in {{}}")
        if status.earlier:
            words.append("an earlier series in {}")
        for template in words:
            alike.setdefault(template, []).append(status.destination)
    for template, names in alike.items():
        yield template.format(" and ".join(names))


def _reason(
    jobs: Sequence[Job], destinations: Sequence[DestinationStatus], verdict: DisplayState
) -> str | None:
    for kind, cause in PATIENT_CAUSES.items() if verdict == DisplayState.CHECK_PATIENT else ():
        if any(has_hold(job, kind) for job in jobs):
            return cause
    if verdict == DisplayState.WITHDRAWN:
        names = [
            one.destination for one in destinations if one.slices or one.unconfirmed or one.earlier
        ]
        return f"What was sent must be removed from {' and '.join(names)}." if names else None
    if stuck := [job for job in jobs if job.state in (JobState.FAILED, JobState.HELD)]:
        # A series that is itself the cause says more than the siblings that wait for it.
        job = min(
            stuck, key=lambda job: (job.slices_done == job.slices, not job_and_study_holds(job))
        )
        alone = [other for other in jobs if other.reason == job.reason] == [job] != jobs
        return f"{series_label([job]).capitalize()}: {job.reason}" if alone else job.reason
    return next(
        (f"{status.destination}: {status.fault}" for status in destinations if status.fault), None
    )
