"""One verdict, and one line of words, for a stack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum

from cinesr.dicom.cine.spacing import SAME_SLICE_MM
from cinesr.node.db.tables import Hold, Job
from cinesr.node.jobs.holds import ANY_EVIDENCE, HoldKind, has_hold, own_holds, stack_holds
from cinesr.node.jobs.states import JobState
from cinesr.node.studies.grouping import series_label
from cinesr.node.studies.places import Place, Progress, Tallies, places_of


class Verdict(StrEnum):
    """Most urgent first. A study has the first that any of its stacks has."""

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
    id: int | None  # None until its series is judged
    name: str
    description: str
    series: str
    verdict: Verdict
    line: str
    reason: str | None  # why it needs attention
    slices: int  # with those that are known to be missing
    slices_done: int
    places: list[Place]
    job_ids: list[int]


_OF_THE_PATIENT = {HoldKind.OTHER_PATIENT, HoldKind.TWO_IDENTITIES, HoldKind.SIBLINGS_DIFFER}
_HOLES = {
    HoldKind.INCOMPLETE,
    HoldKind.GAP,
    HoldKind.SLICES_PROMISED,
    HoldKind.PARTS_PROMISED,
    HoldKind.SHORT_LOOPS,
    HoldKind.LEFT_OUT,
    HoldKind.UNDECODABLE,
    HoldKind.IMAGES_REFUSED,
    HoldKind.BROKE_OFF,
}
_NOT_THERE = {
    Progress.FAILED: "failed at {}",
    Progress.SENDING: "sending to {}",
    Progress.WAITING: "not yet in {}",
    Progress.STOPPED: "stopped for {}",
    Progress.CANCELLED: "cancelled for {}",
    Progress.WITHHELD: "not sent to {}",
}


def summarize_stack(jobs: Sequence[Job], tallies: Tallies) -> StackSummary:
    stack, places = jobs[0].stack, places_of(jobs, tallies)
    name = stack.view.replace("-axis", " axis") if stack and stack.view else series_label(jobs)
    here = max(sum(job.slices for job in jobs), len(stack.depths_mm) if stack else 0)
    promised = (
        int(count)
        for hold in _holds_ever(jobs[0], HoldKind.SLICES_PROMISED)
        for count in hold.evidence
        if count != ANY_EVIDENCE
    )
    slices = max([here + len(missing_depths_mm(jobs[0])), *promised])
    done = sum(job.slices_done for job in jobs)
    verdict = _verdict(jobs, places, has_hole=slices > here)
    facts = "; ".join(_facts(jobs, places, done, slices))
    return StackSummary(
        id=jobs[0].stack_id,
        name=name,
        description=jobs[0].description,
        series=series_label(jobs),
        verdict=verdict,
        line=f"{name}: {facts}",
        reason=_reason(jobs, places, verdict),
        slices=slices,
        slices_done=done,
        places=places,
        job_ids=[job.id for job in jobs],
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def missing_depths_mm(job: Job) -> list[float]:
    """Of the slices that its stack lacks between others, also where a person let it go so."""
    present = job.stack.depths_mm if job.stack else []
    named = {item for hold in _holds_ever(job, HoldKind.GAP) for item in hold.evidence}
    depths = sorted(map(float, named - {ANY_EVIDENCE}))
    return [at for at in depths if all(abs(at - other) > SAME_SLICE_MM for other in present)]


def _holds_ever(job: Job, kind: HoldKind) -> list[Hold]:
    of_kind = (hold for hold in job.study.holds if hold.kind == kind)
    return [hold for hold in of_kind if hold.stack_id == job.stack_id]


def _verdict(jobs: Sequence[Job], places: Sequence[Place], *, has_hole: bool) -> Verdict:
    states, progress = {job.state for job in jobs}, {place.progress for place in places}
    held = [job for job in jobs if job.state == JobState.HELD]
    kinds = {hold.kind for job in held for hold in (*own_holds(job), *stack_holds(job))}
    came_since = HoldKind.STUDY_WITHDRAWN in kinds and any(
        has_hold(job, HoldKind.WITHDRAWN) for job in jobs[0].study.jobs
    )
    cancelled = Progress.CANCELLED in progress or any(
        has_hold(job, HoldKind.CANCELLED) for job in jobs
    )
    sent = any(place.slices for place in places)
    applies = {
        Verdict.WITHDRAWN: came_since or any(has_hold(job, HoldKind.WITHDRAWN) for job in jobs),
        Verdict.CHECK_PATIENT: kinds & _OF_THE_PATIENT,
        Verdict.FAILED: JobState.FAILED in states,
        Verdict.INCOMPLETE: kinds & _HOLES,
        Verdict.HELD: held,
        Verdict.RECEIVING: JobState.RECEIVING in states,
        Verdict.PROCESSING: JobState.PROCESSING in states,
        Verdict.SENDING: JobState.SENDING in states,
        Verdict.SENT_INCOMPLETE: sent and has_hole,
        Verdict.PARTLY_DELIVERED: sent and progress & {Progress.CANCELLED, Progress.WITHHELD},
        Verdict.CANCELLED: cancelled,
        Verdict.SHADOW: not sent and any(has_hold(job, HoldKind.SHADOW) for job in jobs),
    }
    return next((verdict for verdict, found in applies.items() if found), Verdict.DELIVERED)


def _facts(jobs: Sequence[Job], places: Sequence[Place], done: int, slices: int) -> Iterator[str]:
    def share(count: int) -> str:
        return f"{count} of {counted(slices, 'slice')}"

    if not any(place.slices for place in places):
        images = sum(job.images for job in jobs)
        yield f"{share(done)} sharpened" if slices else f"{counted(images, 'image')} came"
    alike: dict[str, list[str]] = {}  # destinations, by what is to be said of them
    for place in sorted(places, key=lambda place: -place.slices):
        words = [f"{share(place.slices)} in {{}}"] if place.slices else []
        if place.progress != Progress.DELIVERED:
            words.append(_NOT_THERE[place.progress])
        if place.unconfirmed and place.progress != Progress.SENDING:
            words.append(f"{counted(place.unconfirmed, 'image')} unconfirmed in {{}}")
        if place.earlier:
            words.append("an earlier series in {}")
        for template in words:
            alike.setdefault(template, []).append(place.destination)
    for template, names in alike.items():
        yield template.format(" and ".join(names))


def _reason(jobs: Sequence[Job], places: Sequence[Place], verdict: Verdict) -> str | None:
    if verdict == Verdict.CHECK_PATIENT and any(has_hold(j, HoldKind.OTHER_PATIENT) for j in jobs):
        return "The same images also came under another patient or study."
    if verdict == Verdict.WITHDRAWN:
        names = [one.destination for one in places if one.slices or one.unconfirmed or one.earlier]
        return f"What was sent must be removed from {' and '.join(names)}." if names else None
    if stuck := [job for job in jobs if job.state in (JobState.FAILED, JobState.HELD)]:
        # A series that is itself the cause says more than the siblings that wait for it.
        job = min(stuck, key=lambda job: (job.slices_done == job.slices, not own_holds(job)))
        alone = [other for other in jobs if other.reason == job.reason] == [job] != jobs
        return f"{series_label([job]).capitalize()}: {job.reason}" if alone else job.reason
    return next((f"{place.destination}: {place.fault}" for place in places if place.fault), None)
