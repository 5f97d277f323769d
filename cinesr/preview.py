"""The original and its SR counterpart, side by side, as an animation."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from cinesr.arrays import Signal
from cinesr.dicom.geometry import Grid
from cinesr.errors import CinesrError

PANEL_PIXELS = 420
HEART_MM = 160.0  # holds both ventricles of a large heart
BEAT_MS = 1000
HEART_SEARCH_MATRIX = (96, 96)  # the matrix on which the heart is looked for

Frames = Sequence[Signal] | Signal


def check_format(file: Path) -> None:
    if file.suffix.lower() not in (".gif", ".png", ".webp"):
        raise CinesrError(f"The preview {file} must end in .gif, .png or .webp.")


def write_preview(grid: Grid, before: Frames, after: Iterable[Signal], file: Path) -> None:
    """Writes one beat, close on the heart, in the format of `file`'s suffix: GIF, PNG or WebP.

    Both sides get the same window and the bicubic zoom of a viewer. No header text is drawn.
    """
    check_format(file)
    box = heart_box(grid, before)
    left, right = (
        np.stack([zoomed(frame, (PANEL_PIXELS, PANEL_PIXELS), box) for frame in frames])
        for frames in (before, after)
    )
    black, white = display_window(before[0], box)
    font = ImageFont.load_default(18)
    pictures = []
    for pair in np.concatenate([left, np.full_like(left[..., :6], black), right], axis=2):
        grey = np.clip((pair - black) / (white - black), 0, 1) * 255
        pictures.append(Image.fromarray(grey.round().astype(np.uint8)))
        for x, label in (10, "Original"), (PANEL_PIXELS + 16, "SR (research use only)"):
            ImageDraw.Draw(pictures[-1]).text(
                (x, 8), label, 255, font, stroke_width=2, stroke_fill=0
            )
    try:
        pictures[0].save(
            file,
            save_all=True,
            append_images=pictures[1:],
            duration=max(20, BEAT_MS // len(pictures)),
            loop=0,
            quality=92,
        )
    except OSError as error:
        raise CinesrError(f"Cannot write the preview {file}: {error.strerror}.") from error


def display_window(frame: Signal, box: NDArray[np.float64]) -> tuple[float, float]:
    """Black and white levels for the part in `box`, not for bright fat near a coil."""
    black, white = np.percentile(zoomed(frame, (64, 64), box), [0.5, 98])
    return float(black), float(max(black + 1.15 * (white - black), black + 1e-6))


def heart_box(grid: Grid, frames: Frames) -> NDArray[np.float64]:
    """A square around the heart: (left, top, right, bottom) in shares of the field of view."""
    pixels = np.stack([zoomed(frame, HEART_SEARCH_MATRIX) for frame in frames])
    # Flow artefact flickers, while the heart's walls go in and out once a beat.
    angles = np.linspace(0, 2 * np.pi, len(pixels), endpoint=False, dtype=np.float32)
    motion = np.hypot(*np.tensordot([np.cos(angles), np.sin(angles)], pixels, 1))
    field_mm = np.array(grid.field_of_view_mm)
    axes = [(np.arange(size) + 0.5) / size for size in motion.shape]
    down, across = (
        np.exp(-(((axis[:, None] - axis) * length_mm / (HEART_MM / 2.5)) ** 2))
        for axis, length_mm in zip(axes, field_mm, strict=True)
    )
    # Against the brightness around it, or the wall nearest to the coil would always win.
    brightness = down @ np.abs(pixels.mean(axis=0)) @ across
    nearby_motion = down @ (motion / (brightness + brightness.mean() + 1e-12)) ** 2 @ across
    planned = np.outer(*(np.sin(np.pi * axis) ** 4 for axis in axes))  # operators centre the heart
    peak = np.unravel_index((nearby_motion * planned).argmax(), motion.shape)
    half = min(HEART_MM, *field_mm) / field_mm / 2
    centre = np.clip([axis[at] for axis, at in zip(axes, peak, strict=True)], half, 1 - half)
    return np.concatenate([(centre - half)[::-1], (centre + half)[::-1]]).clip(0, 1)


def zoomed(frame: Signal, shape: tuple[int, int], box: ArrayLike = (0, 0, 1, 1)) -> Signal:
    """The part of `frame` in `box`, enlarged to `shape` as a viewer would do it."""
    left, top, right, bottom = np.multiply(box, frame.shape[::-1] * 2)
    picture = Image.fromarray(frame)
    return np.asarray(
        picture.resize(shape[::-1], Image.Resampling.BICUBIC, (left, top, right, bottom))
    )
