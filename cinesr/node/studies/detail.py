"""All that is shown of one study."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from sqlalchemy import select

from cinesr.dicom.derived.naming import derived_series_number, series_prefix
from cinesr.dicom.derived.provenance import Provenance
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Hold, Job, Study
from cinesr.node.jobs.holds import HoldKind, has_hold, hold_message
from cinesr.node.jobs.lifecycle import active_holds, provenance_of
from cinesr.node.jobs.queries import SentSeries, sent_series
from cinesr.node.jobs.states import Action
from cinesr.node.jobs.studies import find_job, rows_of_study
from cinesr.node.settings import Settings
from cinesr.node.studies.actions import (
    WHOLE_STUDY,
    Scope,
    destination_names,
    holds_to_release,
    target_jobs,
)
from cinesr.node.studies.destinations import (
    DeliveryProgress,
    ReceiptCountsByDelivery,
    count_receipts,
    destination_statuses,
)
from cinesr.node.studies.grouping import find_study, series_label, stacks_of
from cinesr.node.studies.listing import SUMMARY_LOAD_OPTIONS, StudySummary, summarize_study
from cinesr.node.studies.slices import StackSlice, stack_slices
from cinesr.node.studies.timeline import StudyEvent, timeline
from cinesr.node.studies.verdicts import PATIENT_CAUSES


@dataclass(frozen=True)
class DerivedSeries(SentSeries):
    """A sent series, with the description and number that the PACS shows."""

    description: str  # only its start, once purged
    series_number: int | None
    earlier: bool  # a newer series has taken its place


@dataclass(frozen=True)
class DestinationContents:
    """The derived series of a study that one destination has."""

    name: str
    progress: DeliveryProgress
    fault: str | None
    series: list[DerivedSeries]


@dataclass(frozen=True)
class SourceSeries:
    job_id: int
    state: str
    series_number: int | None
    description: str
    series_instance_uid: str
    images: int
    model: str
    pins: Provenance | None  # the weights and settings that it is made with


@dataclass(frozen=True)
class StackDetail:
    id: int | None
    slices: list[StackSlice]
    series: list[SourceSeries]


@dataclass(frozen=True)
class StudyHold:
    """Holds of one kind and cause, which a stack of many series has many times over."""

    ids: list[int]
    kind: str  # a HoldKind or a DefectKind
    stack_id: int | None
    series: str
    reason: str
    releasable: bool


@dataclass(frozen=True)
class OfferedActions:
    """The actions that apply to one scope."""

    stack_id: int | None
    destination: str | None
    actions: list[Action]
    first_sending: bool  # a resend would send shadow results alone


@dataclass(frozen=True)
class RelatedStudy:
    """Another study with the same images or the same study UID."""

    study: StudySummary
    same_images: bool
    differences: list[str]  # names of the summary's fields


@dataclass(frozen=True)
class StudyDetail:
    """The content of a study's page, and of `cinesr studies show`."""

    study: StudySummary
    actions: list[Action]  # for the whole study
    offers: list[OfferedActions]
    destinations: list[DestinationContents]
    related: list[RelatedStudy]
    stacks: list[StackDetail]  # in the order of `study.stacks`
    holds: list[StudyHold]
    events: list[StudyEvent]


_IDENTITY = ("patient_name", "patient_id", "accession_number", "study_date", "study_instance_uid")
# A job's own wording names another job, and would differ for each series of a stack.
_FOR_A_STUDY: dict[str, str] = {
    HoldKind.OTHER_PATIENT: (
        f"{PATIENT_CAUSES[HoldKind.OTHER_PATIENT]} "
        "Release this study if it names the right patient, or else withdraw it."
    ),
    HoldKind.PATIENT_CHANGED: (
        f"{PATIENT_CAUSES[HoldKind.PATIENT_CHANGED]} Its other slices came under another patient. "
        "Send the whole stack again under the right ID, release that study, and withdraw the other."
    ),
    HoldKind.STUDY_WITHDRAWN: (
        "It came after a study with this UID was withdrawn. "
        "Release it if it names the right patient, or else withdraw it too."
    ),
}


def study_of_job(node: Node, job_id: int) -> int:
    with node.database.read() as transaction:
        return find_job(transaction, job_id).study_id


def show_study(node: Node, study_id: int) -> StudyDetail:
    with node.database.read() as transaction:
        study = find_study(transaction, study_id)
        senders = [*study.jobs, *_withdrawn_with(transaction, study)]
        stacks, receipts = stacks_of(study), count_receipts(transaction, senders)
        summary, offers = summarize_study(study, receipts), list(_offers(node.settings, study))
        return StudyDetail(
            study=summary,
            actions=offers[0].actions,
            offers=offers,
            destinations=_destinations(transaction, node.settings, senders, receipts),
            related=_related(transaction, study, summary),
            stacks=[
                StackDetail(stack.id, stack_slices(jobs, stack.slices), list(map(_source, jobs)))
                for jobs, stack in zip(stacks, summary.stacks, strict=True)
            ],
            holds=_holds(node.settings, study, stacks),
            events=timeline(transaction, [job for jobs in stacks for job in jobs] or study.jobs),
        )


