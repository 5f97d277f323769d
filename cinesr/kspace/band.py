"""The rectangle of k-space that a scanner measured: the header's claim, checked by the spectrum.

The spectrum is that of the change between frames, which is mostly noise and so is smooth. Plain
zero-filling ends it in a cliff. A scanner's filters, its distortion correction and the magnitude
leave only a knee, and that only where the image is bright: near zero, taking the magnitude spreads
noise over all frequencies.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cinesr.arrays import Signal

Profile = NDArray[np.float64]  # power in dB, from frequency 0 to the highest stored

_CLIFF_DB = 10
_NO_KNEE_DB = 2
_KNEE_DB = 3  # enough to stand in for a missing claim
_CLEAR_KNEE_DB = 5  # enough to overrule one
_KNEE_TOLERANCE = 0.18
_LOWEST_CLIFF, _LOWEST_KNEE = 4, 14  # frequencies; below them the anatomy shapes the spectrum
_FEW_PAIRS, _MANY_PAIRS = 4, 32  # pairs of frames


class Band(NamedTuple):
    acquired: tuple[int, int]
    nominal: tuple[int, int]
    """What sets the output matrix. It is coarse where `acquired` may vary from slice to slice."""


@dataclass(frozen=True)
class _Axis:
    """What the spectrum shows along one axis."""

    size: int
    pairs: int
    cliff: int | None
    knees_db: Profile

    @property
    def knee_db(self) -> float:
        return float(self.knees_db.max())

    @property
    def knee(self) -> float:
        return 2 * float(self.knees_db.argmax())

    def contradicts(self, claim: int) -> bool:
        if self.cliff:
            return abs(claim - self.cliff) > max(3, 0.08 * claim)
        if claim < 2 * _LOWEST_KNEE or self.pairs < _FEW_PAIRS:
            return claim < self.size / 8  # a knee could not be trusted
        at_claim_db = self.knees_db[round(0.44 * claim) : round(0.56 * claim) + 1].max()
        if self.knee_db > max(_CLEAR_KNEE_DB, 2 * at_claim_db):
            return abs(claim - self.knee) > _KNEE_TOLERANCE * claim
        return bool(claim <= 0.55 * self.size and at_claim_db < _NO_KNEE_DB)  # it would show

    def estimate(self, least_db: float) -> int:
        if self.cliff:
            return self.cliff
        # Protocols use round matrices.
        step = 32 if self.knee > 136 else 16 if self.knee > 72 else 8
        samples = step * max(1, round(0.98 * self.knee / step))
        # Far below the stored size a knee is never faint; close to it, a filter makes faint ones.
        share = max(samples, self.knee) / self.size
        clear_db = _CLEAR_KNEE_DB if samples <= 0.5 * self.size or share > 0.84 else least_db
        return self.size if self.knee_db < clear_db or share > 0.9 else samples

    def nominal(self) -> int:
        """The acquired size that the output is sized for.

        A knee is only trusted to tell the stored size from its half, its quarter and so on.
        """
        halvings = math.floor(math.log2(1.1 * self.size / self.estimate(_CLEAR_KNEE_DB)))
        return self.cliff or self.size >> halvings


def acquired_band(pixels: Signal, claimed: tuple[int, int] | None) -> tuple[int, int]:
    return measure_band(pixels, claimed).acquired


def measure_band(pixels: Signal, claimed: tuple[int, int] | None) -> Band:
    """The samples measured along (rows, columns) of `pixels`, which is (frames, rows, columns).

    That is `claimed` unless the spectrum contradicts it, and never more than is stored.
    """
    rows, columns = pixels.shape[1:]
    within = claimed and (min(claimed[0], rows), min(claimed[1], columns))
    if min(rows, columns) < 32 or np.ptp(pixels[:, ::3, ::3], axis=0).max() == 0:
        return Band(*[within or (rows, columns)] * 2)  # too small or too still to tell
    if claimed and claimed[0] > 1.2 * rows and claimed[1] > 1.2 * columns:
        within = None  # left over from before a crop or a reduction
    for pairs in (_FEW_PAIRS, _MANY_PAIRS) if within else (_MANY_PAIRS,):
        down, across = _measure_axes(pixels, pairs)
        if within and not (down.contradicts(within[0]) or across.contradicts(within[1])):
            return Band(within, within)
    # The finer axis is often measured in full, and too low a guess would discard measurements.
    nominal = down.nominal(), across.nominal()
    if down.estimate(_KNEE_DB) / rows >= across.estimate(_KNEE_DB) / columns:
        return Band((down.estimate(_CLEAR_KNEE_DB), across.estimate(_KNEE_DB)), nominal)
    return Band((down.estimate(_KNEE_DB), across.estimate(_CLEAR_KNEE_DB)), nominal)


def _measure_axes(pixels: Signal, pairs: int) -> tuple[_Axis, _Axis]:
    earlier = np.unique(np.linspace(0, len(pixels) - 2, pairs).round().astype(int))
    peak = np.abs(pixels[earlier]).max(initial=1e-30)
    frames = pixels[earlier] / peak
    change = pixels[earlier + 1] / peak - frames
    # Each pair counts alike, or one jump of the patient would print its own pattern.
    change /= np.sqrt(np.square(change).sum(axis=(1, 2), keepdims=True)) + 1e-12
    plain, bright = _profiles(change), _profiles(change * _brightness(frames.min(axis=0)))
    down, across = (
        _Axis(size, len(change), _cliff(profiles[0], size), np.maximum(*map(_knees_db, profiles)))
        for size, *profiles in zip(pixels.shape[1:], plain, bright, strict=True)
    )
    return down, across


def _brightness(image: Signal) -> Signal:
    """A smooth weight for the bright middle of the image, where distortion is least too."""
    rows, columns = image.shape
    middle = image[rows // 4 : -rows // 4, columns // 4 : -columns // 4]
    level = max(float(np.percentile(middle, 70)), 1e-6)
    weight = _blurred(np.clip(_blurred(image, 1) / level, 0, 1) ** 3, 2.5)
    return (weight * np.outer(np.hanning(rows), np.hanning(columns)) ** 2).astype(np.float32)


def _blurred(image: Signal, sigma: float) -> Signal:
    squared = np.fft.fftfreq(image.shape[0])[:, None] ** 2 + np.fft.rfftfreq(image.shape[1]) ** 2
    kernel = np.exp(-2 * (np.pi * sigma) ** 2 * squared).astype(np.float32)
    return np.fft.irfft2(np.fft.rfft2(image) * kernel, image.shape).astype(np.float32)


def _profiles(images: Signal) -> tuple[Profile, Profile]:
    """Each axis' power near the other's centre, where a round k-space filter takes nothing."""
    spectrum = np.fft.rfft2(images)
    power = (spectrum.real**2 + spectrum.imag**2).sum(axis=0, dtype=np.float64)
    rows, near_rows, near_columns = len(power), len(power) // 6, power.shape[1] // 3
    down = power[:, :near_columns].mean(axis=1)
    down = (down + np.roll(down[::-1], 1))[: rows // 2 + 1]
    across = power[:near_rows].mean(axis=0) + power[-near_rows:].mean(axis=0)
    return 10 * np.log10(down + 1e-12), 10 * np.log10(across + 1e-12)


def _cliff(profile: Profile, size: int) -> int | None:
    """The number of samples before a sheer drop, if there is one."""
    falls = profile[:-2] - profile[2:]
    falls[:_LOWEST_CLIFF] = 0
    at = int(falls.argmax())
    if profile[at] - profile[at + 1] < 3 and at + 3 < len(profile):
        at += 1  # `at` is now the last frequency at full power
    inside, edge = float(np.median(profile[at - 2 : at + 1])), profile[at + 1]
    beyond = profile[at + 2 :]
    if at < _LOWEST_CLIFF or inside - beyond.max() < _CLIFF_DB or profile[at - 3] - profile[at] > 4:
        return None
    # An even number of samples has one more on one side, which shows at a quarter of the power.
    is_even = edge > (inside - 6 + float(np.median(beyond[:4]))) / 2
    return min(size, 2 * at + 1 + int(is_even))


def _knees_db(profile: Profile) -> Profile:
    """How much further the power falls across each frequency than just before it."""
    # Past the band's edge the power never rises again, as it does after a dip due to anatomy.
    profile = np.maximum.accumulate(profile[::-1])[::-1]
    totals = np.concatenate([[0], np.cumsum(profile)])
    at = np.arange(len(profile))
    width = np.minimum(np.maximum(3, np.rint(0.12 * at).astype(int)), len(profile) - 1 - at)
    usable = (at >= max(_LOWEST_KNEE, len(profile) // 8)) & (width >= 3)
    at, width = at[usable], width[usable]
    after = (totals[at + 1 + width] - totals[at + 1]) / width
    before = (totals[at] - totals[at - width]) / width
    earlier = (totals[at - width] - totals[at - 2 * width]) / width
    knees = np.zeros(len(profile))
    knees[usable] = before - after - np.clip(earlier - before, 0, 2)
    return knees
