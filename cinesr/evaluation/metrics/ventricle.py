"""One fixed rule for the area of the blood pool, and the mean signal of blood and muscle."""

from dataclasses import dataclass

import numpy as np
from skimage.draw import polygon2mask
from skimage.morphology import isotropic_dilation, isotropic_erosion

from cinesr.arrays import Mask
from cinesr.evaluation.metrics.contours import Outline
from cinesr.evaluation.metrics.sampling import ContinuousImage, Points, lattice

STEP_MM = 0.4
SEARCH_MARGIN_MM = 2.0
"""Blood is sought this far past the outline, or a method that pushed the edge out would pass."""
WALL_MM = 4.0
MARGIN_MM = 1.5
"""Left out at a tissue's border, where a sharper edge rightly changes the signal."""


@dataclass(frozen=True)
class RegionMeasures:
    """The blood pool's area in one image, and the mean signal of blood and muscle."""

    area_mm2: float
    blood: float | None
    myocardium: float | None
    """The mean signal, if the outlines enclose any such tissue."""


@dataclass(frozen=True)
class Regions:
    """Masks over `points`, which come from the outlines alone."""

    points: Points
    searched: Mask
    cavity: Mask
    wall: Mask
    blood: Mask
    myocardium: Mask

    def read(self, image: ContinuousImage) -> RegionMeasures:
        """Measures the regions in an image.

        Blood is what is brighter than half-way from this image's wall to its cavity.
        """
        values = image.at(self.points)
        threshold = (np.median(values[self.cavity]) + np.median(values[self.wall])) / 2
        blood, myocardium = (
            float(values[mask].mean()) if mask.any() else None
            for mask in (self.blood, self.myocardium)
        )
        area_mm2 = STEP_MM**2 * int((values[self.searched] > threshold).sum())
        return RegionMeasures(area_mm2, blood, myocardium)


def mark_regions(outline: Outline) -> Regions:
    outermost = outline.endocardium if outline.epicardium is None else outline.epicardium
    corner = outermost.min(0) - WALL_MM - 1
    points = lattice(corner, outermost.max(0) + WALL_MM + 1, STEP_MM)
    cavity, heart = (
        polygon2mask(points.shape[:2], (border - corner) / STEP_MM)
        for border in (outline.endocardium, outermost)
    )
    return Regions(
        points,
        searched=isotropic_dilation(cavity, SEARCH_MARGIN_MM / STEP_MM),
        cavity=cavity,
        wall=isotropic_dilation(cavity, WALL_MM / STEP_MM) & ~cavity,
        blood=isotropic_erosion(cavity, MARGIN_MM / STEP_MM),
        myocardium=isotropic_erosion(heart & ~cavity, MARGIN_MM / STEP_MM),
    )
