"""How far a stack has got at each of its destinations."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from sqlalchemy import func, select

from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Job, Receipt
from cinesr.node.jobs.holds import HoldKind, has_hold
from cinesr.node.jobs.states import UNDER_WAY, DeliveryState


class Progress(StrEnum):
    """Of several series at one destination, the first of these that applies to any."""

    FAILED = "failed"
    SENDING = "sending"
    WAITING = "waiting"  # the destination is not what it waits for
    STOPPED = "stopped"  # by a withdrawal
    CANCELLED = "cancelled"
    WITHHELD = "withheld"  # in shadow
    DELIVERED = "delivered"


@dataclass(frozen=True)
class Place:
    destination: str
    progress: Progress
    fault: str | None
    slices: int  # of the present generation, stored whole
    unconfirmed: int  # images of it
    earlier: bool  # it may have images of an earlier generation


@dataclass
class Tally:
    """Of one job's receipts from one destination."""

    whole_task_ids: set[int] = field(default_factory=set)
    unconfirmed: int = 0
    earlier: bool = False


Tallies = defaultdict[tuple[int, str], Tally]


def tally_receipts(transaction: Transaction, jobs: Iterable[Job]) -> Tallies:
    """Most jobs were delivered once and whole, and their receipts need not be read."""
    generations = {
        job.id: job.generation
        for job in jobs
        if job.generation or any(row.state != DeliveryState.DELIVERED for row in job.deliveries)
    }
    keys = Receipt.job_id, Receipt.destination, Receipt.generation, Receipt.task_id
    query = select(*keys, func.count() - func.count(Receipt.stored_at))
    query = query.where(Receipt.job_id.in_(generations)).group_by(*keys, Receipt.sop_class_uid)
    tallies: Tallies = defaultdict(Tally)
    for job_id, destination, generation, task_id, unconfirmed in transaction.execute(query):
        tally = tallies[job_id, destination]
        if generation != generations[job_id]:
            tally.earlier = True
        elif unconfirmed:
            tally.unconfirmed += unconfirmed
        else:
            tally.whole_task_ids.add(task_id)
    return tallies


def places_of(jobs: Sequence[Job], tallies: Tallies) -> list[Place]:
    by_destination = defaultdict(list)
    for job in jobs:
        for delivery in job.deliveries:
            by_destination[delivery.destination].append((job, delivery))
    return [_place(name, by_destination[name], tallies) for name in sorted(by_destination)]


def _place(name: str, deliveries: Sequence[tuple[Job, Delivery]], tallies: Tallies) -> Place:
    found = {_progress(job, row) for job, row in deliveries}
    troubled = (Progress.FAILED, Progress.SENDING)
    faults = (
        row.reason for job, row in deliveries if row.tries and _progress(job, row) in troubled
    )
    failures = (row.reason for _, row in deliveries if row.state == DeliveryState.FAILED)
    return Place(
        name,
        next(progress for progress in Progress if progress in found),
        next(failures, None) or next(faults, None),
        sum(
            job.slices
            if row.state == DeliveryState.DELIVERED
            else len(tallies[job.id, name].whole_task_ids)
            for job, row in deliveries
        ),
        sum(tallies[job.id, name].unconfirmed for job, _ in deliveries),
        any(tallies[job.id, name].earlier for job, _ in deliveries),
    )


def _progress(job: Job, delivery: Delivery) -> Progress:
    if delivery.state in UNDER_WAY:
        return Progress.SENDING if job.sendable else Progress.WAITING
    if delivery.state == DeliveryState.STOPPED and not has_hold(job, HoldKind.WITHDRAWN):
        return Progress.CANCELLED
    return Progress(delivery.state)
