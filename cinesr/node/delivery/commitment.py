"""Storage commitment (PS3.4 annex J): what was asked, and what the answer means for a job."""

import uuid
from collections.abc import Collection

from sqlalchemy import select

from cinesr.node import Node
from cinesr.node.db.tables import Delivery, Receipt
from cinesr.node.delivery.queue import Attempt, locked_delivery
from cinesr.node.jobs.lifecycle import record_event, reopen_delivery, update_state
from cinesr.node.jobs.states import DeliveryState
from cinesr.node.jobs.studies import lock_job

MAX_FAILED_COMMITMENTS = 3


def begin_request(node: Node, attempt: Attempt, timeout_s: float) -> tuple[str, dict[str, str]]:
    """Records a request. Returns its Transaction UID, and each instance's SOP class.

    The UIDs of repeated requests share a root, so a slow answer to an earlier one still counts.
    """
    with locked_delivery(node, attempt) as (transaction, _, delivery):
        delivery.commitment_uid = delivery.commitment_uid or f"2.25.{uuid.uuid4().int}"
        delivery.tries += 1
        delivery.deferred_at, delivery.due_at = transaction.now, transaction.now + timeout_s
        stored = select(Receipt).where(*attempt.receipts, Receipt.stored_at.is_not(None))
        classes = {row.sop_instance_uid: row.sop_class_uid for row in transaction.scalars(stored)}
        return f"{delivery.commitment_uid}.{delivery.tries}", classes


def apply_report(node: Node, transaction_uid: str, committed: Collection[str]) -> None:
    """Applies a commitment report. Whatever it does not name as committed is sent again."""
    root = transaction_uid.rpartition(".")[0]
    with node.database.write() as transaction:
        job_id = transaction.scalar(select(Delivery.job_id).filter_by(commitment_uid=root))
        if job_id is None:
            return
        job = lock_job(transaction, job_id)
        for delivery in job.deliveries:
            if (delivery.commitment_uid, delivery.state) != (root, DeliveryState.COMMITTING):
                continue
            query = select(Receipt).filter_by(
                job_id=job.id, destination=delivery.destination, generation=job.generation
            )
            stored = transaction.scalars(query.where(Receipt.stored_at.is_not(None)))
            missing = [receipt for receipt in stored if receipt.sop_instance_uid not in committed]
            for receipt in missing:
                receipt.owed = True
            refusals = delivery.commitment_refusals + 1
            reason = f"It did not commit to keeping {len(missing)} of the images."
            if not missing:
                delivery.state, delivery.reason = DeliveryState.DELIVERED, "Stored and committed."
            elif refusals >= MAX_FAILED_COMMITMENTS:
                delivery.state, delivery.reason = DeliveryState.FAILED, reason
            else:
                reopen_delivery(delivery)
                delivery.commitment_refusals = refusals
                record_event(
                    transaction, job, f"{delivery.destination}: {reason} They are sent again."
                )
        update_state(transaction, job)
