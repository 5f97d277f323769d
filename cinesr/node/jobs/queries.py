"""Jobs, as the console, the API and the commands show them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from sqlalchemy import ColumnElement, exists, func, or_, select
from sqlalchemy.orm import InstrumentedAttribute

from cinesr.dicom.derived.provenance import Provenance
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Event, Hold, Identifiers, Job, Receipt
from cinesr.node.errors import JobError
from cinesr.node.jobs.holds import HoldKind, hold_message, stack_holds
from cinesr.node.jobs.lifecycle import (
    active_holds,
    allowed_actions,
    provenance_of,
    releasable_holds,
)
from cinesr.node.jobs.states import DeliveryState, JobState, TaskState
from cinesr.node.jobs.studies import MAX_ID, find_job

MAX_PAGE = 1000


@dataclass(frozen=True)
class JobSummary:
    """One row of the list of jobs."""

    id: int
    state: str
    reason: str
    series_instance_uid: str
    study_instance_uid: str
    patient_id: str  # this and the next three are empty once purged
    patient_name: str
    accession_number: str
    description: str
    calling_ae: str
    images: int
    slices: int
    slices_done: int
    generation: int
    purged: bool
    withdrawn: bool
    shadow: bool  # its result was made in shadow, and goes only where a person sends it
    study_id: int
    stack_id: int | None
    series_number: int | None
    model: str
    created_at: datetime
    updated_at: datetime


@dataclass(frozen=True)
class JobPage:
    jobs: list[JobSummary]  # newest first
    next_offset: int | None


@dataclass(frozen=True)
class EventView:
    at: datetime
    state: str
    reason: str


@dataclass(frozen=True)
class TaskView:
    id: int
    number: int
    position_mm: float
    frames: int
    phases: int | None
    state: str
    reason: str
    tries: int
    worker: str


@dataclass(frozen=True)
class HoldView:
    id: int
    kind: str  # a HoldKind or a DefectKind
    on: str  # "job", "stack" or "study"
    reason: str
    releasable: bool  # `release` would lift it
    other_job_id: int | None
    placed_at: datetime


@dataclass(frozen=True)
class DeliveryView:
    destination: str
    state: str
    reason: str
    tries: int


@dataclass(frozen=True)
class SentSeries:
    """What one destination has of one derived series. It outlives retention."""

    job_id: int
    destination: str
    generation: int
    series_instance_uid: str
    stored: list[str]  # SOP instance UIDs
    unconfirmed: list[str]  # offered with no word that they were stored; they may be there


@dataclass(frozen=True)
class JobDetail:
    """All that is shown of one job."""

    job: JobSummary
    model: str
    pins: Provenance | None  # the weights and settings that it is made with
    holds: list[HoldView]
    stack_problem: str  # its stack's holds in words, also once all of this job has been sent
    actions: list[str]  # the functions of `actions` that apply now
    events: list[EventView]
    slices: list[TaskView]
    deliveries: list[DeliveryView]
    sent: list[SentSeries]


def _has_hold(kind: HoldKind) -> ColumnElement[bool]:
    return exists().where(Hold.job_id == Job.id, Hold.kind == kind, Hold.lifted_at.is_(None))


_JOINED_COLUMNS = {
    name: func.coalesce(getattr(Identifiers, name), "")
    for name in ("patient_id", "patient_name", "accession_number")
} | {
    "withdrawn": _has_hold(HoldKind.WITHDRAWN),
    "shadow": _has_hold(HoldKind.SHADOW) & (Job.slices > 0),
}
_SUMMARY = select(
    *(
        _JOINED_COLUMNS[field.name] if field.name in _JOINED_COLUMNS else getattr(Job, field.name)
        for field in fields(JobSummary)
    )
).outerjoin(Identifiers, Identifiers.job_id == Job.id)


def to_datetime(at: float) -> datetime:
    return datetime.fromtimestamp(round(at, 3), UTC)


def list_jobs(
    node: Node,
    *,
    search: str = "",
    state: str = "",
    model: str = "",
    since: date | None = None,
    until: date | None = None,
    offset: int = 0,
    limit: int = 50,
) -> JobPage:
    """One page of jobs. `search` is a whole accession number, patient ID, study UID or series UID.

    `model` is a name or file as the settings gave it, or the start of the weights' SHA-256. `since`
    and `until` are days of arrival in local time, both included.
    """
    check_filters(state, offset, limit)
    query = _SUMMARY.order_by(Job.created_at.desc(), Job.id.desc())
    if search := search.replace("\0", "").strip():
        query = query.where(_matches(search))
    if state:  # beside a search, the concatenation keeps the planner off the state's wide index
        query = query.where((Job.state + "" if search else Job.state) == state)
    if model := model.replace("\0", "").strip():
        query = query.where(_made_with(model))
    query = query.where(*arrived_between(Job.created_at, since, until))
    with node.database.read() as transaction:
        rows = transaction.connection().execute(query.offset(offset).limit(limit + 1)).all()
    jobs = [_summary(row) for row in rows[:limit]]
    return JobPage(jobs, offset + limit if len(rows) > limit else None)


def check_filters(state: str, offset: int, limit: int) -> None:
    if state and state not in tuple(JobState):
        raise JobError(f"A job's state is one of {', '.join(JobState)}.")
    if not (1 <= limit <= MAX_PAGE and 0 <= offset <= MAX_ID):
        raise JobError(f"A page has 1 to {MAX_PAGE} rows, and starts at an offset of 0 or more.")


def arrived_between(
    at: InstrumentedAttribute[float], since: date | None, until: date | None
) -> Iterator[ColumnElement[bool]]:
    if since:
        yield at >= _midnight(since)
    if until:
        yield at < _midnight(until, days_later=1)


def show_job(node: Node, job_id: int) -> JobDetail:
    with node.database.read() as transaction:
        job = find_job(transaction, job_id)
        events = transaction.scalars(select(Event).filter_by(job_id=job.id).order_by(Event.id))
        liftable = [] if job.purged else releasable_holds(job)
        return JobDetail(
            job=_summary(transaction.execute(_SUMMARY.where(Job.id == job.id)).one()),
            model=job.model,
            pins=provenance_of(job) if job.provenance else None,
            holds=[hold_view(hold, releasable=hold in liftable) for hold in active_holds(job)],
            stack_problem=" ".join(map(hold_message, stack_holds(job))),
            events=[
                EventView(to_datetime(event.at), event.state, event.reason) for event in events
            ],
            actions=allowed_actions(job),
            slices=[
                TaskView(
                    task.id,
                    task.number,
                    task.position_mm,
                    task.frames,
                    task.phases,
                    task.state,
                    task.reason,
                    task.tries,
                    task.worker if task.state != TaskState.QUEUED else "",
                )
                for task in job.tasks
            ],
            deliveries=[delivery_view(job, row) for row in job.deliveries],
            sent=sent_series(transaction, job.id),
        )


def delivery_view(job: Job, row: Delivery) -> DeliveryView:
    waits = row.state == DeliveryState.PENDING and not job.sendable
    reason = "Waiting until the series can be sent." if waits else row.reason
    return DeliveryView(row.destination, row.state, reason, row.tries)


def hold_view(hold: Hold, *, releasable: bool) -> HoldView:
    on = "job" if hold.job_id else "stack" if hold.stack_id else "study"
    placed_at = to_datetime(hold.placed_at)
    return HoldView(
        hold.id, hold.kind, on, hold_message(hold), releasable, hold.other_job_id, placed_at
    )


def sent_series(transaction: Transaction, job_id: int) -> list[SentSeries]:
    found: dict[tuple[str, int, str], SentSeries] = {}
    for receipt in transaction.scalars(select(Receipt).filter_by(job_id=job_id)):
        key = (receipt.destination, receipt.generation, receipt.series_instance_uid)
        series = found.setdefault(key, SentSeries(job_id, *key, [], []))
        uids = series.unconfirmed if receipt.stored_at is None else series.stored
        uids.append(receipt.sop_instance_uid)
    return [found[key] for key in sorted(found)]


def _summary(row: Any) -> JobSummary:
    values: list[Any] = [*row[:-2], to_datetime(row[-2]), to_datetime(row[-1])]
    return JobSummary(*values)


def _matches(text: str) -> ColumnElement[bool]:
    spellings = [text, text.upper(), text.lower()]
    by_patient = select(Identifiers.job_id).where(
        Identifiers.accession_number.in_(spellings) | Identifiers.patient_id.in_(spellings)
    )
    by_uid = select(Job.id).where(
        or_(Job.study_instance_uid == text, Job.series_instance_uid == text)
    )
    return Job.id.in_(by_patient.correlate(None).union(by_uid.correlate(None)))


def _made_with(model: str) -> ColumnElement[bool]:
    names = (model, f"{model}.safetensors")
    ways = [Job.model.in_(names), *(Job.model.endswith(f"/{n}", autoescape=True) for n in names)]
    if re.fullmatch("[0-9a-fA-F]{6,64}", model):
        ways.append(Job.provenance.contains(f'"{model.lower()}'))
    return or_(*ways)


def _midnight(day: date, days_later: int = 0) -> float:
    day = min(max(day, date(1971, 1, 1)), date(9000, 1, 1))  # what a timestamp can hold
    return datetime.combine(day + timedelta(days_later), time()).timestamp()
