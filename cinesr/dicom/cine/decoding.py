"""A slice's stored pixels as a `CineLoop`, and how each frame's values are stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from cinesr.arrays import Signal, Stored
from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.cine.slices import Slice
from cinesr.dicom.errors import InputError
from cinesr.dicom.io.dataset import Tags
from cinesr.dicom.io.instance import Instance, Source, open_instance
from cinesr.dicom.io.pixel_data import stored_frames
from cinesr.dicom.io.pixel_format import PixelFormat

Sources = Mapping[str, Source]
"""Instances by SOP Instance UID. Opening a large one beforehand saves doing so for each slice."""


@dataclass(frozen=True)
class Rescale:
    """How one frame's stored values give its signal: stored * slope + intercept."""

    pixel_format: PixelFormat
    slope: float
    intercept: float

    def signal(self, stored: Stored) -> Signal:
        return stored.astype(np.float32) * self.slope + self.intercept


@dataclass(frozen=True)
class DecodedSlice:
    """A slice's cine loop, and how each frame's stored values were rescaled."""

    loop: CineLoop
    rescales: tuple[Rescale, ...]
    black: float | None = None
    """The value that was taken for no signal, if the frames are MONOCHROME1."""

    def signal(self, stored: Stored) -> Signal:
        """Converts (frames, rows, columns) from each frame's stored units to the loop's units."""
        return np.stack(list(map(Rescale.signal, self.rescales, stored)))


def frames_by_instance(slice_: Slice, sources: Sources) -> Iterator[tuple[Instance, list[int]]]:
    """Each instance that holds frames of the slice, with those frames' phase indices."""
    phases: dict[str, list[int]] = {}
    for phase, frame in enumerate(slice_.frames):
        phases.setdefault(frame.instance_uid, []).append(phase)
    for uid, its_phases in phases.items():
        yield open_instance(sources[uid]), its_phases


def decode_slice(slice_: Slice, sources: Sources, black: float | None = None) -> DecodedSlice:
    """Decodes a slice's frames into a loop.

    Raises `InputError` if pixel data is damaged. `black` is that of another part of it.
    """
    pixels = np.empty((len(slice_.frames), *slice_.grid.shape), np.float32)
    rescales: dict[int, Rescale] = {}
    inverted = np.zeros(len(pixels), bool)
    for instance, phases in frames_by_instance(slice_, sources):
        phases.sort(key=lambda phase: slice_.frames[phase].index)  # deflated data is read forwards
        indices = [slice_.frames[phase].index for phase in phases]
        for phase, index, stored in zip(
            phases, indices, stored_frames(instance, indices), strict=True
        ):
            if stored.shape != slice_.grid.shape:
                raise InputError("an image has changed since its header was read")
            tags = instance.frame_tags(index)
            inverted[phase] = tags.text("PhotometricInterpretation") == "MONOCHROME1"
            rescales[phase] = rescale = _rescale(tags, -1 if inverted[phase] else 1)
            pixels[phase] = rescale.signal(stored)
            _blank_padding(pixels[phase], stored, tags)
    if inverted.any():
        # MONOCHROME1 does not say which value is no signal; the darkest pixel, air, is nearest.
        black = float(pixels[inverted].min()) if black is None else black
        pixels[inverted] -= black
        for phase in np.flatnonzero(inverted).tolist():
            rescale = rescales[phase]
            rescales[phase] = Rescale(
                rescale.pixel_format, rescale.slope, rescale.intercept - black
            )
    cyclic = _looks_periodic(pixels) if slice_.cyclic is None else slice_.cyclic
    loop = CineLoop(pixels, slice_.grid, slice_.acquired_matrix, cyclic, slice_.frames[0].radial)
    return DecodedSlice(loop, tuple(rescales[phase] for phase in range(len(pixels))), black)


def _rescale(tags: Tags, sign: int) -> Rescale:
    slope, intercept = tags.number("RescaleSlope") or 1, tags.number("RescaleIntercept") or 0
    if not 1e-12 < abs(slope) < 1e12 or abs(intercept / slope) > 1e6:
        raise InputError("an image's rescale slope or intercept is impossible")
    return Rescale(PixelFormat.of(tags), sign * slope, sign * intercept)


def _blank_padding(signal: Signal, stored: Stored, tags: Tags) -> None:
    """Sets padding to the darkest signal if it lies outside the image's range.

    There it would ring across the image.
    """
    padding = tags.number("PixelPaddingValue")
    if padding and (padded := stored == padding).any() and not padded.all():
        darkest, brightest = stored[~padded].min(), stored[~padded].max()
        if not darkest <= padding <= brightest:
            signal[padded] = signal[~padded].min()


def _looks_periodic(pixels: Signal) -> bool:
    """Whether the last frame is as like the first as neighbouring frames are like each other."""
    sample = pixels[:, ::2, ::2]
    change = np.abs(sample - np.roll(sample, 1, axis=0)).mean(axis=(1, 2))
    return bool(change[0] <= 1.25 * change[1:].max(initial=0))
