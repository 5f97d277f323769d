"""Groups a series' frames into slices by geometry and time, and says whether each is whole."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median, median_low
from typing import Literal

from cinesr.dicom.cine.phases import (
    frame_intervals,
    frame_times_ms,
    in_time_order,
    is_one_loop,
    split_into_loops,
)
from cinesr.dicom.geometry import Grid
from cinesr.dicom.headers.header import Frame, Header, JsonSerializable, short_hash

SAME_POSITION_MM = 0.2
_SAME_COSINE = 0.002
_MIN_RR_COVERAGE = 0.55  # prospective gating covers far more


@dataclass(frozen=True)
class Slice(JsonSerializable):
    """One cine loop. A position that was scanned twice gives two."""

    key: str
    frames: tuple[Frame, ...]  # in time order
    state: Literal["complete", "unsure", "incomplete"]
    """`unsure`: no phase is seen to lack, but the headers do not say how many phases there are."""
    problem: str | None = None
    cyclic: bool | None = None
    """Whether the last frame leads into the first; None if the headers do not tell."""

    @property
    def grid(self) -> Grid:
        return self.frames[0].grid

    @property
    def acquired_matrix(self) -> tuple[int, int] | None:
        return self.frames[0].acquired_matrix

    @property
    def instance_uids(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(frame.instance_uid for frame in self.frames))

    @property
    def matrix_key(self) -> str:
        """Its stored and acquired matrices.

        Slices of a stack with the same get one output matrix.
        """
        return f"{self.grid.shape} {self.acquired_matrix}"

    @property
    def fingerprint(self) -> str:
        return short_hash([(frame.instance_uid, frame.index) for frame in self.frames])


def group_slices(headers: Sequence[Header]) -> list[Slice]:
    """The slices of one series, in stack order.

    A slice's key comes from its frame that stands first in `headers`, so keys last for as long as
    headers are only appended. So do the frames' numbers. Nothing else depends on their order.
    """
    frames = list(_frames_with_unique_numbers(headers))
    arrival = {id(frame): at for at, frame in enumerate(frames)}
    slices = []
    for position in _by_position(frames):
        for loop in split_into_loops(position):
            first = min(loop, key=lambda frame: arrival[id(frame)])
            key = short_hash(first.instance_uid, first.index)[:16]
            slices.append(_check_phase_count(key, in_time_order(loop)))
    return _mark_truncated_slices(slices)


def _frames_with_unique_numbers(headers: Sequence[Header]) -> Iterator[Frame]:
    """Every frame. A multi-frame instance whose numbers are taken counts on from the highest."""
    taken: set[int] = set()
    highest = 0
    for header in headers:
        frames = header.frames
        if len(frames) > 1 and not taken.isdisjoint(frame.number for frame in frames):
            frames = tuple(replace(frame, number=highest + 1 + frame.index) for frame in frames)
        for frame in frames:
            taken.add(frame.number)
            highest = max(highest, frame.number)
            yield frame


def _by_position(frames: Sequence[Frame]) -> Iterator[list[Frame]]:
    by_grid: dict[Grid, list[Frame]] = {}
    for frame in frames:
        by_grid.setdefault(frame.grid, []).append(frame)
    # Sorted by depth, a grid can only match those just before it.
    positions: list[tuple[Grid, list[Frame]]] = []
    for grid in sorted(by_grid, key=lambda g: (g.depth_mm, g.origin_mm, g.orientation, g.shape)):
        for other, members in positions[:-17:-1]:
            if _same_position(grid, other):
                members += by_grid[grid]
                break
        else:
            positions.append((grid, by_grid[grid]))
    return (members for _, members in positions)


def _same_position(a: Grid, b: Grid) -> bool:
    return (
        a.shape == b.shape
        and math.dist(a.origin_mm, b.origin_mm) < SAME_POSITION_MM
        and math.dist(a.field_of_view_mm, b.field_of_view_mm) < SAME_POSITION_MM
        and math.dist(a.orientation, b.orientation) < _SAME_COSINE
    )


def _check_phase_count(key: str, frames: list[Frame]) -> Slice:
    """Counts a loop's phases against its headers, and makes it a `Slice` in the resulting state."""
    found, stated = len(frames), max(frame.phase_count for frame in frames)
    times = frame_times_ms(frames)
    problem = None
    if not is_one_loop(frames):
        problem = (
            "has phases that come twice, and neither times nor instance numbers part them"
            if times
            else "has no trigger or acquisition time that puts its frames in order"
        )
    elif found < stated:
        problem = f"has {found} of its {stated} phases"
    elif found == 1:
        problem = "has only one frame"
    elif found != stated:
        problem = _describe_missing_phase(frames, times)
    if problem:
        return Slice(key, tuple(frames), "incomplete", problem)
    # An instance arrives whole, so nothing of a loop that lies within one is still to come.
    sure = found == stated or len({frame.instance_uid for frame in frames}) == 1
    return Slice(
        key, tuple(frames), "complete" if sure else "unsure", None, _is_cyclic(frames[0], times)
    )


