"""Splits the frames at one position into loops, and puts each in time order.

`slices._check_phase_count` then counts a loop's phases against the number that its headers state.
"""

from collections.abc import Sequence
from itertools import pairwise
from statistics import median

from cinesr.dicom.headers.header import Frame

MAX_FRAME_INTERVAL_MS = 250  # perfusion and maps take a frame a beat at most
_BREATH_HOLD_PAUSE_S = 3  # between two breath-holds; no beat is this long
_SAME_PHASE_MS = 0.5
_DAY_S = 86_400


def frame_times_ms(frames: Sequence[Frame]) -> list[float] | None:
    """The time of each frame: by trigger or, in a real-time cine, by the clock."""
    triggers = [frame.trigger_ms for frame in frames if frame.trigger_ms is not None]
    triggered = len(triggers) == len(frames) and (len(frames) == 1 or _span(triggers) > 0)
    clock = _acquisition_times_ms(frames)
    if clock and len(set(clock)) == len(frames) > 2:
        # Triggers start again at each beat, while the clock of a real-time cine runs steadily.
        gaps = frame_intervals(clock)
        steady = max(gaps) < 3 * median(gaps)
        if not triggered or (steady and _spans_several_beats(clock, triggers, frames)):
            return clock
    return triggers if triggered else None


def frame_intervals(times: Sequence[float]) -> list[float]:
    """The time from each frame to the next."""
    return [later - earlier for earlier, later in pairwise(sorted(times))]


def in_time_order(frames: Sequence[Frame]) -> list[Frame]:
    times = frame_times_ms(frames) or [frame.temporal_position for frame in frames]
    order = sorted(
        zip(times, frames, strict=True), key=lambda t: (t[0], t[1].instance_uid, t[1].index)
    )
    return [frame for _, frame in order]


def is_one_loop(frames: Sequence[Frame]) -> bool:
    """Whether no phase comes twice. Two beats of unequal length interleave unevenly."""
    times = frame_times_ms(frames)
    if times is None:
        return len({frame.temporal_position for frame in frames}) == len(frames)
    gaps = frame_intervals(times)
    if not gaps or min(gaps) < _SAME_PHASE_MS:
        return not gaps
    return len(frames) <= frames[0].phase_count or min(gaps) > 0.4 * median(gaps)


def split_into_loops(frames: Sequence[Frame]) -> list[list[Frame]]:
    """Splits repeated breath-holds by acquisition time, else by runs of instance numbers.

    Frames that cannot be split stay together, and fail `is_one_loop`.
    """
    return [
        loop
        for breath_hold in _split_by_breath_hold(frames)
        for loop in _split_by_instance_number(breath_hold)
    ]


def _split_by_instance_number(frames: list[Frame]) -> list[list[Frame]]:
    if is_one_loop(frames) or len({frame.number for frame in frames}) < len(frames):
        return [frames]
    runs: list[list[Frame]] = []
    for frame in sorted(frames, key=lambda frame: frame.number):
        if not runs or _phase_position(frame) <= _phase_position(runs[-1][-1]):
            runs.append([])
        runs[-1].append(frame)
    # Numbers in no useful order fall into many short runs, which are not loops.
    longest = max(map(len, runs))
    plausible = longest >= (frames[0].phase_count or 3) or len(runs) == 2
    return runs if plausible and 3 * len(runs) <= len(frames) + 2 else [frames]


def _phase_position(frame: Frame) -> float:
    return frame.temporal_position if frame.trigger_ms is None else frame.trigger_ms


def _split_by_breath_hold(frames: Sequence[Frame]) -> list[list[Frame]]:
    clock = _acquisition_times_ms(frames)
    if clock is None:
        return [list(frames)]
    breath_holds: list[list[Frame]] = []
    previous = -float("inf")
    for time, frame in sorted(zip(clock, frames, strict=True), key=lambda pair: pair[0]):
        if time - previous > 1000 * _BREATH_HOLD_PAUSE_S:
            breath_holds.append([])
        breath_holds[-1].append(frame)
        previous = time
    return breath_holds if 2 * len(breath_holds) <= len(frames) else [list(frames)]


def _acquisition_times_ms(frames: Sequence[Frame]) -> list[float] | None:
    seconds = [frame.acquisition_time_s for frame in frames if frame.acquisition_time_s is not None]
    if len(seconds) < len(frames):
        return None
    past_midnight = _span(seconds) > _DAY_S / 2
    return [1000 * (s + _DAY_S * (past_midnight and s < _DAY_S / 2)) for s in seconds]


def _spans_several_beats(
    clock: list[float], triggers: list[float], frames: Sequence[Frame]
) -> bool:
    """Whether the frames cover several beats, rather than being stamped as they were written."""
    by_clock = [trigger for _, trigger in sorted(zip(clock, triggers, strict=True))]
    restarts = any(later < earlier for earlier, later in pairwise(by_clock))
    within_count = len(frames) <= frames[0].phase_count and min(frame_intervals(triggers)) > 5
    return restarts and not within_count and _span(clock) > _span(triggers)


def _span(values: Sequence[float]) -> float:
    return max(values) - min(values)
