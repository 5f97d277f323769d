"""Finds the slices that are missing between a stack's positions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

SAME_SLICE_MM = 2  # a slice that is scanned again may be planned a little to one side
_USUAL_THICKNESS_MM = 8
_MAX_SPACING_MM = 20  # of a stack that is meant to cover the ventricle
_SAMPLED_SLICES = 3  # base, mid and apex
_MAX_MISSING_PER_GAP = 64  # that are named for one gap


class Gap(NamedTuple):
    """The depths of two slices, and of those that are missing between them."""

    near_mm: float
    far_mm: float
    missing_mm: tuple[float, ...]


def find_gaps(
    depths_mm: Sequence[float], stated_mm: float | None, thickness_mm: float | None
) -> list[Gap]:
    """The gaps among rising depths. `stated_mm` is SpacingBetweenSlices."""
    thickness_mm = thickness_mm or _USUAL_THICKNESS_MM
    pairs = list(pairwise(depths_mm))
    # Slices that overlap, such as a repeat that was shifted, say nothing of the pitch.
    least_mm = max(0.9 * thickness_mm, SAME_SLICE_MM)
    steps = _non_overlapping_steps([far - near for near, far in pairs], least_mm)
    if not steps:
        return []
    spacing_mm = min(steps)
    # Some scanners state the space between slices there, or the thickness, and not the pitch.
    if stated_mm and stated_mm > least_mm and _is_multiple(spacing_mm, stated_mm):
        contiguous, spacing_mm = spacing_mm < 2.5 * stated_mm, stated_mm
    else:
        regular = spacing_mm < _MAX_SPACING_MM and _is_multiple(max(steps), spacing_mm)
        contiguous = regular or spacing_mm < 1.6 * thickness_mm
    if len(depths_mm) <= _SAMPLED_SLICES and not contiguous:
        return []
    return [_gap(near, far, spacing_mm) for near, far in pairs if far - near > 1.6 * spacing_mm]


def _non_overlapping_steps(steps_mm: Sequence[float], least_mm: float) -> list[float]:
    """The steps without overlaps, nor what is left of a step that a shifted repeat cut in two."""

    def is_remainder(at: int) -> bool:
        beside = [*steps_mm[max(at - 1, 0) : at], *steps_mm[at + 1 : at + 2]]
        return any(
            SAME_SLICE_MM < overlap <= least_mm and abs(steps_mm[at] + overlap - step) < 0.2
            for overlap in beside
            for step in steps_mm
        )

    return [step for at, step in enumerate(steps_mm) if step > least_mm and not is_remainder(at)]


def _is_multiple(length_mm: float, unit_mm: float) -> bool:
    return abs(length_mm / unit_mm - max(round(length_mm / unit_mm), 1)) < 0.05


def _gap(near_mm: float, far_mm: float, spacing_mm: float) -> Gap:
    places = range(1, min(round((far_mm - near_mm) / spacing_mm), _MAX_MISSING_PER_GAP))
    return Gap(near_mm, far_mm, tuple(near_mm + place * spacing_mm for place in places))
