"""Follows the left ventricle through a stack and a heartbeat.

The network sees one image at a time. That the ventricle runs on from slice to slice, and empties
in systole, tells it from the atrium above it and the stomach below.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cinesr.arrays import Mask
from cinesr.dicom.cine.loop import CineLoop
from cinesr.evaluation.finder.network import PIXEL_MM, SIDE
from cinesr.evaluation.finder.outlining import Crop, Logits, locate_ventricle, region_at
from cinesr.evaluation.metrics.contours import Outline
from cinesr.evaluation.metrics.sampling import Points

LIKELY, SURE, CERTAIN = 0.5, 0.9, 0.995
"""Probabilities, by the network, that what it has outlined is the ventricle."""
MAX_SYSTOLIC_GROWTH = 1.2
"""A chamber that is so much larger in systole than in diastole is no ventricle."""
APICAL_AREA_FRACTION = 0.5
"""A cavity under this share of the largest slice's may close in systole, and still count."""
_NEAR_CENTRE = np.hypot(*(np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2)) * PIXEL_MM < 15


@dataclass(frozen=True)
class TracedSlice:
    """Where the cavity lies in one slice of the original."""

    crop: Crop
    regions: dict[int, Mask]
    """By frame: the cavity in diastole, in systole, or in both."""

    def outline(self, frames: Tensor) -> dict[int, Points | None]:
        """Outlines the cavity, by frame, in any rendering of the slice, on any matrix."""
        logits = self.crop.logits(frames[list(self.regions)], augmented=True)[:, 0]
        return {
            frame: self.crop.outline(its_logits, region)
            for (frame, region), its_logits in zip(self.regions.items(), logits, strict=True)
        }


@dataclass(frozen=True)
class Tracing:
    """The left ventricle of a stack, outlined in diastole and systole."""

    centre: Points
    diastole: int
    systole: int
    slices: dict[int, TracedSlice]
    """The slices by index in the stack; those beyond base and apex are absent."""
    outlines: dict[int, list[Outline]]
    """The outlines of the same slices, in the original."""
    roughness: float
    """The largest jolt in the curve of volume over time, as a share of its peak."""


@dataclass(frozen=True)
class _SliceSegmentation:
    """What the network makes of one slice, frame by frame."""

    regions: NDArray[np.bool_]
    areas: NDArray[np.int64]
    probabilities: NDArray[np.float64]
    """The median of three frames, so that one odd frame does not decide."""

    @classmethod
    def of(cls, logits: Logits, seed: Mask) -> "_SliceSegmentation":
        regions = np.stack([region_at(frame[0] > 0, seed) for frame in logits])
        marked = torch.from_numpy(logits).sigmoid().numpy() * regions[:, None]
        outlined, confirmed = marked.sum((2, 3)).T
        probabilities = confirmed / outlined.clip(1)
        neighbours = [np.roll(probabilities, shift) for shift in (-1, 0, 1)]
        return cls(regions, regions.sum((1, 2)), np.median(neighbours, axis=0))


def trace_ventricle(loops: Sequence[CineLoop]) -> Tracing:
    """Outlines the left ventricle in a short-axis stack, in order of depth from either end."""
    centre, phases = locate_ventricle(loops), min(len(loop.pixels) for loop in loops)
    crops = [Crop.around(centre, loop.grid) for loop in loops]
    middle, segmentations = _segment_outwards(
        crops, [torch.from_numpy(loop.pixels[:phases]) for loop in loops]
    )
    # Slices that the valves pass through would put steps in the curve.
    steady = [each.areas for each in segmentations.values() if each.probabilities.min() > LIKELY]
    volumes = np.sum(steady or [segmentations[middle].areas], axis=0)
    diastole, systole = int(volumes.argmax()), int(volumes.argmin())

    slices = {}
    for side in _sides(middle, len(loops)):
        places = _ventricular_slices(segmentations, side, volumes)
        in_systole = list(places)
        while in_systole and segmentations[in_systole[-1]].probabilities[systole] <= SURE:
            in_systole.pop()
        for at in places:
            frames = (diastole, systole) if at in in_systole else (diastole,)
            slices[at] = TracedSlice(
                crops[at], {each: segmentations[at].regions[each] for each in frames}
            )
    outlines = {
        at: [
            Outline(frame, border)
            for frame, border in traced.outline(torch.tensor(loops[at].pixels)).items()
            if border is not None
        ]
        for at, traced in sorted(slices.items())
    }
    roughness = float(np.abs(np.diff(volumes, 2)).max(initial=0) / max(volumes.max(), 1))
    return Tracing(centre, diastole, systole, slices, outlines, roughness)


def _ventricular_slices(
    segmentations: dict[int, _SliceSegmentation], side: range, volumes: NDArray[np.int64]
) -> list[int]:
    """The slices of one side that hold the ventricle in diastole, from the middle outwards."""
    diastole, by_volume, third = volumes.argmax(), volumes.argsort(), max(len(volumes) // 3, 1)
    places = list(
        takewhile(
            lambda at: at in segmentations and segmentations[at].probabilities[diastole] > LIKELY,
            side,
        )
    )
    if len(places) > 1:
        areas = segmentations[places[-1]].areas[by_volume]
        if areas[:third].mean() > MAX_SYSTOLIC_GROWTH * areas[-third:].mean():
            places.pop()
    if len(places) > 1:
        # Where the valves lie, the last slice is half atrium even in diastole.
        last, largest = (
            segmentations[places[-1]],
            max(each.areas[diastole] for each in segmentations.values()),
        )
        is_apex = last.areas[diastole] < APICAL_AREA_FRACTION * largest
        if (last.probabilities[diastole] if is_apex else last.probabilities.min()) <= SURE:
            places.pop()
    return places


def _segment_outwards(
    crops: Sequence[Crop], beats: Sequence[Tensor]
) -> tuple[int, dict[int, _SliceSegmentation]]:
    """Segments the slices from mid-ventricle outwards, each seeded by the last.

    Also returns the index of the middle one.
    """
    logits = list(map(Crop.logits, crops, beats))
    clarity = np.array([(each[:, 1, _NEAR_CENTRE] > 0).mean() for each in logits])
    clear = np.flatnonzero(clarity >= 0.8 * clarity.max())
    middle = int(clear[len(clear) // 2])
    segmentations = {}
    for side in _sides(middle, len(logits)):
        seed = _NEAR_CENTRE
        for at in side:
            segmentation = _SliceSegmentation.of(logits[at], seed)
            if (
                segmentation.probabilities.max() > LIKELY
                and segmentation.probabilities.min() < CERTAIN
            ):
                segmentation = _SliceSegmentation.of(
                    crops[at].logits(beats[at], augmented=True), seed
                )
            segmentations[at] = segmentation
            if not (likely := segmentation.probabilities > LIKELY).any():
                break
            seed = segmentation.regions[likely].mean(0) >= 0.5
    return middle, segmentations


def _sides(middle: int, count: int) -> Iterable[range]:
    return range(middle, -1, -1), range(middle, count)
