"""The list of studies."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.orm import joinedload, lazyload, selectinload

from cinesr.node import Node
from cinesr.node.db.tables import Identifiers, Job, Study
from cinesr.node.jobs.holds import HoldKind, has_hold, hold_message, job_and_study_holds, policy_of
from cinesr.node.jobs.queries import arrived_between, check_filters, to_datetime
from cinesr.node.jobs.search import matching_studies
from cinesr.node.jobs.states import UNFINISHED, HoldEffect
from cinesr.node.studies.destinations import ReceiptCountsByDelivery, count_receipts
from cinesr.node.studies.grouping import is_skipped, stacks_of
from cinesr.node.studies.verdicts import DisplayState, StackSummary, summarize_stack


@dataclass(frozen=True)
class SkippedSeries:
    job_id: int
    series_number: int | None
    description: str
    images: int
    reason: str


@dataclass(frozen=True)
class StudySummary:
    """One row of the list of studies."""

    id: int
    verdict: DisplayState
    study_instance_uid: str
    patient_id: str  # this and the next three are empty once purged
    patient_name: str
    accession_number: str
    scanner: str
    study_date: date | None
    calling_aes: list[str]
    purged: bool
    stacks: list[StackSummary]
    skipped: list[SkippedSeries]
    created_at: datetime


@dataclass(frozen=True)
class StudyPage:
    studies: list[StudySummary]  # newest first
    next_offset: int | None


_NO_IDENTIFIERS = Identifiers(
    patient_id="", patient_name="", accession_number="", scanner="", study_date=""
)
SUMMARY_LOAD_OPTIONS = (
    selectinload(Study.jobs).options(joinedload(Job.identifiers), lazyload(Job.tasks)),
    selectinload(Study.stacks),
    selectinload(Study.holds),
)


def list_studies(
    node: Node,
    *,
    search: str = "",
    state: str = "",
    since: date | None = None,
    until: date | None = None,
    offset: int = 0,
    limit: int = 50,
) -> StudyPage:
    """One page of studies, newest first.

    `search` is any part of a name, patient ID or accession number, or a source or SR UID. `state`
    is that of any of a study's jobs. `since` and `until` are days of arrival.
    """
    check_filters(state, offset, limit)
    query = select(Study).where(*arrived_between(Study.created_at, since, until))
    query = query.order_by(Study.created_at.desc(), Study.id.desc()).offset(offset)
    with node.database.read() as transaction:
        if search := search.replace("\0", "").strip():
            query = query.where(Study.id.in_(matching_studies(transaction, search)))
        if state:
            query = query.where(_has_job_in(state))
        found = transaction.scalars(query.limit(limit + 1).options(*SUMMARY_LOAD_OPTIONS)).all()
        receipts = count_receipts(transaction, (job for one in found[:limit] for job in one.jobs))
        studies = [summarize_study(study, receipts) for study in found[:limit]]
    return StudyPage(studies, offset + limit if len(found) > limit else None)


def count_unfinished(node: Node) -> dict[str, int]:
    """How many studies have a job in each unfinished state."""
    query = select(Job.state, func.count(Job.study_id.distinct())).where(Job.state.in_(UNFINISHED))
    with node.database.read() as transaction:
        return dict(transaction.execute(query.group_by(Job.state)).all())


def summarize_study(study: Study, receipts: ReceiptCountsByDelivery) -> StudySummary:
    groups = stacks_of(study)
    stacks = [summarize_stack(jobs, receipts) for jobs in groups]
    verdicts = {stack.verdict for stack in stacks} | {DisplayState.SKIPPED}
    if not stacks and any(has_hold(job, HoldKind.WITHDRAWN) for job in study.jobs):
        verdicts.add(DisplayState.WITHDRAWN)
    # A cine's identifiers come first, as a release corrects those and not a localiser's.
    jobs = [*(job for its_jobs in groups for job in its_jobs), *study.jobs]
    patient = next((job.identifiers for job in jobs if job.identifiers), _NO_IDENTIFIERS)
    study_date = None
    with suppress(ValueError):
        study_date = date.fromisoformat(patient.study_date.replace(".", ""))
    return StudySummary(
        id=study.id,
        verdict=next(verdict for verdict in DisplayState if verdict in verdicts),
        study_instance_uid=study.study_instance_uid,
        patient_id=patient.patient_id,
        patient_name=patient.patient_name,
        accession_number=patient.accession_number,
        scanner=patient.scanner,
        study_date=study_date,
        calling_aes=sorted(
            {ae for job in study.jobs for ae in job.calling_aes or [job.calling_ae]}
        ),
        purged=patient is _NO_IDENTIFIERS,
        stacks=stacks,
        skipped=[_skipped(job) for job in study.jobs if is_skipped(job)],
        created_at=to_datetime(study.created_at),
    )


def _skipped(job: Job) -> SkippedSeries:
    skips = (
        hold_message(hold)
        for hold in job_and_study_holds(job)
        if policy_of(hold).effect == HoldEffect.SKIPS
    )
    reason = next(skips, job.reason)
    return SkippedSeries(job.id, job.series_number, job.description, job.images, reason)


def _has_job_in(state: str) -> ColumnElement[bool]:
    """The condition that a study has a job in `state`.

    Few jobs are unfinished, so those lead to their studies. Most studies have a finished one.
    """
    if state in UNFINISHED:
        return Study.id.in_(select(Job.study_id).filter_by(state=state))
    # The concatenation keeps the planner off the state's wide index.
    return exists().where(Job.study_id == Study.id, Job.state + "" == state)
