"""Finds images that have come under two patients or studies, and so are in two jobs."""

from sqlalchemy import exists, func, select
from sqlalchemy.orm import aliased

from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Instance, Job
from cinesr.node.jobs.lifecycle import lock_job, settle
from cinesr.node.jobs.states import FINISHED

CHOICE = "Release this job if it names the right patient, or else cancel it."

_twin, _ours = aliased(Job), aliased(Instance)
_IS_TWIN = (_twin.series_instance_uid == Job.series_instance_uid, _twin.id != Job.id, ~_twin.purged)
HAS_TWIN = exists().where(*_IS_TWIN)
"""Whether another job has this one's series UID. Only then can the two share an image."""


def hold_if_mixed_up(transaction: Transaction, job_id: int, uid: str, *, kept: bool) -> None:
    """For each image new to a job. The first that two jobs share holds them, and only the first,
    so that a person's decision stands while the rest arrive."""
    in_twin = (Instance.job_id == _twin.id, Instance.sop_instance_uid == uid, Instance.copy == 0)
    twins = select(_twin.id).where(Job.id == job_id, *_IS_TWIN, *in_twin)
    for twin_id in transaction.scalars(twins).all():
        if _shared_images(transaction, job_id, twin_id) > 1:
            continue
        _hold(transaction, lock_job(transaction, job_id), "before", twin_id)
        twin = lock_job(transaction, twin_id)
        if kept and (twin.state not in FINISHED or twin.skip or twin.stop):
            _hold(transaction, twin, "again", job_id)
    transaction.flush()


def _shared_images(transaction: Transaction, job_id: int, twin_id: int) -> int:
    shared = select(func.count()).select_from(Instance).filter_by(job_id=twin_id, copy=0)
    shared = shared.join(_ours, _ours.sop_instance_uid == Instance.sop_instance_uid)
    return transaction.scalars(shared.where(_ours.job_id == job_id, _ours.copy == 0)).one()


def _hold(transaction: Transaction, job: Job, when: str, twin_id: int) -> None:
    job.hold = f"Its images came {when} under another patient or study, as job {twin_id}. {CHOICE}"
    settle(transaction, job)
