"""How far a stack has got at each of its destinations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from sqlalchemy import func, select

from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Job, Receipt
from cinesr.node.jobs.holds import HoldKind, has_hold
from cinesr.node.jobs.states import IN_PROGRESS, DeliveryState


class DeliveryProgress(StrEnum):
    """How far sending to a destination has got.

    Of several series, the first that any has counts.
    """

    FAILED = "failed"
    SENDING = "sending"
    WAITING = "waiting"  # the destination is not what it waits for
    STOPPED = "stopped"  # by a withdrawal
    CANCELLED = "cancelled"
    WITHHELD = "withheld"  # in shadow
    DELIVERED = "delivered"


@dataclass(frozen=True)
class DestinationStatus:
    """What one destination has of a stack, and how sending there stands."""

    destination: str
    progress: DeliveryProgress
    fault: str | None
    slices: int  # of the present generation, stored whole
    unconfirmed: int  # images of it
    earlier: bool  # it may have images of an earlier generation


@dataclass
class ReceiptCounts:
    """A summary of one job's receipts from one destination."""

    whole_task_ids: set[int] = field(default_factory=set)
    unconfirmed: int = 0
    earlier: bool = False


ReceiptCountsByDelivery = defaultdict[tuple[int, str], ReceiptCounts]


def count_receipts(transaction: Transaction, jobs: Iterable[Job]) -> ReceiptCountsByDelivery:
    """Sums up the jobs' receipts, except of those delivered once and whole, which are most."""
    generations = {
        job.id: job.generation
        for job in jobs
        if job.generation or any(row.state != DeliveryState.DELIVERED for row in job.deliveries)
    }
    keys = Receipt.job_id, Receipt.destination, Receipt.generation, Receipt.task_id
    query = select(*keys, func.count() - func.count(Receipt.stored_at))
    query = query.where(Receipt.job_id.in_(generations)).group_by(*keys, Receipt.sop_class_uid)
    receipts: ReceiptCountsByDelivery = defaultdict(ReceiptCounts)
    for job_id, destination, generation, task_id, unconfirmed in transaction.execute(query):
        counts = receipts[job_id, destination]
        if generation != generations[job_id]:
            counts.earlier = True
        elif unconfirmed:
            counts.unconfirmed += unconfirmed
        else:
            counts.whole_task_ids.add(task_id)
    return receipts


def destination_statuses(
    jobs: Sequence[Job], receipts: ReceiptCountsByDelivery
) -> list[DestinationStatus]:
    by_destination = defaultdict(list)
    for job in jobs:
        for delivery in job.deliveries:
            by_destination[delivery.destination].append((job, delivery))
    return [_status(name, by_destination[name], receipts) for name in sorted(by_destination)]


def _status(
    name: str, deliveries: Sequence[tuple[Job, Delivery]], receipts: ReceiptCountsByDelivery
) -> DestinationStatus:
    found = {_progress(job, row) for job, row in deliveries}
    troubled = (DeliveryProgress.FAILED, DeliveryProgress.SENDING)
    faults = (
        row.reason for job, row in deliveries if row.tries and _progress(job, row) in troubled
    )
    failures = (row.reason for _, row in deliveries if row.state == DeliveryState.FAILED)
    return DestinationStatus(
        name,
        next(progress for progress in DeliveryProgress if progress in found),
        next(failures, None) or next(faults, None),
        sum(
            job.slices
            if row.state == DeliveryState.DELIVERED
            else len(receipts[job.id, name].whole_task_ids)
            for job, row in deliveries
        ),
        sum(receipts[job.id, name].unconfirmed for job, _ in deliveries),
        any(receipts[job.id, name].earlier for job, _ in deliveries),
    )


def _progress(job: Job, delivery: Delivery) -> DeliveryProgress:
    if delivery.state in IN_PROGRESS:
        return DeliveryProgress.SENDING if job.sendable else DeliveryProgress.WAITING
    if delivery.state == DeliveryState.STOPPED and not has_hold(job, HoldKind.WITHDRAWN):
        return DeliveryProgress.CANCELLED
    return DeliveryProgress(delivery.state)
