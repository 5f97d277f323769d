"""Finds images that have come under two patients or studies, and so are in two jobs."""

from sqlalchemy import exists, func, select
from sqlalchemy.orm import aliased

from cinesr.dicom.headers.header import Header
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import InstanceRow, Job
from cinesr.node.jobs.holds import HoldKind, place
from cinesr.node.jobs.lifecycle import update_state
from cinesr.node.jobs.studies import lock_job

_twin, _ours = aliased(Job), aliased(InstanceRow)
_IS_TWIN = (_twin.series_instance_uid == Job.series_instance_uid, _twin.id != Job.id, ~_twin.purged)
HAS_TWIN = exists().where(*_IS_TWIN)
"""Whether another job has this one's series UID. Only then can the two share an image."""


def hold_if_mixed_up(transaction: Transaction, job_id: int, uid: str, *, kept: bool) -> None:
    """Holds two patients' jobs that share an image.

    For each image new to a job. The first that two jobs share holds them, and only the first, so
    that a person's decision stands while the rest arrive. So does a job's first image, if it
    carries on the other's series.
    """
    in_twin = (
        InstanceRow.job_id == _twin.id,
        InstanceRow.sop_instance_uid == uid,
        InstanceRow.copy == 0,
    )
    twins = select(_twin.id).where(Job.id == job_id, *_IS_TWIN, *in_twin)
    sharing = transaction.scalars(twins).all()
    newly = [twin_id for twin_id in sharing if _shared_images(transaction, job_id, twin_id) <= 1]
    for twin_id in newly + (_carried_on(transaction, job_id) if kept else []):
        _hold(transaction, lock_job(transaction, job_id), twin_id)
        if kept:  # a delivered twin too: it may be the wrong one, and must not be sent again
            _hold(transaction, lock_job(transaction, twin_id), job_id)
    transaction.flush()


def _carried_on(transaction: Transaction, job_id: int) -> list[int]:
    """The twins in the same study that have no image numbered as this job's first and only one.

    Then the patient changed half-way. Two patients that merely share UIDs each count from 1.
    """
    same_study = _twin.study_instance_uid == Job.study_instance_uid, Job.study_instance_uid != ""
    twins = select(_twin.id).where(Job.id == job_id, *_IS_TWIN, *same_study)
    images = select(func.count()).select_from(InstanceRow).filter_by(job_id=job_id)
    if not (twin_ids := transaction.scalars(twins).all()) or transaction.scalar(images) != 1:
        return []
    ours = _numbers(transaction, job_id)
    return [twin_id for twin_id in twin_ids if ours.isdisjoint(_numbers(transaction, twin_id))]


def _numbers(transaction: Transaction, job_id: int) -> set[int]:
    texts = transaction.scalars(select(InstanceRow.header).filter_by(job_id=job_id, copy=0))
    return {frame.number for text in texts for frame in Header.from_json(text).frames}


def _shared_images(transaction: Transaction, job_id: int, twin_id: int) -> int:
    shared = select(func.count()).select_from(InstanceRow).filter_by(job_id=twin_id, copy=0)
    shared = shared.join(_ours, _ours.sop_instance_uid == InstanceRow.sop_instance_uid)
    return transaction.scalars(shared.where(_ours.job_id == job_id, _ours.copy == 0)).one()


def _hold(transaction: Transaction, job: Job, twin_id: int) -> None:
    place(transaction, job, HoldKind.OTHER_PATIENT, other=twin_id)
    update_state(transaction, job)
