"""What the receiver knows of a stack besides its images: releases, breaks and refusals."""

import threading
from collections.abc import Collection

from sqlalchemy import func, select

from cinesr.dicom.cine.stacks import DefectKind
from cinesr.dicom.headers.header import Header
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Installation, InstanceRow, Job, RefusedImage, Study
from cinesr.node.jobs.holds import stack_holds
from cinesr.node.jobs.lifecycle import update_state
from cinesr.node.jobs.studies import lock_job, lock_study

MAX_PENDING_REFUSALS = 20_000  # refusals that wait for the database


class AssociationLog:
    """A buffer of releases, breaks and refusals, which `flush` writes to the database.

    They wait here because the database may be the cause of a refusal.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self._flushing = threading.Lock()
        self._refused: dict[str, Header] = {}  # by SOP Instance UID
        self._released: set[str] = set()  # series keys
        self._broken: set[str] = set()

    def record_refusal(self, header: Header) -> None:
        if len(self._refused) < MAX_PENDING_REFUSALS:
            self._refused[header.sop_instance_uid] = header

    def record_release(self, keys: Collection[str]) -> None:
        """Notes that a sender of these series ended cleanly, even if it brought nothing new."""
        self._released.update(keys)

    def record_abort(self, key: str) -> None:
        """Notes that an association broke while it was sending this series."""
        self._broken.add(key)

    def flush(self) -> None:
        """Writes what has been noted, or raises UnavailableError and keeps it."""
        with self._flushing:
            for key in self._broken.copy():
                self._write_break(key)
                self._broken.remove(key)
            refused, released = self._refused.copy(), self._released.copy()
            self._released -= released
            try:
                for study_uid in {header.study_instance_uid for header in refused.values()}:
                    headers = [h for h in refused.values() if h.study_instance_uid == study_uid]
                    self._write_refusals(study_uid, headers)
                if released:
                    self._write_releases(released)
            except Exception:
                self._released |= released
                raise
            for uid in refused:
                del self._refused[uid]

    def _write_break(self, key: str) -> None:
        """Records a break, unless the series had gone quiet.

        Then it lost nothing: its sender was idle, or repeating it.
        """
        with self._node.database.write() as transaction:
            job_id = transaction.scalar(select(Job.id).filter_by(key=key))
            if job_id and not (job := lock_job(transaction, job_id)).quiet:
                newest = select(func.max(InstanceRow.id)).filter_by(job_id=job_id, copy=0)
                job.broke_off = transaction.scalar(newest) or 0

    def _write_refusals(self, study_uid: str, headers: Collection[Header]) -> None:
        database = self._node.database
        with database.write() as transaction:
            uptime_s = transaction.scalars(select(Installation.uptime_s)).one()
            for header in headers:
                key = {"study_instance_uid": study_uid, "sop_instance_uid": header.sop_instance_uid}
                transaction.merge(RefusedImage(**key, header=header.to_json(), uptime_s=uptime_s))
            kept = select(Study.id).where(Study.study_instance_uid == study_uid, Study.key != "")
            study_ids = transaction.scalars(kept).all()
        for study_id in study_ids:
            with database.write() as transaction:
                for job in lock_study(transaction, study_id).jobs:
                    _judge_again(transaction, job)

    def _write_releases(self, keys: Collection[str]) -> None:
        """Records releases one study at a time, so that the locks cannot deadlock."""
        studies: dict[int, list[int]] = {}
        with self._node.database.read() as transaction:
            query = select(Job.study_id, Job.id).where(Job.key.in_(keys))
            for study_id, job_id in transaction.execute(query):
                studies.setdefault(study_id, []).append(job_id)
            newest = transaction.scalar(select(func.max(InstanceRow.id))) or 0
        for job_ids in studies.values():
            with self._node.database.write() as transaction:
                for job_id in job_ids:
                    job = lock_job(transaction, job_id)
                    job.released = newest
                    if any(hold.kind == DefectKind.BROKE_OFF for hold in stack_holds(job)):
                        _judge_again(transaction, job)


def record_restart_as_break(node: Node) -> None:
    """Records a break for each study's latest series, if it was arriving when the service stopped.

    A release on record outweighs it. Call it before anything arrives.
    """
    arriving = select(Job.study_id).where(~Job.planned, ~Job.quiet).distinct()
    latest = select(InstanceRow.id, InstanceRow.job_id).join(Job).where(InstanceRow.copy == 0)
    latest = latest.order_by(InstanceRow.id.desc()).limit(1)
    with node.database.read() as transaction:
        study_ids = transaction.scalars(arriving).all()
    for study_id in study_ids:
        with node.database.write() as transaction:
            lock_study(transaction, study_id)
            for newest, job_id in transaction.execute(latest.where(Job.study_id == study_id)).all():
                if not (job := transaction.get_one(Job, job_id)).quiet:
                    job.broke_off = newest


def _judge_again(transaction: Transaction, job: Job) -> None:
    if job.stack and job.stack.judged and not job.purged:
        job.stack.judged = False
        update_state(transaction, job)