def _withdrawn_with(transaction: Transaction, study: Study) -> list[Job]:
    """The withdrawn jobs of a study's other rows, if it came again after retention."""
    if not any(has_hold(job, HoldKind.WITHDRAWN) for job in study.jobs):
        return []
    others = (other for other in rows_of_study(transaction, study) if other is not study)
    return [job for other in others for job in other.jobs if has_hold(job, HoldKind.WITHDRAWN)]


def _offers(settings: Settings, study: Study) -> Iterator[OfferedActions]:
    stack_ids = filter(None, (jobs[0].stack_id for jobs in stacks_of(study)))
    for parts in product([None, *stack_ids], [None, *destination_names(settings, study)]):
        jobs = {action: target_jobs(settings, study, action, Scope(*parts)) for action in Action}
        shadows = [has_hold(job, HoldKind.SHADOW) for job in jobs[Action.RESEND]]
        applying = [action for action in Action if jobs[action]]
        yield OfferedActions(*parts, applying, bool(shadows) and all(shadows))


def _destinations(
    transaction: Transaction,
    settings: Settings,
    jobs: Sequence[Job],
    receipts: ReceiptCountsByDelivery,
) -> list[DestinationContents]:
    series = [
        _derived(job, sent, settings.marker)
        for job in jobs
        if job.deliveries
        for sent in sent_series(transaction, job.id)
    ]
    series.sort(
        key=lambda one: (one.earlier, -one.generation * one.earlier, one.series_number or 0)
    )
    return [
        DestinationContents(
            status.destination,
            status.progress,
            status.fault,
            [one for one in series if one.destination == status.destination],
        )
        for status in destination_statuses(jobs, receipts)
    ]


def _derived(job: Job, sent: SentSeries, usual_marker: str) -> DerivedSeries:
    pinned = provenance_of(job).marker if job.provenance else usual_marker
    prefix = series_prefix(job.earlier_markers.get(str(sent.generation), pinned), sent.generation)
    number = derived_series_number(job.series_number or 0, sent.generation)
    return DerivedSeries(
        **vars(sent),
        description=f"{prefix} {'…' if job.purged else job.description}"[:64].rstrip(),
        series_number=None if job.purged and job.series_number is None else number,
        earlier=sent.generation < job.generation,
    )


def _source(job: Job) -> SourceSeries:
    return SourceSeries(
        job.id,
        job.state,
        job.series_number,
        job.description,
        job.series_instance_uid,
        job.images,
        job.model,
        provenance_of(job) if job.provenance else None,
    )


def _holds(settings: Settings, study: Study, stacks: Sequence[Sequence[Job]]) -> list[StudyHold]:
    liftable = holds_to_release(target_jobs(settings, study, Action.RELEASE, WHOLE_STUDY))
    in_stacks = {job for jobs in stacks for job in jobs}
    alike: dict[tuple[str, int | None, str, bool], dict[Hold, list[Job]]] = {}
    for job in study.jobs:
        for hold in active_holds(job):
            if job in in_stacks or hold in liftable:
                reason = _FOR_A_STUDY.get(hold.kind) or hold_message(hold)
                key = (
                    hold.kind,
                    job.stack_id if job in in_stacks else None,
                    reason,
                    hold in liftable,
                )
                alike.setdefault(key, {}).setdefault(hold, []).append(job)
    return [
        StudyHold(
            [hold.id for hold in holds],
            kind,
            stack_id,
            series_label(job for jobs in holds.values() for job in jobs),
            reason,
            releasable,
        )
        for (kind, stack_id, reason, releasable), holds in alike.items()
    ]


def _related(transaction: Transaction, study: Study, own: StudySummary) -> list[RelatedStudy]:
    other_job_ids = [
        hold.other_job_id for hold in study.holds if hold.kind == HoldKind.OTHER_PATIENT
    ]
    ours = [job.id for job in study.jobs]
    same_series = select(Job.id).where(
        Job.series_instance_uid.in_([job.series_instance_uid for job in study.jobs])
    )
    referring = select(Hold.study_id).where(
        Hold.job_id.in_(same_series),
        Hold.kind == HoldKind.OTHER_PATIENT,
        Hold.other_job_id.in_(ours),
    )
    sharing = set(
        transaction.scalars(referring.union(select(Job.study_id).where(Job.id.in_(other_job_ids))))
    )
    same_uid = select(Study.id).filter_by(study_instance_uid=study.study_instance_uid or None)
    ids = (sharing | set(transaction.scalars(same_uid.limit(20)))) - {study.id}
    query = select(Study).where(Study.id.in_(ids)).order_by(Study.id).options(*SUMMARY_LOAD_OPTIONS)
    related = []
    for other in transaction.scalars(query).all():
        summary = summarize_study(other, count_receipts(transaction, other.jobs))
        differing = [name for name in _IDENTITY if getattr(summary, name) != getattr(own, name)]
        comparable = not (summary.purged or own.purged)
        related.append(RelatedStudy(summary, other.id in sharing, differing if comparable else []))
    return related
