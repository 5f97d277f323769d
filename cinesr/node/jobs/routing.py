"""Which destinations get a job's result, and the two holds that keep it from going by itself.

A shadow result gets no delivery until a person sends it. A backlog gets its deliveries, which wait
for a release. Both spread to the rest of a stack and are lifted for all of it, or a stack that
straddles a change of settings would go out in part.
"""

from collections.abc import Collection, Iterable

from sqlalchemy import select

from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Delivery, Hold, Job
from cinesr.node.jobs import holds
from cinesr.node.jobs.holds import HoldKind, has_hold
from cinesr.node.jobs.lifecycle import reopen_delivery
from cinesr.node.jobs.stacks import stack_jobs
from cinesr.node.jobs.states import IN_PROGRESS, DeliveryState, HoldEffect
from cinesr.node.jobs.studies import lock_job
from cinesr.node.settings import Settings

_UNSENT = (*IN_PROGRESS, DeliveryState.FAILED, DeliveryState.STOPPED)


def destinations_for(settings: Settings, calling_aes: Collection[str]) -> list[str]:
    return [to.name for to in settings.all_destinations if to.accepts_any_of(calling_aes)]


def stack_destinations(settings: Settings, job: Job) -> list[str]:
    """Those of every sender that brought any of the job's stack, so that none gets a part of it."""
    senders = {calling_ae for member in stack_jobs(job) for calling_ae in member.calling_aes}
    return destinations_for(settings, senders)


def hold_on_arrival(settings: Settings, calling_ae: str) -> HoldKind | None:
    """The hold, if any, that the settings put on an image as it arrives.

    It is stored with the image, as the settings may differ by the time that is planned.
    """
    if settings.shadow:
        return HoldKind.SHADOW
    return None if destinations_for(settings, [calling_ae]) else HoldKind.BACKLOG


def route_new_slice(transaction: Transaction, settings: Settings, job: Job) -> None:
    """Reopens a job's deliveries for a new slice or, in shadow, withholds them."""
    if settings.shadow:
        holds.place_hold(transaction, job, HoldKind.SHADOW)
    _inherit_stack_holds(transaction, job)
    for delivery in job.deliveries:
        if delivery.state == DeliveryState.CANCELLED:
            continue
        if has_hold(job, HoldKind.SHADOW):
            delivery.state, delivery.reason = DeliveryState.WITHHELD, "Made in shadow."
        else:
            reopen_delivery(delivery)


def route_stack(transaction: Transaction, settings: Settings, job: Job) -> None:
    """Gives each job of its stack a delivery for each destination. Shadow adds none later."""
    destinations = stack_destinations(settings, job)
    for member in stack_jobs(job):
        stopped = holds.has_effect(member, HoldEffect.STOPS)
        if member.tasks and not stopped and not (settings.shadow and member.deliveries):
            _route(transaction, member, destinations)


def _route(transaction: Transaction, job: Job, destinations: Iterable[str]) -> None:
    if not job.deliveries:
        _inherit_stack_holds(transaction, job)
    if not has_hold(job, HoldKind.SHADOW):
        _inherit_stack_cancellations(job)
        add_deliveries(job, destinations)
        if not job.deliveries:
            holds.place_hold(transaction, job, HoldKind.BACKLOG)


def hold_if_shadow_began(transaction: Transaction, settings: Settings, job: Job) -> None:
    """Holds what a job had yet to send when shadow was set, so it is neither sent nor purged."""
    unsent = not job.deliveries or any(row.state in _UNSENT for row in job.deliveries)
    if settings.shadow and unsent and not has_hold(job, HoldKind.SHADOW):
        holds.place_hold(transaction, job, HoldKind.BACKLOG)


def hold_stopped_jobs(node: Node) -> None:
    """Applies `hold_if_shadow_began` to cancelled and withdrawn jobs, which may be resumed."""
    stopping = Hold.kind.in_((HoldKind.CANCELLED, HoldKind.WITHDRAWN)), Hold.lifted_at.is_(None)
    stopped = select(Job.id).join(Hold, Hold.job_id == Job.id).where(~Job.purged, *stopping)
    with node.database.read() as transaction:
        job_ids = transaction.scalars(stopped.distinct()).all()
    for job_id in job_ids:
        with node.database.write() as transaction:
            hold_if_shadow_began(transaction, node.settings, lock_job(transaction, job_id))


def add_deliveries(job: Job, destinations: Iterable[str]) -> None:
    routed = {delivery.destination for delivery in job.deliveries}
    for name in destinations:
        if name not in routed:
            job.deliveries.append(delivery := Delivery(destination=name))
            reopen_delivery(delivery)


def lift_in_stack(transaction: Transaction, job: Job, kind: HoldKind) -> None:
    for member in stack_jobs(job):
        holds.lift_holds(transaction, holds.holds_of_kind(member, kind))


def _inherit_stack_cancellations(job: Job) -> None:
    """Cancels a later slice's delivery to each destination that its stack was cancelled for."""
    if not job.deliveries:
        rows = (row for member in stack_jobs(job) for row in member.deliveries)
        cancelled = {row.destination: row for row in rows if row.state == DeliveryState.CANCELLED}
        job.deliveries += [
            Delivery(destination=name, state=row.state, reason=row.reason)
            for name, row in cancelled.items()
        ]


def _inherit_stack_holds(transaction: Transaction, job: Job) -> None:
    for kind in (HoldKind.SHADOW, HoldKind.BACKLOG):
        if any(has_hold(member, kind) for member in stack_jobs(job)):
            holds.place_hold(transaction, job, kind)
