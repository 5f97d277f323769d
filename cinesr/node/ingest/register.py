"""Registers a received instance in its job: as new, as a second copy, or as a correction."""

from datetime import date

from sqlalchemy import ColumnElement, bindparam, select, text

from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Hold, Job, Study
from cinesr.node.fetch_requests import is_requested
from cinesr.node.ingest.duplicates import (
    OUTCOMES_WITH_FILE,
    Arrival,
    ReceiveOutcome,
    judge_second_copy,
    read_identifiers,
)
from cinesr.node.ingest.patient_mismatch import (
    SHARES_SERIES_UID,
    hold_on_patient_change,
    hold_on_patient_mismatch,
)
from cinesr.node.jobs.holds import HoldKind, place_hold
from cinesr.node.jobs.lifecycle import update_state
from cinesr.node.jobs.studies import find_job, study_for

# An image of a series that is under way costs these statements, made once.
_HAS_KEY = Job.key == bindparam("key")
_LOCK_STUDY = (
    select(Study.id)
    .where(Study.id == select(Job.study_id).where(_HAS_KEY).scalar_subquery())
    .with_for_update()
)
_FIND_JOB = select(Job.id, Job.quiet, Job.calling_aes, SHARES_SERIES_UID).where(_HAS_KEY)
_ADD_INSTANCE = text(
    "INSERT INTO instances (job_id, sop_instance_uid, copy, file, header) "
    "VALUES (:job_id, :uid, :copy, :file, :header) ON CONFLICT DO NOTHING"
)
_STUDY_SENDERS = select(Job.calling_aes).where(
    Job.study_id == select(Job.study_id).filter_by(id=bindparam("job_id")).scalar_subquery()
)
_FIND_HOLD = select(Hold.id).filter_by(
    job_id=bindparam("job_id"), kind=bindparam("kind"), lifted_at=None
)


def register_instance(transaction: Transaction, arrival: Arrival) -> ReceiveOutcome | None:
    """Adds an instance's row to its job, which is made if need be.

    Returns None, and adds nothing, until `arrival.uncompared` has been compared.
    """
    header, connection = arrival.header, transaction.connection()
    connection.execute(_LOCK_STUDY, {"key": header.series_key})
    found = connection.execute(_FIND_JOB, {"key": header.series_key}).first()
    job_id, quiet, senders, may_share_series_uid = found or (
        _create_job(transaction, arrival).id,
        False,
        [],
        True,
    )
    row = {
        "job_id": job_id,
        "uid": header.sop_instance_uid,
        "copy": 0,
        "file": arrival.file,
        "header": header.to_json(),
    }
    outcome: ReceiveOutcome | None = (
        ReceiveOutcome.STORED if arrival.file else ReceiveOutcome.SKIPPED
    )
    if not connection.execute(_ADD_INSTANCE, row).rowcount:
        outcome, copy = judge_second_copy(transaction, job_id, arrival)
        if copy is not None:
            connection.execute(_ADD_INSTANCE, row | {"copy": copy})
    if outcome is None:
        return None
    transaction.count("images", outcome)
    # A sender that the rules leave out must not spoil another's series.
    is_new_sender = arrival.file is not None and arrival.calling_ae not in senders
    gains_destination = is_new_sender and _add_sender(transaction, job_id, arrival, outcome)
    if outcome in OUTCOMES_WITH_FILE and (hold := _hold_for(transaction, job_id, arrival)):
        _hold_once(transaction, job_id, hold)
    if (
        outcome == ReceiveOutcome.CONFLICT
        or gains_destination
        or (quiet and outcome != ReceiveOutcome.DUPLICATE)
    ):
        _reopen(transaction, find_job(transaction, job_id), outcome)
    if may_share_series_uid and outcome in (ReceiveOutcome.STORED, ReceiveOutcome.SKIPPED):
        hold_on_patient_mismatch(
            transaction, job_id, header.sop_instance_uid, kept=bool(arrival.file)
        )
    if is_new_sender and not senders:
        hold_on_patient_change(transaction, find_job(transaction, job_id), header)
    return outcome


