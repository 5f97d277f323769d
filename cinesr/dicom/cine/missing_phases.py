"""Works out which phases a loop lacks, from the times of those that it has."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from cinesr.dicom.cine.phases import frame_intervals, frame_times_ms, is_one_loop
from cinesr.dicom.headers.header import Frame


class MissingPhase(NamedTuple):
    """A phase that a loop lacks."""

    number: int  # from 1
    trigger_ms: int | None

    def __str__(self) -> str:
        at = "" if self.trigger_ms is None else f" at {self.trigger_ms} ms"
        return f"phase {self.number}{at}"


def missing_phases(frames: Sequence[Frame]) -> list[MissingPhase]:
    """The phases that a loop lacks, given its frames in time order.

    Empty if none is missing, or if the headers do not tell which.
    """
    stated = max(frame.phase_count for frame in frames)
    if len(frames) == stated or not is_one_loop(frames):
        return []
    times = frame_times_ms(frames)
    if times is None:
        present = {frame.temporal_position for frame in frames}
        numbers = range(1, max(stated, *present) + 1)
        missing = [MissingPhase(number, None) for number in numbers if number not in present]
    elif times[0] == frames[0].trigger_ms:
        missing = _missing_by_trigger_time(times, stated, frames[0].rr_interval_ms)
    else:
        return []
    return missing if stated < len(frames) or len(frames) + len(missing) == stated else []


def _missing_by_trigger_time(
    times: list[float], stated: int, rr_interval_ms: float | None
) -> list[MissingPhase]:
    interval = median_low(frame_intervals(times)) if len(times) > 1 else None
    if stated and rr_interval_ms and (interval is None or interval * stated > 1.3 * rr_interval_ms):
        interval = rr_interval_ms / stated  # most phases lack a neighbour
    if not interval or times[-1] - times[0] > 4 * interval * max(stated, len(times)):
        return []
    between = [
        earlier + index * (later - earlier) / parts
        for earlier, later in pairwise(times)
        for parts in [round((later - earlier) / interval)]
        for index in range(1, parts)
    ]
    at_ends = max(stated - len(times) - len(between), 0)
    leading = min(at_ends, max(int(times[0] / interval + 0.25), 0))  # a beat's first phase is early
    lacking = [max(times[0] - index * interval, 0) for index in range(1, leading + 1)] + between
    lacking += [times[-1] + index * interval for index in range(1, at_ends - leading + 1)]
    order = sorted([(time, True) for time in lacking] + [(time, False) for time in times])
    return [MissingPhase(n, round(time)) for n, (time, lacks) in enumerate(order, 1) if lacks]
