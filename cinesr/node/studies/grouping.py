"""Sorts a study's jobs into the stacks that people see, and the series that were skipped."""

from collections.abc import Iterable

from cinesr.node.db.engine import Transaction
from cinesr.node.db.tables import Job, Study
from cinesr.node.errors import UnknownStudyError
from cinesr.node.jobs.holds import has_effect
from cinesr.node.jobs.states import HoldEffect, JobState
from cinesr.node.jobs.studies import MAX_ID

_SERIES_STEPS = (1, 100, 1000)  # Philips numbers its series 101, 201, and Siemens XA 1001, 2001


def find_study(transaction: Transaction, study_id: int, *, lock: bool = False) -> Study:
    valid = 0 < study_id < MAX_ID
    study = transaction.get(Study, study_id, with_for_update=lock) if valid else None
    if study is None:
        raise UnknownStudyError(f"There is no study {study_id}.")
    return study


def is_skipped(job: Job) -> bool:
    """Whether a job was skipped as no cine for this node, and not by a person's decision."""
    # Release 0.1.0 kept no hold of a purged job.
    never_chosen = job.purged and not job.provenance and not has_effect(job, HoldEffect.STOPS)
    return job.state == JobState.SKIPPED and (never_chosen or has_effect(job, HoldEffect.SKIPS))


def stacks_of(study: Study) -> list[list[Job]]:
    """The jobs of each stack, oldest stack first, and each in the order of a viewer's list.

    A job without a stack stands alone: it has only just come, or is past a limit. Those that
    release 0.1.0 purged have none either, and stand together.
    """
    stacks: dict[object, list[Job]] = {}
    for job in study.jobs:
        if not is_skipped(job):
            stacks.setdefault(job.stack_id or (None if job.purged else job), []).append(job)
    return [sorted(jobs, key=lambda job: job.series_number or 0) for jobs in stacks.values()]


def series_label(jobs: Iterable[Job]) -> str:
    """Their series numbers, with each run of them as a range."""
    numbers = sorted({job.series_number for job in jobs if job.series_number is not None})
    runs: list[list[int]] = []
    for number in numbers:
        if not runs or number - runs[-1][-1] not in _SERIES_STEPS:
            runs.append([])
        runs[-1].append(number)
    named = [f"{run[0]}\N{EN DASH}{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"series {', '.join(named) or 'without a number'}"
