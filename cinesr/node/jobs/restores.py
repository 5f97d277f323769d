"""Detects that a job was restored from a backup, which may have forgotten slices that it sent.

A late slice joins a series whose UID is already fixed. Made again after a restore, it may differ
and get other instance UIDs, and the series would have it twice. So each job names an empty file,
its restore marker, which is replaced before a late slice leaves. An older database then names a
file that is gone, and a file that was copied back has another ctime, which no program can set.
"""

from contextlib import suppress
from functools import partial

from cinesr.dicom.derived.uids import hash_slice_digests
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Job
from cinesr.node.jobs.lifecycle import record_event, start_generation
from cinesr.node.spool import Spool


def renew_restore_marker(transaction: Transaction, spool: Spool, job: Job) -> None:
    """Replaces a job's restore marker.

    The old one goes after the commit, so that a crash is not taken for a restore.
    """
    transaction.after_commit.append(partial(spool.remove, [job.restore_marker]))
    job.restore_marker = spool.store(".marker")
    job.restore_marker_ctime_ns = _ctime_ns(spool, job.restore_marker)


def was_restored(spool: Spool, job: Job) -> bool:
    return (
        job.restore_marker is not None
        and _ctime_ns(spool, job.restore_marker) != job.restore_marker_ctime_ns
    )


def admit_to_series(transaction: Transaction, spool: Spool, job: Job) -> bool:
    """Whether a slice that has never left may go. If not, the job has started a new generation."""
    if job.series_digest == hash_slice_digests(task.digest or "" for task in job.tasks):
        return True  # the series' UID follows from this very slice
    if restored := was_restored(spool, job):
        start_generation(job)
        reason = "The node was restored or moved while slices came, so all go as a new series."
        record_event(transaction, job, reason)
    renew_restore_marker(transaction, spool, job)
    return not restored


def _ctime_ns(spool: Spool, name: str) -> int | None:
    with suppress(OSError):
        return spool.path(name).stat().st_ctime_ns
    return None
