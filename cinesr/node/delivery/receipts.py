"""What each destination was offered and has stored. No derived series gets a frame twice."""

from collections.abc import Collection, Sequence

from pydicom.uid import MRImageStorage
from sqlalchemy import Select, insert, select, update

from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Job, Receipt, Task
from cinesr.node.delivery.queue import Attempt, DerivedIds, Superseded, locked_delivery
from cinesr.node.jobs.holds import HoldKind, place_hold
from cinesr.node.jobs.restores import admit_to_series
from cinesr.node.jobs.studies import lock_job

_CLASSIC = Receipt.sop_class_uid == MRImageStorage
_NOT_STORED = Receipt.owed | Receipt.stored_at.is_(None)


def fell_back_to_classic(node: Node, attempt: Attempt) -> bool:
    """Whether the destination was offered a classic image of this generation.

    Classic and enhanced images are two series, so one classic slice makes all classic.
    """
    query = select(Receipt.task_id).where(*attempt.receipts, _CLASSIC).limit(1)
    with node.database.read() as transaction:
        return transaction.scalar(query) is not None


def pending_slices(node: Node, attempt: Attempt) -> list[tuple[int, int]]:
    """The tasks that the destination does not have in full, each with its number of frames."""
    tasks = select(Task.id, Task.frames).filter_by(job_id=attempt.job_id).order_by(Task.number)
    receipts = select(Receipt.task_id, Receipt.owed).where(*attempt.receipts).distinct()
    if fell_back_to_classic(node, attempt):
        receipts = receipts.where(_CLASSIC)
    with node.database.read() as transaction:
        seen = {(task_id, owed) for task_id, owed in transaction.execute(receipts)}
        rows = transaction.execute(tasks).all()
    return [(task, n) for task, n in rows if (task, True) in seen or (task, False) not in seen]


def record_before_sending(
    node: Node, attempt: Attempt, task_id: int, images: Sequence[DerivedIds]
) -> set[str]:
    """Writes a slice's receipts before any of it leaves. Returns the UIDs still to be sent."""
    digests = {image.sop_instance_uid: image.digest for image in images}
    ours = (Receipt.job_id == attempt.job_id) & (Receipt.destination == attempt.destination)
    known = select(Receipt.sop_instance_uid, Receipt.digest, ours, _NOT_STORED)
    with locked_delivery(node, attempt) as (transaction, job, _):
        rows = transaction.execute(known.where(Receipt.sop_instance_uid.in_(digests))).all()
        same_bytes = all(digests[uid] == digest for uid, digest, *_ in rows)
        task = transaction.get_one(Task, task_id)
        if not same_bytes or transaction.scalar(_other_results(job, images).limit(1)):
            place_hold(transaction, job, HoldKind.RESULT_DIFFERS)
        elif task.offered or admit_to_series(transaction, node.spool, job):
            owed = {uid: owed for uid, _, is_ours, owed in rows if is_ours}
            _write_receipts(transaction, attempt, task_id, images, owed)
            task.offered = True
            return {uid for uid in digests if owed.get(uid, True)}
    raise Superseded


def _other_results(job: Job, images: Sequence[DerivedIds]) -> Select[str]:
    """What the same series has of the same frames, from a job that retention has purged."""
    same_source = select(Job.id).filter_by(series_instance_uid=job.series_instance_uid)
    return select(Receipt.sop_instance_uid).where(
        Receipt.job_id.in_(same_source),
        Receipt.series_instance_uid.in_({image.series_instance_uid for image in images}),
        Receipt.draft_uid.in_([image.draft_uid for image in images]),
        Receipt.sop_instance_uid.not_in([image.sop_instance_uid for image in images]),
    )


def _write_receipts(
    transaction: Transaction,
    attempt: Attempt,
    task_id: int,
    images: Sequence[DerivedIds],
    existing: Collection[str],
) -> None:
    common = {"job_id": attempt.job_id, "destination": attempt.destination, "task_id": task_id}
    common |= {"generation": attempt.generation, "owed": True}
    if new := [vars(image) | common for image in images if image.sop_instance_uid not in existing]:
        transaction.connection().execute(insert(Receipt), new)
    # Enhanced and classic images stand in for each other, so only those offered last are owed.
    offered = Receipt.sop_instance_uid.in_([image.sop_instance_uid for image in images])
    of_slice = update(Receipt).where(*attempt.receipts, Receipt.task_id == task_id)
    transaction.connection().execute(of_slice.values(owed=offered & _NOT_STORED))


def record_stored(node: Node, attempt: Attempt, uids: Collection[str]) -> None:
    """Records that these instances were stored, whatever has become of the job since."""
    with node.database.write() as transaction:
        lock_job(transaction, attempt.job_id)
        stored = update(Receipt).where(*attempt.receipts, Receipt.sop_instance_uid.in_(uids))
        transaction.connection().execute(stored.values(owed=False, stored_at=transaction.now))
        transaction.count("images_sent", attempt.destination, len(uids))