def _add_sender(
    transaction: Transaction, job_id: int, arrival: Arrival, outcome: ReceiveOutcome
) -> bool:
    """Returns whether the sender has a destination that the job's earlier ones lack."""
    job = find_job(transaction, job_id)
    earlier, job.calling_aes = job.calling_aes, [*job.calling_aes, arrival.calling_ae]
    if outcome in OUTCOMES_WITH_FILE:
        job.calling_ae = arrival.calling_ae
    transaction.flush()
    before, after = map(arrival.destinations_for, (earlier, job.calling_aes))
    return bool(earlier) and before != after


def _hold_for(transaction: Transaction, job_id: int, arrival: Arrival) -> HoldKind | None:
    """The hold that an image brings. It is no backlog if another sender routes its stack."""
    if arrival.hold != HoldKind.BACKLOG:
        return arrival.hold
    lists = transaction.connection().scalars(_STUDY_SENDERS, {"job_id": job_id})
    return None if arrival.destinations_for(set().union(*lists)) else arrival.hold


def _hold_once(transaction: Transaction, job_id: int, kind: HoldKind) -> None:
    if not transaction.connection().scalar(_FIND_HOLD, {"job_id": job_id, "kind": kind}):
        place_hold(transaction, find_job(transaction, job_id), kind)
        transaction.flush()


def _reopen(transaction: Transaction, job: Job, outcome: ReceiveOutcome) -> None:
    if outcome == ReceiveOutcome.CONFLICT:
        place_hold(transaction, job, HoldKind.CHANGED_COPY)
    if job.quiet:
        job.opened_at = transaction.now
    job.quiet = job.planned = False
    job.finished_uptime_s = None
    update_state(transaction, job)
    transaction.flush()


def _create_job(transaction: Transaction, arrival: Arrival) -> Job:
    header, now, identifiers = arrival.header, transaction.now, read_identifiers(arrival.content)
    study = study_for(transaction, identifiers, header.study_instance_uid)
    job = Job(
        key=header.series_key,
        study=study,
        identifiers=identifiers,
        series_instance_uid=header.series_instance_uid,
        study_instance_uid=header.study_instance_uid,
        series_number=header.series_number,
        description=header.description,
        calling_ae=arrival.calling_ae,
        study_day=min(header.study_day or date.max, date.today()).toordinal(),
        fetched=is_requested(transaction, header.series_instance_uid),
        created_at=now,
        updated_at=now,
        opened_at=now,
        last_image_at=now,
        tasks=[],
        deliveries=[],
    )
    transaction.add(job)
    transaction.flush()
    _inherit_decisions(transaction, job)
    update_state(transaction, job)
    transaction.flush()
    return job


def _inherit_decisions(transaction: Transaction, job: Job) -> None:
    """Holds a new job if its study was withdrawn, or its series cancelled, before.

    Both decisions outlast retention.
    """
    uid = job.study_instance_uid
    in_study = Job.study_instance_uid == uid if uid else Job.study_id == job.study_id

    def earlier(kind: HoldKind, *conditions: ColumnElement[bool]) -> int | None:
        query = select(Job.id).join(Hold, Hold.job_id == Job.id).order_by(Job.id).limit(1)
        standing = Hold.kind == kind, Hold.lifted_at.is_(None)
        return transaction.scalar(query.where(in_study, *standing, *conditions))

    if other := earlier(HoldKind.WITHDRAWN):
        place_hold(transaction, job, HoldKind.STUDY_WITHDRAWN, other=other)
    same_series = Job.series_instance_uid == job.series_instance_uid
    if other := earlier(HoldKind.CANCELLED, Job.purged.is_(True), same_series):
        place_hold(transaction, job, HoldKind.CANCELLED_BEFORE, other=other)
