"""Where an image's pixels lie in the patient (PS3.3 C.7.6.2.1.1). Pairs are (rows, columns)."""

import math
from dataclasses import dataclass

from cinesr.dicom import limits

Vector = tuple[float, float, float]
Orientation = tuple[float, float, float, float, float, float]


def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def degrees_between(a: Vector, b: Vector) -> float:
    """The angle between two planes with these normals, from 0 to 90."""
    return math.degrees(math.acos(min(1.0, abs(dot(a, b)) / math.hypot(*a) / math.hypot(*b))))


def is_parallel(a: Vector, b: Vector) -> bool:
    return degrees_between(a, b) < 1


@dataclass(frozen=True)
class Grid:
    """An image's matrix, pixel spacing, position and orientation."""

    shape: tuple[int, int]
    spacing_mm: tuple[float, float]
    origin_mm: Vector = (0.0, 0.0, 0.0)  # the centre of the first pixel
    orientation: Orientation = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)  # along a row, then down a column

    @property
    def field_of_view_mm(self) -> tuple[float, float]:
        return self.shape[0] * self.spacing_mm[0], self.shape[1] * self.spacing_mm[1]

    @property
    def normal(self) -> Vector:
        ax, ay, az, dx, dy, dz = self.orientation
        return ay * dz - az * dy, az * dx - ax * dz, ax * dy - ay * dx

    @property
    def depth_mm(self) -> float:
        """The plane's position along its normal."""
        return dot(self.normal, self.origin_mm)

    def position_mm(self, row: float, column: float) -> Vector:
        """The patient coordinates of a pixel's centre; indices may be fractional."""
        down_mm, across_mm = row * self.spacing_mm[0], column * self.spacing_mm[1]
        x, y, z = (
            start + across_mm * self.orientation[axis] + down_mm * self.orientation[axis + 3]
            for axis, start in enumerate(self.origin_mm)
        )
        return x, y, z

    def resized(self, shape: tuple[int, int]) -> "Grid":
        """The same field of view, outer edge to outer edge, cut into `shape` pixels."""
        down, across = self.shape[0] / shape[0], self.shape[1] / shape[1]
        spacing_mm = self.spacing_mm[0] * down, self.spacing_mm[1] * across
        origin_mm = self.position_mm((down - 1) / 2, (across - 1) / 2)
        return Grid(shape, spacing_mm, origin_mm, self.orientation)

    def refined(self, acquired: tuple[int, int], scale: float) -> "Grid":
        """The output grid: `scale` times the acquired resolution along the finer axis.

        It has the same field of view, square pixels, and never fewer of them than this grid.
        """
        limits.check_scale(scale)
        height, width = self.field_of_view_mm
        finest_mm = min(height / acquired[0], width / acquired[1])
        pixel_mm = min(finest_mm / scale, *self.spacing_mm)
        long, short = max(height, width), min(height, width)
        least = round(long / pixel_mm)
        limits.check_limit("the output matrix", least, limits.MAX_OUTPUT_MATRIX)
        # A few more pixels usually divide both sides evenly, which makes them exactly square.
        even = (n for n in range(least, least + 16) if _is_whole(n * short / long))
        pixel_mm = long / next(even, least)
        rows, columns = round(height / pixel_mm), round(width / pixel_mm)
        return self.resized((max(rows, self.shape[0]), max(columns, self.shape[1])))


def _is_whole(pixels: float) -> bool:
    return abs(pixels - round(pixels)) < 0.01
