"""One timeline for a study, in which what befell several series together is one entry."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Event, Job
from cinesr.node.jobs.queries import to_datetime
from cinesr.node.studies.grouping import series_label

MERGE_WINDOW_S = 120  # longer than the pause between two breath-holds


@dataclass(frozen=True)
class StudyEvent:
    at: datetime  # for the last of its series
    state: str
    reason: str
    series: str
    job_ids: list[int]


def timeline(transaction: Transaction, jobs: Sequence[Job]) -> list[StudyEvent]:
    """The jobs' events, oldest first, with those that befell several together as one."""
    by_id = {job.id: job for job in jobs}
    groups: list[list[Event]] = []
    latest: dict[str, list[Event]] = {}  # by reason
    for event in transaction.scalars(
        select(Event).where(Event.job_id.in_(by_id)).order_by(Event.id)
    ):
        group = latest.get(event.reason)
        if (
            group is None
            or event.at - group[-1].at > MERGE_WINDOW_S
            or any(other.job_id == event.job_id for other in group)
        ):
            groups.append(group := [])
            latest[event.reason] = group
        group.append(event)
    return [
        StudyEvent(
            to_datetime(group[-1].at),
            group[-1].state,
            group[-1].reason,
            series_label(by_id[event.job_id] for event in group),
            [event.job_id for event in group],
        )
        for group in sorted(groups, key=lambda group: group[-1].id)
    ]