def _describe_missing_phase(frames: list[Frame], times: list[float] | None) -> str | None:
    """Finds a missing phase, where no count is stated, by the gap that it leaves."""
    if times is None:
        missing = frames[-1].temporal_position - len(frames)
        return f"lacks {missing} of its phases" if missing > 0 else None
    gaps = frame_intervals(times)
    usual = median_low(gaps)
    for time, gap in zip(times, gaps, strict=False):
        if gap > 1.7 * usual:
            return f"lacks a phase {time + usual - times[0]:.0f} ms after its first"
    return None


def _is_cyclic(first: Frame, times: list[float] | None) -> bool | None:
    if first.retrospective and first.phase_count:
        return True  # whatever the heart rate, which may be the one that the operator typed
    if times and first.rr_interval_ms and times[-1] - times[0] > 1.2 * first.rr_interval_ms:
        return False  # real time
    if first.retrospective is not None or not times or not first.rr_interval_ms:
        return first.retrospective
    # Prospective gating stops short of the next beat by more than one step.
    return first.rr_interval_ms - (times[-1] - times[0]) < 1.6 * median(frame_intervals(times))


def _mark_truncated_slices(slices: list[Slice]) -> list[Slice]:
    """Finds a missing first or last phase, which leaves no gap in time.

    Slices may differ in their number of phases, so fewer is no proof. It takes a loop that covers
    less time than the others and either is gated retrospectively or lacks a neighbour in number.
    """
    if (usual := _typical_slice(slices)) is None:
        return slices
    numbers = {0} | {frame.number for slice_ in slices for frame in slice_.frames}
    lengths = Counter(frame.instance_uid for slice_ in slices for frame in slice_.frames)

    def is_short(slice_: Slice) -> bool:
        own = [frame.number for frame in slice_.frames]
        is_instance = lengths[slice_.frames[0].instance_uid] == len(own)  # numbered on its own
        lacks_neighbour = not is_instance and not {min(own) - 1, max(own) + 1} <= numbers
        return _covers_less_than(slice_, usual) and (
            slice_.frames[0].retrospective or lacks_neighbour
        )

    problem = "has {} phases and stops short of the beat, where other slices have {}"
    return [
        replace(s, state="incomplete", problem=problem.format(len(s.frames), len(usual.frames)))
        if is_short(s)
        else s
        for s in slices
    ]


def truncated_loops(stack: Sequence[Slice], alone: Collection[str]) -> list[Slice]:
    """The loops with no stated phase count that cover too little of the R-R interval.

    That is little of it, or less than their siblings do. `alone` has the keys of those that had no
    sibling in their series to be compared with.
    """
    usual = _typical_slice(stack)

    def is_short(slice_: Slice) -> bool:
        first = slice_.frames[0]
        timed = (
            first.rr_interval_ms
            and first.retrospective is not False
            and frame_times_ms(slice_.frames)
        )
        return bool(
            (timed and _rr_coverage(slice_) < _MIN_RR_COVERAGE)
            or (usual and slice_.key in alone and _covers_less_than(slice_, usual))
        )

    return [slice_ for slice_ in stack if slice_.state == "unsure" and is_short(slice_)]


def _typical_slice(slices: Sequence[Slice]) -> Slice | None:
    """A whole slice with the commonest number of phases."""
    whole = [slice_ for slice_ in slices if not slice_.problem]
    sizes = Counter(len(slice_.frames) for slice_ in whole)
    return max(whole, key=lambda s: (sizes[len(s.frames)], len(s.frames)), default=None)


def _covers_less_than(slice_: Slice, usual: Slice) -> bool:
    return (
        not slice_.problem
        and slice_.frames[0].phase_count != len(slice_.frames) < len(usual.frames)
        and usual.cyclic is not False
        and _rr_coverage(slice_) < _rr_coverage(usual) * (1 - 0.5 / len(usual.frames))
    )


def _rr_coverage(slice_: Slice) -> float:
    """The time that a loop covers, in R-R intervals if their length is known."""
    count, times = len(slice_.frames), frame_times_ms(slice_.frames)
    if times is None:
        return count
    return (times[-1] - times[0]) * count / (count - 1) / (slice_.frames[0].rr_interval_ms or 1)
