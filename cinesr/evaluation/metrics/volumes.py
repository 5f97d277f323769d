"""A stack's volumes and mean intensities, from the readings of its single images."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from cinesr.evaluation.metrics.ventricle import RegionMeasures


@dataclass(frozen=True)
class OutlinedImage:
    """One outlined image, read in the original and in a method's result."""

    stack: str
    slice_number: int
    frame_number: int
    original: RegionMeasures
    reading: RegionMeasures


@dataclass(frozen=True)
class Ventricle:
    """One stack's volumes and mean signals, by one method.

    Errors are relative to the original. None stands for what the outlines cannot give.
    """

    stack: str
    diastolic_ml: float | None
    diastolic_error_percent: float | None
    systolic_ml: float | None
    systolic_error_percent: float | None
    ejection_percent: float | None
    area_error_percent: float | None
    """The error in all images' areas, without letting errors of either sign cancel."""
    blood_error_percent: float | None
    myocardium_error_percent: float | None
    areas: tuple[OutlinedImage, ...]


def slice_spacing_mm(depths_mm: Iterable[float]) -> float | None:
    gaps = np.diff(sorted(depths_mm))
    gaps = gaps[gaps > 1]  # a position that was scanned twice is no gap
    return float(np.median(gaps)) if len(gaps) else None


def summarise_ventricle(areas: Sequence[OutlinedImage], thickness_mm: float | None) -> Ventricle:
    """Sums up one stack's ventricle.

    Diastole and systole are the outlined phases of most and least blood.
    """
    phases: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for area in areas:
        phases[area.frame_number].append((area.original.area_mm2, area.reading.area_mm2))
    ordered = sorted(phases.values(), key=lambda pairs: sum(truth for truth, _ in pairs))
    diastole, systole = ordered[-1], ordered[0] if len(ordered) > 1 else []
    full, empty = (
        sum(ours for _, ours in pairs) * thickness_mm / 1000 if pairs and thickness_mm else None
        for pairs in (diastole, systole)
    )
    return Ventricle(
        stack=areas[0].stack,
        diastolic_ml=full,
        diastolic_error_percent=_error_percent(diastole),
        systolic_ml=empty,
        systolic_error_percent=_error_percent(systole),
        ejection_percent=100 * (1 - empty / full) if full and empty else None,
        area_error_percent=_error_percent(
            (truth, truth + abs(ours - truth)) for pairs in ordered for truth, ours in pairs
        ),
        blood_error_percent=_error_percent((a.original.blood, a.reading.blood) for a in areas),
        myocardium_error_percent=_error_percent(
            (a.original.myocardium, a.reading.myocardium) for a in areas
        ),
        areas=tuple(areas),
    )


def _error_percent(pairs: Iterable[tuple[float | None, float | None]]) -> float | None:
    """How far the sum of the second values lies from that of the first."""
    known = [(truth, ours) for truth, ours in pairs if truth is not None and ours is not None]
    total = sum(truth for truth, _ in known)
    return 100 * (sum(ours for _, ours in known) / total - 1) if total else None
