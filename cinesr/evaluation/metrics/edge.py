"""The sharpness of the endocardial edge, along rays from the middle of the cavity."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from skimage.filters import gaussian

from cinesr.evaluation.metrics.contours import Outline
from cinesr.evaluation.metrics.sampling import ContinuousImage, Points, Values

RAYS = 72
STEP_MM = 0.1
PROFILE_MM = STEP_MM * np.arange(-60, 61)
"""The places on a profile: blood before the edge, muscle after it."""
SEARCH_MM = 4.0
WIDTH_TOLERANCE_MM = 0.001  # widths closer than this differ by rounding
PLATEAU = (np.abs(PROFILE_MM) > 2.45) & (np.abs(PROFILE_MM) < 5.05)


@dataclass(frozen=True)
class Rays:
    """Lines across the endocardial edge, chosen on the original and then read in every image."""

    points: Points
    """(rays, places, 2), centred on the edge."""
    blood: Values
    muscle: Values

    def profiles(self, image: ContinuousImage) -> Values:
        """The (rays, places) intensities, with the original's muscle at 0 and its blood at 1."""
        return (image.at(self.points) - self.muscle) / (self.blood - self.muscle)


@dataclass(frozen=True)
class RayMeasures:
    """What is kept of one study's profiles."""

    widths_mm: Values
    slopes: Values
    """Each ray's steepest fall, as a share of the step a millimetre."""
    profile: Values
    """The median of the rays, each moved to its half-way point. Noise cancels; ringing does not."""


@dataclass(frozen=True)
class Edge:
    """The sharpness and ringing of the endocardial edge, over all rays."""

    rays: int
    width_mm: float
    """The median distance over which a profile falls from 80% to 20%."""
    narrower_percent: float
    """The rays on which it is less than after zero-filling."""
    slope_percent_per_mm: float
    """The median of each profile's steepest fall."""
    overshoot_percent: float
    """A bright rim: how far the median profile rises before the edge, as a share of the step."""
    undershoot_percent: float
    """A dark rim: how far it rises again after the edge."""


def cast_rays(original: ContinuousImage, outline: Outline) -> Rays:
    """The rays that cross one clean step, which papillary muscles and thin walls do not give."""
    centre = outline.endocardium.mean(0)
    down, across = (outline.endocardium - centre).T
    angles = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
    radii = np.interp(angles, np.arctan2(down, across), np.hypot(down, across), period=2 * np.pi)
    directions = np.stack([np.sin(angles), np.cos(angles)], 1)[:, None]

    def points(radii: Values) -> Points:
        return np.asarray(centre + (radii[:, None] + PROFILE_MM)[..., None] * directions)

    # Smoothed, so that the choice does not follow the original's noise.
    fall = -np.gradient(gaussian(original.at(points(radii)), (0, 1 / STEP_MM)), axis=1)
    steepest = np.where(np.abs(PROFILE_MM) <= SEARCH_MM, fall, -np.inf).argmax(1)
    centred = points(radii + PROFILE_MM[steepest])

    values = original.at(centred)
    blood, muscle = values[:, PLATEAU & (PROFILE_MM < 0)], values[:, PLATEAU & (PROFILE_MM > 0)]
    step = blood.mean(1) - muscle.mean(1)
    is_clean = (step > blood.mean(1) / 3) & (np.maximum(blood.std(1), muscle.std(1)) < step / 10)
    return Rays(centred[is_clean], *(side[is_clean].mean(1)[:, None] for side in (blood, muscle)))


def measure_rays(profiles: Sequence[Values]) -> RayMeasures | None:
    """Measures the edge along each ray's profile. None if there is no ray."""
    if not sum(map(len, profiles)):
        return None
    rays = np.concatenate(profiles)
    falls = -np.gradient(rays, STEP_MM, axis=1)[:, np.abs(PROFILE_MM) < 2.45]
    aligned = [np.interp(PROFILE_MM + _half_way_mm(ray), PROFILE_MM, ray) for ray in rays]
    return RayMeasures(np.array([*map(_width_mm, rays)]), falls.max(1), np.median(aligned, axis=0))


def summarise_edge(studies: Sequence[RayMeasures], baseline: Sequence[RayMeasures]) -> Edge | None:
    if not studies:
        return None
    widths, theirs = (np.concatenate([s.widths_mm for s in each]) for each in (studies, baseline))
    median = median_profile(studies)
    return Edge(
        rays=len(widths),
        width_mm=float(np.median(widths)),
        narrower_percent=100 * float((widths < theirs - WIDTH_TOLERANCE_MM).mean()),
        slope_percent_per_mm=100 * float(np.median(np.concatenate([s.slopes for s in studies]))),
        overshoot_percent=100 * _largest_rise(median[PROFILE_MM < 0]),
        undershoot_percent=100 * _largest_rise(median[PROFILE_MM > 0]),
    )


def median_profile(studies: Sequence[RayMeasures]) -> Values:
    return np.asarray(np.median([study.profile for study in studies], axis=0))


def _largest_rise(profile: Values) -> float:
    """The largest rise in what should only fall. Blur alone gives none, however wide."""
    return float((profile - np.minimum.accumulate(profile)).max())


def _width_mm(ray: Values) -> float:
    """The distance over which a profile falls from 80% to 20%.

    A side that never reaches its level counts as far as the profile goes.
    """
    middle, blood, muscle = _half_way_mm(ray), _falls_mm(ray, 0.8), _falls_mm(ray, 0.2)
    start = blood[blood <= middle].max(initial=PROFILE_MM[0])
    return float(muscle[muscle >= middle].min(initial=PROFILE_MM[-1]) - start)


def _half_way_mm(ray: Values) -> float:
    return float(min(_falls_mm(ray, 0.5), key=abs, default=0.0))


def _falls_mm(ray: Values, level: float) -> Values:
    """Where the profile falls through `level`."""
    at = np.flatnonzero((ray[:-1] >= level) & (ray[1:] < level))
    return np.asarray(PROFILE_MM[at] + STEP_MM * (ray[at] - level) / (ray[at] - ray[at + 1]))
