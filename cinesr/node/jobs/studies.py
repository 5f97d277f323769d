"""Finds and locks studies and jobs. A study's lock covers its stacks, jobs and holds."""

from sqlalchemy import select

from cinesr.dicom.headers.header import short_hash
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Identifiers, Job, Study
from cinesr.node.errors import UnknownJobError

MAX_ID = 2**62


def lock_study(transaction: Transaction, study_id: int) -> Study:
    """Locks a study's row. Call it before anything of the study is read."""
    return transaction.get_one(Study, study_id, with_for_update=True)


def study_for(transaction: Transaction, patient: Identifiers, study_instance_uid: str) -> Study:
    """The patient's study, locked, and new if need be. A patient without an ID goes by name."""
    key = short_hash(patient.patient_id or [patient.patient_name], study_instance_uid)
    study = transaction.scalar(select(Study).filter_by(key=key).with_for_update())
    if study is None:
        study = Study(key=key, study_instance_uid=study_instance_uid, created_at=transaction.now)
        transaction.add(study)
    return study


def rows_of_study(transaction: Transaction, named: Study) -> list[Study]:
    """`named`, and each other row with its UID that may be the same patient's."""
    same_uid = select(Study).filter_by(study_instance_uid=named.study_instance_uid)
    # A study past retention has no patient. A corrected copy of it has another one.
    return [
        study
        for study in transaction.scalars(same_uid.order_by(Study.id))
        if study is named or (study.study_instance_uid and not (study.key and named.key))
    ]


def find_job(transaction: Transaction, job_id: int) -> Job:
    job = transaction.get(Job, job_id) if 0 < job_id < MAX_ID else None
    if job is None:
        raise UnknownJobError(f"There is no job {job_id}.")
    return job


def lock_job(transaction: Transaction, job_id: int) -> Job:
    """The job, with its study locked."""
    if 0 < job_id < MAX_ID:
        its_study = select(Job.study_id).filter_by(id=job_id).scalar_subquery()
        transaction.execute(select(Study.id).filter_by(id=its_study).with_for_update())
    return find_job(transaction, job_id)
