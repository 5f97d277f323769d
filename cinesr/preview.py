"""The original and its SR counterpart, side by side, as an animation."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from cinesr.dicom.loop import CineLoop
from cinesr.errors import CinesrError

PANEL_PIXELS = 420
HEART_MM = 150.0  # holds both ventricles of a large heart
BEAT_MS = 1000


def write_preview(before: CineLoop, after: CineLoop, file: Path) -> None:
    """Writes one beat, close on the heart, in the format of `file`'s suffix: GIF, PNG or WebP.

    Both sides get the same window and the bicubic zoom of a viewer. No header text is drawn.
    """
    if file.suffix.lower() not in (".gif", ".png", ".webp"):
        raise CinesrError(f"The preview {file} must end in .gif, .png or .webp.")
    box = heart_box(before)
    left, right = (
        np.stack([zoomed(frame, (PANEL_PIXELS, PANEL_PIXELS), box) for frame in loop.pixels])
        for loop in (before, after)
    )
    black, white = display_window(left)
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


def display_window(pixels: NDArray[np.float32]) -> tuple[float, float]:
    """Black and white levels that a few bright pixels of fat do not decide."""
    black, white = np.percentile(pixels[:, ::2, ::2], [0.5, 99.8])
    return float(black), float(max(white * 1.05, black + 1))


def heart_box(loop: CineLoop) -> NDArray[np.float64]:
    """A square around what moves: (left, top, right, bottom) in shares of the field of view."""
    motion = loop.pixels.var(axis=0, dtype=np.float64) ** 2 + 1e-12
    field_mm = np.multiply(loop.grid.shape, loop.grid.spacing_mm)
    half = min(HEART_MM, *field_mm) / field_mm / 2
    profiles = motion.sum(axis=1), motion.sum(axis=0)
    centre = [np.average((np.arange(len(p)) + 0.5) / len(p), weights=p) for p in profiles]
    inside = np.clip(centre, half, 1 - half)
    return np.concatenate([(inside - half)[::-1], (inside + half)[::-1]]).clip(0, 1)


def zoomed(
    frame: NDArray[np.float32], shape: tuple[int, int], box: ArrayLike = (0, 0, 1, 1)
) -> NDArray[np.float32]:
    """The part of `frame` in `box`, enlarged to `shape` as a viewer would do it."""
    left, top, right, bottom = np.multiply(box, frame.shape[::-1] * 2)
    picture = Image.fromarray(frame)
    return np.asarray(
        picture.resize(shape[::-1], Image.Resampling.BICUBIC, (left, top, right, bottom))
    )
