"""Enters a received instance in its job: as new, as a second copy, or as a correction."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from sqlalchemy import bindparam, delete, select, text

from cinesr.dicom.header import Header
from cinesr.dicom.instance import open_instance
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Instance, Job
from cinesr.node.ingest.patient_mismatch import CHOICE, HAS_TWIN, hold_if_mixed_up
from cinesr.node.jobs.lifecycle import hold_for_new_series, lock_job, resume, settle

ENTERED_BEFORE = "entered before"  # by a commit that a fault kept us from learning of
KEPT = ("stored", "conflict", ENTERED_BEFORE)  # the outcomes in which a row names the file

# An image of a series that is under way costs these two statements, made once.
_FIND_JOB = (
    select(Job.id, Job.quiet, Job.calling_ae, HAS_TWIN)
    .where(Job.key == bindparam("key"))
    .with_for_update(of=Job)
)
_ADD_INSTANCE = text(
    "INSERT INTO instances (job_id, sop_instance_uid, copy, file, header) "
    "VALUES (:job_id, :uid, :copy, :file, :header) ON CONFLICT DO NOTHING"
)


@dataclass(eq=False)
class Arrival:
    header: Header
    content: bytes | Path
    calling_ae: str
    file: str | None  # None if it is skipped
    compared: dict[str, bool] = field(default_factory=dict)  # is an earlier copy's file the same?
    uncompared: tuple[str, ...] = ()


def enter(transaction: Transaction, arrival: Arrival) -> str:
    """Returns the outcome, or nothing until `arrival.uncompared` has been compared."""
    header, connection = arrival.header, transaction.connection()
    found = connection.execute(_FIND_JOB, {"key": header.series_key}).first()
    job_id, quiet, sender, may_have_twin = found or (
        _create_job(transaction, arrival).id,
        False,
        arrival.calling_ae,
        True,
    )
    row = {
        "job_id": job_id,
        "uid": header.sop_instance_uid,
        "copy": 0,
        "file": arrival.file,
        "header": header.to_json(),
    }
    outcome = "stored" if arrival.file else "skipped"
    if not connection.execute(_ADD_INSTANCE, row).rowcount:
        outcome, copy = _judge_second_copy(transaction, job_id, arrival)
        if copy is not None:
            connection.execute(_ADD_INSTANCE, row | {"copy": copy})
    if outcome == ENTERED_BEFORE:
        return outcome
    if outcome:
        transaction.count("images", outcome)
    new_sender = outcome == "stored" and sender != arrival.calling_ae
    if outcome == "conflict" or new_sender or (outcome and quiet):
        _reopen(transaction, lock_job(transaction, job_id), arrival, outcome)
    if may_have_twin and outcome in ("stored", "skipped"):
        hold_if_mixed_up(transaction, job_id, header.sop_instance_uid, kept=bool(arrival.file))
    return outcome


def _judge_second_copy(
    transaction: Transaction, job_id: int, arrival: Arrival
) -> tuple[str, int | None]:
    """The outcome, and the copy's number if it is to be entered."""
    same_uid = (
        Instance.job_id == job_id,
        Instance.sop_instance_uid == arrival.header.sop_instance_uid,
    )
    query = select(Instance.copy, Instance.file).where(*same_uid, Instance.copy >= 0)
    copies = transaction.execute(query.order_by(Instance.copy)).all()
    files = [file for _, file in copies if file]
    if not files:  # it was skipped, so it is judged afresh
        transaction.execute(delete(Instance).where(*same_uid, Instance.copy >= 0))
        return "stored" if arrival.file else "skipped", 0
    if not arrival.file:
        return "duplicate", None
    if arrival.file in files:
        return ENTERED_BEFORE, None
    arrival.uncompared = tuple(file for file in files if file not in arrival.compared)
    if arrival.uncompared:
        return "", None
    if any(arrival.compared[file] for file in files):
        return "duplicate", None
    return "conflict", copies[-1].copy + 1


def _reopen(transaction: Transaction, job: Job, arrival: Arrival, outcome: str) -> None:
    cancelled = job.stop and not job.withdrawn and arrival.file
    if outcome == "duplicate" and not cancelled:
        return
    if outcome == "conflict":
        cause = "An image came again with other content, such as corrected patient data."
        hold_for_new_series(job, cause)
    if outcome == "conflict" or cancelled:
        resume(job)
    if job.quiet:
        job.opened_at = transaction.now
    job.quiet = job.planned = False
    job.finished_uptime_s = None
    if arrival.file:  # a sender that the rules leave out must not spoil another's series
        job.calling_ae = arrival.calling_ae
    settle(transaction, job)
    transaction.flush()


def _create_job(transaction: Transaction, arrival: Arrival) -> Job:
    header, now = arrival.header, transaction.now
    job = Job(
        key=header.series_key,
        series_instance_uid=header.series_instance_uid,
        study_instance_uid=header.study_instance_uid,
        description=header.description,
        calling_ae=arrival.calling_ae,
        study_day=min(header.study_day or date.max, date.today()).toordinal(),
        created_at=now,
        updated_at=now,
        opened_at=now,
        last_image_at=now,
        tasks=[],
        deliveries=[],
        **identifiers(arrival.content),
    )
    withdrawn = select(Job.id).where(
        Job.study_instance_uid == job.study_instance_uid, Job.withdrawn
    )
    withdrawn_id = transaction.scalar(withdrawn.limit(1)) if job.study_instance_uid else None
    transaction.add(job)
    transaction.flush()
    if withdrawn_id:
        job.hold = f"Its study was withdrawn with job {withdrawn_id}. {CHOICE}"
    settle(transaction, job)
    transaction.flush()
    return job


def identifiers(content: bytes | Path) -> dict[str, str]:
    """What people search for and see, as columns of a job."""
    tags = open_instance(content).tags
    keywords = {
        "patient_id": "PatientID",
        "patient_name": "PatientName",
        "accession_number": "AccessionNumber",
    }
    return {
        column: "".join(filter(str.isprintable, tags.words(keyword, tags.encodings())[:200]))
        for column, keyword in keywords.items()
    }
