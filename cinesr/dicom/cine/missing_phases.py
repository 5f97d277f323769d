"""Works out which phases a loop lacks, from the times of those that it has."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from cinesr.dicom.cine.phases import is_one_loop, steps, times_ms
from cinesr.dicom.headers.header import Frame


class MissingPhase(NamedTuple):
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
    times = times_ms(frames)
    if times is None:
        present = {frame.temporal_position for frame in frames}
        numbers = range(1, max(stated, *present) + 1)
        missing = [MissingPhase(number, None) for number in numbers if number not in present]
    elif times[0] == frames[0].trigger_ms:
        missing = _by_trigger(times, stated, frames[0].beat_ms)
    else:
        return []
    return missing if stated < len(frames) or len(frames) + len(missing) == stated else []


def _by_trigger(times: list[float], stated: int, beat_ms: float | None) -> list[MissingPhase]:
    step = median_low(steps(times)) if len(times) > 1 else None
    if stated and beat_ms and (step is None or step * stated > 1.3 * beat_ms):
        step = beat_ms / stated  # most phases lack a neighbour
    if not step or times[-1] - times[0] > 4 * step * max(stated, len(times)):
        return []
    between = [
        earlier + place * (later - earlier) / parts
        for earlier, later in pairwise(times)
        for parts in [round((later - earlier) / step)]
        for place in range(1, parts)
    ]
    at_ends = max(stated - len(times) - len(between), 0)
    leading = min(at_ends, max(int(times[0] / step + 0.25), 0))  # a beat's first phase is early
    lacking = [max(times[0] - place * step, 0) for place in range(1, leading + 1)] + between
    lacking += [times[-1] + place * step for place in range(1, at_ends - leading + 1)]
    order = sorted([(time, True) for time in lacking] + [(time, False) for time in times])
    return [MissingPhase(n, round(time)) for n, (time, lacks) in enumerate(order, 1) if lacks]
