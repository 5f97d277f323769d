"""Finds images, series and stacks that have come under two patients or studies."""

from sqlalchemy import Select, exists, func, select
from sqlalchemy.orm import aliased

from cinesr.dicom.cine.stacks import are_of_one_stack, repeats_a_position
from cinesr.dicom.headers.header import Header
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Hold, InstanceRow, Job
from cinesr.node.jobs.holds import HoldKind, has_hold, place_hold
from cinesr.node.jobs.lifecycle import update_state
from cinesr.node.jobs.studies import lock_job

_other_job, _own_instance = aliased(Job), aliased(InstanceRow)
_HAS_SAME_SERIES_UID = (
    _other_job.series_instance_uid == Job.series_instance_uid,
    _other_job.id != Job.id,
    ~_other_job.purged,
)
SHARES_SERIES_UID = exists().where(*_HAS_SAME_SERIES_UID)
"""Whether another job has this one's series UID. Only then can the two share an image."""


def hold_on_patient_mismatch(
    transaction: Transaction, job_id: int, uid: str, *, kept: bool
) -> None:
    """Holds two patients' jobs that share an image.

    For each image new to a job. The first that two jobs share holds them, and only the first, so
    that a person's decision stands while the rest arrive. So does a job's first image, if it
    carries on the other's series.
    """
    in_other = (
        InstanceRow.job_id == _other_job.id,
        InstanceRow.sop_instance_uid == uid,
        InstanceRow.copy == 0,
    )
    others = select(_other_job.id).where(Job.id == job_id, *_HAS_SAME_SERIES_UID, *in_other)
    sharing = transaction.scalars(others).all()
    newly = [other_id for other_id in sharing if _shared_images(transaction, job_id, other_id) <= 1]
    continued = _jobs_continued_by(transaction, job_id) if kept else []
    kinds = dict.fromkeys(continued, HoldKind.PATIENT_CHANGED)
    for other_id, kind in (kinds | dict.fromkeys(newly, HoldKind.OTHER_PATIENT)).items():
        _hold(transaction, job_id, kind, other_id)
        if kept:  # a delivered job too: it may be the wrong one, and must not be sent again
            _hold(transaction, other_id, kind, job_id)
    transaction.flush()


def hold_on_patient_change(transaction: Transaction, job: Job, first_image: Header) -> None:
    """Holds a new series, and the stack that it carries on, if that is another patient's.

    Two patients that merely share a study UID each have all of a stack's positions. A person's
    decision on the stack stands while the rest of it arrives.
    """
    in_study = select(Job.id).where(
        Job.study_instance_uid == (job.study_instance_uid or None),
        Job.series_instance_uid != job.series_instance_uid,
    )
    theirs = _in_stack(transaction, in_study.where(Job.study_id != job.study_id), first_image)
    if not theirs or any(
        repeats_a_position(first_image, _headers(transaction, other_id)) for other_id in theirs
    ):
        return
    ours = _in_stack(transaction, in_study.where(Job.study_id == job.study_id), first_image)
    decided = select(Hold.id).where(
        Hold.job_id.in_(ours),
        Hold.kind.in_((HoldKind.OTHER_PATIENT, HoldKind.PATIENT_CHANGED)),
        Hold.lifted_at.is_not(None),
    )
    if transaction.scalar(decided.limit(1)):
        return
    _hold(transaction, job.id, HoldKind.PATIENT_CHANGED, theirs[-1])
    for other_id in theirs:
        if not has_hold(lock_job(transaction, other_id), HoldKind.PATIENT_CHANGED):
            _hold(transaction, other_id, HoldKind.PATIENT_CHANGED, job.id)
    transaction.flush()


def _in_stack(transaction: Transaction, job_ids: Select[int], image: Header) -> list[int]:
    """Those of the jobs whose first kept image is of one stack with `image`."""
    kept = select(InstanceRow.header).where(InstanceRow.job_id == Job.id, InstanceRow.file != "")
    first = kept.order_by(InstanceRow.id).limit(1).scalar_subquery()
    rows = transaction.execute(job_ids.add_columns(first).order_by(Job.id))
    return [n for n, text in rows if text and are_of_one_stack(image, Header.from_json(text))]


def _jobs_continued_by(transaction: Transaction, job_id: int) -> list[int]:
    """The other jobs of this series and study that lack the number of this job's only image.

    Then the patient changed half-way. Two patients that merely share UIDs each count from 1.
    """
    same_study = (
        _other_job.study_instance_uid == Job.study_instance_uid,
        Job.study_instance_uid != "",
    )
    others = select(_other_job.id).where(Job.id == job_id, *_HAS_SAME_SERIES_UID, *same_study)
    images = select(func.count()).select_from(InstanceRow).filter_by(job_id=job_id)
    if not (other_ids := transaction.scalars(others).all()) or transaction.scalar(images) != 1:
        return []
    ours = _instance_numbers(transaction, job_id)
    return [
        other_id
        for other_id in other_ids
        if ours.isdisjoint(_instance_numbers(transaction, other_id))
    ]


def _headers(transaction: Transaction, job_id: int) -> list[Header]:
    texts = transaction.scalars(select(InstanceRow.header).filter_by(job_id=job_id, copy=0))
    return list(map(Header.from_json, texts))


def _instance_numbers(transaction: Transaction, job_id: int) -> set[int]:
    return {frame.number for header in _headers(transaction, job_id) for frame in header.frames}


def _shared_images(transaction: Transaction, job_id: int, other_id: int) -> int:
    shared = select(func.count()).select_from(InstanceRow).filter_by(job_id=other_id, copy=0)
    shared = shared.join(
        _own_instance, _own_instance.sop_instance_uid == InstanceRow.sop_instance_uid
    )
    return transaction.scalars(
        shared.where(_own_instance.job_id == job_id, _own_instance.copy == 0)
    ).one()


def _hold(transaction: Transaction, job_id: int, kind: HoldKind, other_id: int) -> None:
    place_hold(transaction, job := lock_job(transaction, job_id), kind, other=other_id)
    update_state(transaction, job)
