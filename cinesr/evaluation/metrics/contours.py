"""Outlines of the left ventricle, as the Sunnybrook Cardiac Data stores them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cinesr.dicom.geometry import Grid
from cinesr.dicom.headers.header import printable
from cinesr.errors import CinesrError
from cinesr.evaluation.metrics.sampling import Points


@dataclass(frozen=True)
class Outline:
    """The left ventricle's borders in one frame."""

    frame: int
    endocardium: Points
    epicardium: Points | None = None


class Contours:
    """The outlines in `STACK/i-contours/*.txt` and `STACK/o-contours/*.txt` under a folder.

    A file outlines the image that lies under a folder named STACK too, and whose name ends in the
    same number.
    """

    def __init__(self, folder: Path) -> None:
        self._inner, self._outer = (
            {
                (file.parent.parent.name, _last_number(file)): file
                for file in folder.absolute().rglob(f"{side}-contours/*.txt")
                if not file.name.startswith(".")
            }
            for side in "io"
        )

    def stack_of(self, image: Path) -> str | None:
        """The name of the folder that holds an outline of this image, if any does."""
        names = reversed(image.absolute().parent.parts)
        return next((name for name in names if (name, _last_number(image)) in self._inner), None)

    def outlines(self, images: Sequence[Path], grid: Grid) -> list[Outline]:
        """The outlines of one slice, given the file of each frame."""
        found = []
        for frame, image in enumerate(images):
            # One number cannot name a frame of a multi-frame file.
            if (stack := self.stack_of(image)) and images.count(image) == 1:
                key = stack, _last_number(image)
                outer = _read(self._outer[key], grid) if key in self._outer else None
                found.append(Outline(frame, _read(self._inner[key], grid), outer))
        return found


def _last_number(file: Path) -> int | None:
    numbers = re.findall(r"\d+", file.stem)
    return int(numbers[-1]) if numbers else None


def _read(file: Path, grid: Grid) -> Points:
    """Reads a contour. Each line is `x y` in pixels from the image's outer corner."""
    try:
        pixels = np.array(file.read_text("utf-8-sig").split(), float).reshape(-1, 2)[:, ::-1]
        if len(pixels) >= 3 and ((pixels >= 0) & (pixels <= grid.shape)).all():
            return np.asarray(pixels * grid.spacing_mm)
    except (OSError, ValueError):
        pass
    where = printable(str(file))
    raise CinesrError(f"The contour {where} is not three or more lines of `x y` inside its image.")
