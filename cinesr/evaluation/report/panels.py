"""Close-ups of the heart for the sign-off: a stack with its outlines, and a slice in motion."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cinesr.arrays import Signal
from cinesr.dicom.cine.loop import CineLoop
from cinesr.evaluation.finder.tracing import Tracing
from cinesr.evaluation.metrics.sampling import Points
from cinesr.preview import display_window, zoomed

SIDE_MM = 130.0
THUMBNAIL_PIXELS, PANEL_PIXELS = 104, 260
THUMBNAILS_ACROSS = 14
OUTLINE_COLOUR = 255, 200, 0
_SMOOTHING = 3  # Pillow's lines have hard edges, so they are drawn this much larger


class CloseUp:
    """A square around the ventricle, in the original's window and with a viewer's bicubic zoom."""

    def __init__(self, loop: CineLoop, centre: Points, pixels: int) -> None:
        field_mm = np.array(loop.grid.field_of_view_mm)
        self.side_mm, self.pixels = min(SIDE_MM, *field_mm), pixels
        self.corner = np.clip(centre - self.side_mm / 2, 0, field_mm - self.side_mm)
        ends = (self.corner / field_mm)[::-1], ((self.corner + self.side_mm) / field_mm)[::-1]
        self.box = np.concatenate(ends).clip(0, 1)
        self.black, self.white = display_window(loop.pixels[0], self.box)

    def grey(self, frame: Signal) -> NDArray[np.uint8]:
        values = zoomed(frame, (self.pixels, self.pixels), self.box)
        shades = np.clip((values - self.black) / (self.white - self.black), 0, 1)
        return np.asarray((255 * shades).round(), np.uint8)

    def outlined(self, frame: Signal, border: Points | None) -> NDArray[np.uint8]:
        picture = Image.fromarray(self.grey(frame)).convert("RGB")
        if border is not None:
            size = _SMOOTHING * self.pixels
            line = Image.new("L", (size, size))
            points = (border - self.corner)[:, ::-1] * size / self.side_mm
            ImageDraw.Draw(line).line(points.ravel().tolist(), 255, _SMOOTHING + 1)
            picture.paste(OUTLINE_COLOUR, mask=line.reduce(_SMOOTHING))
        return np.asarray(picture)


def draw_stack(loops: Sequence[CineLoop], tracing: Tracing) -> bytes:
    """A JPEG with a column for every slice: diastole above, and systole below."""
    columns = []
    for at, loop in enumerate(loops):
        close_up = CloseUp(loop, tracing.centre, THUMBNAIL_PIXELS)
        borders = {each.frame: each.endocardium for each in tracing.outlines.get(at, ())}
        columns.append(_phases(close_up, loop.pixels, borders, tracing))
    bands = math.ceil(len(columns) / THUMBNAILS_ACROSS)
    columns += [np.full_like(columns[0], 255)] * (-len(columns) % bands)
    sheet = np.vstack([np.hstack(list(band)) for band in np.split(np.stack(columns), bands)])
    file = io.BytesIO()
    Image.fromarray(sheet).save(file, "jpeg", quality=85, subsampling=0)
    return file.getvalue()


def draw_side_by_side(
    loop: CineLoop,
    renderings: Sequence[tuple[Signal, Mapping[int, Points | None]]],
    tracing: Tracing,
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Draws each rendering with its outlines: the whole beat, and its two outlined phases."""
    close_up = CloseUp(loop, tracing.centre, PANEL_PIXELS)
    beats = [np.stack([*map(close_up.grey, frames)]) for frames, _ in renderings]
    phases = [_phases(close_up, frames, borders, tracing) for frames, borders in renderings]
    return np.concatenate(beats, axis=2), np.hstack(phases)


def _phases(
    close_up: CloseUp, frames: Signal, borders: Mapping[int, Points | None], tracing: Tracing
) -> NDArray[np.uint8]:
    phases = tracing.diastole, tracing.systole
    return np.vstack([close_up.outlined(frames[at], borders.get(at)) for at in phases])
