"""Finished jobs lose their pixels and identifiers. Unfinished ones are never touched.

Retention runs on the service's summed running time, which no step of any clock can advance.
"""

import os
import time
from functools import partial

from sqlalchemy import delete, exists, select, update
from sqlalchemy.orm import aliased

from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import (
    Installation,
    InstanceRow,
    Job,
    RefusedImage,
    Study,
    Task,
    WorkerRow,
)
from cinesr.node.jobs.lifecycle import drop_tasks, record_event
from cinesr.node.jobs.restores import was_restored
from cinesr.node.jobs.stacks import stack_jobs
from cinesr.node.jobs.states import FINISHED
from cinesr.node.jobs.studies import lock_job

DAY_S = 86400
_FINISHED_UNPURGED = (~Job.purged, Job.state.in_(FINISHED))


def add_uptime(node: Node, elapsed_s: float) -> float:
    """Advances the clock by which retention counts.

    Also starts the count for jobs that have finished since the last call.
    """
    with node.database.write() as transaction:
        installation = transaction.scalars(select(Installation)).one()
        installation.uptime_s += elapsed_s
        unstamped = select(Job.id).where(*_FINISHED_UNPURGED, Job.finished_uptime_s.is_(None))
        stamp = update(Job).where(Job.id.in_(unstamped.with_for_update(skip_locked=True)))
        transaction.connection().execute(stamp.values(finished_uptime_s=installation.uptime_s))
        transaction.execute(delete(WorkerRow).where(WorkerRow.seen_at < transaction.now - DAY_S))
        transaction.execute(
            delete(RefusedImage).where(
                RefusedImage.uptime_s
                <= installation.uptime_s - node.settings.retention_days * DAY_S,
                ~exists().where(
                    Study.study_instance_uid == RefusedImage.study_instance_uid,
                    Study.key.is_not(None),
                ),
            )
        )
        return installation.uptime_s


def purge(node: Node, uptime_s: float, limit: int = 50) -> int:
    """Purges up to `limit` jobs and the rest of their stacks, and returns how many were due.

    A stack goes all at once, since its verdict rests on every series of it.
    """
    until_s = uptime_s - node.settings.retention_days * DAY_S
    sibling = aliased(Job)
    not_due = sibling.state.not_in(FINISHED) | sibling.finished_uptime_s.is_(None)
    not_due |= (sibling.finished_uptime_s > until_s) | ~sibling.planned
    due = select(Job.id).where(
        *_FINISHED_UNPURGED,
        Job.planned,
        Job.finished_uptime_s <= until_s,
        ~exists().where(sibling.stack_id == Job.stack_id, ~sibling.purged, not_due),
    )
    with node.database.read() as transaction:
        job_ids = transaction.scalars(due.limit(limit)).all()
    for job_id in job_ids:
        with node.database.write() as transaction:
            job = lock_job(transaction, job_id)
            # A late slice takes the same lock: it has either reopened the job, or starts a new one.
            if transaction.scalar(due.where(Job.id == job_id)):
                for member in stack_jobs(job):
                    _purge(node, transaction, member)
                if all(other.purged for other in job.study.jobs):
                    job.study.key = None
    return len(job_ids)


def _purge(node: Node, transaction: Transaction, job: Job) -> None:
    gone = delete(InstanceRow).filter_by(job_id=job.id).returning(InstanceRow.file)
    files = transaction.connection().scalars(gone).all()
    transaction.after_commit.append(partial(node.spool.remove, [*files, job.restore_marker]))
    if was_restored(node.spool, job):  # its receipts may lack slices, so nothing joins its series
        job.series_digest = None
    job.restore_marker = None
    drop_tasks(transaction, node.spool, job, job.tasks)
    job.identifiers, job.description = None, ""
    job.key, job.study_day, job.purged, job.sendable = None, 0, True, False
    record_event(transaction, job, "Retention removed its pixels and patient identifiers.")


def remove_orphan_files(node: Node, earlier_orphans: set[str]) -> set[str]:
    """Removes files that a crash left with no row, and returns the next call's `earlier_orphans`.

    A file goes only if it was a suspect already, as one that is being written has no row either,
    and only when it is older than retention, as the database may be an older backup.
    """
    orphans = set(os.listdir(node.spool.folder))  # noqa: PTH208 (a Path for each costs far more)
    with node.database.read() as transaction:
        for column in (InstanceRow.file, Task.result, Job.restore_marker):
            query = select(column).execution_options(yield_per=1000)
            orphans.difference_update(transaction.connection().scalars(query))
    oldest = time.time() - node.settings.retention_days * DAY_S
    expired = {n for n in orphans & earlier_orphans if node.spool.path(n).lstat().st_mtime < oldest}
    node.spool.remove(expired)
    return orphans - expired
