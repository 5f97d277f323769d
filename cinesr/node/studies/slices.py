"""A stack's slices across its series, numbered as a viewer numbers them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from cinesr.dicom.cine.missing_phases import MissingPhase
from cinesr.node.db.tables import Job
from cinesr.node.studies.verdicts import missing_depths_mm

MISSING = "missing"


@dataclass(frozen=True)
class StackSlice:
    """A slice, or with the state "missing" and little else, the place of one that has not come."""

    state: str = MISSING  # or a TaskState
    number: int | None = None
    id: int | None = None
    job_id: int | None = None
    series_number: int | None = None
    position_mm: float | None = None
    frames: int = 0
    phases: int = 0  # with those that are missing
    missing_phases: list[MissingPhase] = field(default_factory=list)  # if the headers tell which
    reason: str = ""


def stack_slices(jobs: Sequence[Job], expected: int) -> list[StackSlice]:
    """A stack's slices in order, with a placeholder for each that is missing.

    `jobs` are in the order of their series numbers. `expected` counts missing slices too.
    """
    tasks = [(job, task) for job in jobs for task in job.tasks]
    slices = [
        StackSlice(
            task.state,
            number,
            task.id,
            job.id,
            job.series_number,
            task.position_mm,
            task.frames,
            max(task.phases or 0, task.frames + len(task.missing)),
            [MissingPhase(*phase) for phase in task.missing],
            task.reason,
        )
        for number, (job, task) in enumerate(tasks, 1)
    ]
    if not slices:
        return []
    for depth_mm in missing_depths_mm(jobs[0]):
        depths = [one.position_mm or 0 for one in slices]
        between = (
            at for at, pair in enumerate(pairwise(depths), 1) if min(pair) < depth_mm < max(pair)
        )
        slices.insert(next(between, len(slices)), StackSlice(position_mm=depth_mm))
    present = len(jobs[0].stack.depths_mm) if jobs[0].stack else 0  # a cancellation drops tasks
    still_to_come = expected - max(present, len(tasks)) - (len(slices) - len(tasks))
    return slices + [StackSlice()] * min(still_to_come, 64)
