"""Series that a person has asked the PACS to send. They pass some rules, and wait their turn."""

from dataclasses import dataclass, replace

from sqlalchemy import delete, func, select

from cinesr.dicom.cine.selection import Rules, skip_reason
from cinesr.dicom.headers.header import Header
from cinesr.node import Node
from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import FetchRequest, InstanceRow, Job
from cinesr.node.jobs.states import JobState
from cinesr.node.jobs.studies import lock_job

REQUEST_LIFETIME_S = 86400  # a PACS may answer a C-MOVE at once, and send later


@dataclass(frozen=True)
class SeriesInventory:
    """What the node has of a series."""

    received: int
    kept: int  # with their pixels
    delivered: bool
    purged: bool


def rules_for_fetched(rules: Rules) -> Rules:
    """The site's rules without those on age and senders, which keep out priors routed unasked."""
    return replace(rules, max_study_age_days=None, calling_aes=(), skip_calling_aes=())


def record_request(node: Node, series_uid: str) -> None:
    with node.database.write() as transaction:
        transaction.execute(
            delete(FetchRequest).where(FetchRequest.at < transaction.now - REQUEST_LIFETIME_S)
        )
        transaction.merge(FetchRequest(series_instance_uid=series_uid, at=transaction.now))
        known = select(Job.id).filter_by(series_instance_uid=series_uid, chosen=False, purged=False)
        for job_id in transaction.scalars(known).all():
            lock_job(transaction, job_id).fetched = True


def is_requested(transaction: Transaction, series_uid: str) -> bool:
    found = transaction.get(FetchRequest, series_uid)
    return found is not None and found.at >= transaction.now - REQUEST_LIFETIME_S


def is_wanted(node: Node, header: Header, calling_ae: str) -> bool:
    """Whether an arriving instance may be part of a cine that the node is to enhance."""
    rules = node.settings.rules
    if not skip_reason(header, rules, calling_ae):
        return True
    if skip_reason(header, rules_for_fetched(rules), calling_ae):
        return False
    with node.database.read() as transaction:
        return is_requested(transaction, header.series_instance_uid)


def series_inventory(node: Node, study_uid: str, series_uid: str) -> SeriesInventory:
    """What the newest job of a series has. An earlier one was purged, or is another patient's."""
    uids = {"study_instance_uid": study_uid, "series_instance_uid": series_uid}
    newest = select(Job.id, Job.state, Job.purged).filter_by(**uids).order_by(Job.id.desc())
    with node.database.read() as transaction:
        if not (job := transaction.execute(newest.limit(1)).first()):
            return SeriesInventory(0, 0, delivered=False, purged=False)
        counts = select(func.count(), func.count(InstanceRow.file)).filter_by(job_id=job.id, copy=0)
        received, kept = transaction.execute(counts).one()
    return SeriesInventory(received, kept, job.state == JobState.DELIVERED, job.purged)
