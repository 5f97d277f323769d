"""Names a stack's missing slices by the numbers that a PACS shows."""

from collections.abc import Sequence
from typing import NamedTuple

from cinesr.dicom.cine.series import SeriesPlan
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.cine.spacing import Gap
from cinesr.dicom.geometry import Vector, dot

_MAX_NAMED = 4


class _Numbers(NamedTuple):
    """Where a viewer lists a slice. They sort in its order."""

    series: int
    first_image: int
    last_image: int
    is_multiframe: bool


def describe_gaps(
    gaps: Sequence[Gap], plans: Sequence[SeriesPlan], normal: Vector, depths_mm: Sequence[float]
) -> str:
    """Says which slices are missing, counting from the end of the stack that a viewer shows first.

    `depths_mm` are the positions that have a slice, rising.
    """
    slices = [
        (dot(normal, slice_.grid.origin_mm), _numbers(plan, slice_))
        for plan in plans
        for slice_ in plan.slices
    ]

    def at(depth_mm: float) -> _Numbers:
        return min(slices, key=lambda one: (round(abs(one[0] - depth_mm), 1), one[1]))[1]

    backwards = at(depths_mm[0]) > at(depths_mm[-1])
    missing = [depth for gap in gaps for depth in gap.missing_mm]
    places = sorted([*depths_mm, *missing], reverse=backwards)
    numbers = sorted(places.index(depth) + 1 for depth in missing)
    total = max(len(places), *(plan.header.slice_count for plan in plans))
    first = gaps[-1 if backwards else 0]
    where = f"in a gap between {_neighbours(*sorted([at(first.near_mm), at(first.far_mm)]))}"
    if len(numbers) == 1:
        return f"slice {numbers[0]} of {total} is missing, {where}"
    *named, last = map(str, numbers[:_MAX_NAMED])
    which = f"slices {', '.join(named)} and {last} of {total}"
    if len(numbers) > _MAX_NAMED:
        which = f"{len(numbers)} of {total} slices, from slice {numbers[0]} on,"
    return f"{which} are missing, {'the first ' if len(gaps) > 1 else ''}{where}"


def _numbers(plan: SeriesPlan, slice_: Slice) -> _Numbers:
    images = [frame.number for frame in slice_.frames]
    is_multiframe = any(frame.index for frame in slice_.frames)
    return _Numbers(plan.header.series_number or 0, min(images), max(images), is_multiframe)


def _neighbours(before: _Numbers, after: _Numbers) -> str:
    if before.series != after.series and before.series:
        return f"series {before.series} and {after.series}"
    # Images that are numbered phase by phase leave no one place for a slice.
    if 0 < before.last_image < after.first_image and not before.is_multiframe:
        return f"images {before.last_image} and {after.first_image}"
    return "its slices"
