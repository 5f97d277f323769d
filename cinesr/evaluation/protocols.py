"""A faster protocol, as a physicist states it, and the scan that it would have given."""

import math
import re
from dataclasses import dataclass, replace

import torch

from cinesr.dicom.cine.loop import CineLoop
from cinesr.errors import CinesrError
from cinesr.kspace.band import acquired_band
from cinesr.kspace.fourier import UNTAPERED, Shape, Taper, resample, to_images, to_kspace

MIN_LINES = 8
TAPER_FROM, EDGE_GAIN = 0.75, 0.15
"""A scanner's k-space filter: where in the band it sets in, and what it leaves of the edge."""


@dataclass(frozen=True)
class Protocol:
    """A faster protocol: a matrix, as the scanner's console shows it, or a share of the lines."""

    matrix: tuple[int, int] | None = None
    """Frequency samples by phase lines."""
    share: float = 1.0

    @property
    def name(self) -> str:
        return "{}x{}".format(*self.matrix) if self.matrix else f"{100 * self.share:g}%"

    def kept(self, acquired: Shape, phase_axis: int) -> Shape:
        """The samples that the protocol keeps along (rows, columns).

        A simulation cannot add any.
        """
        frequency, lines = as_frequency_by_phase(acquired, phase_axis)
        wanted = self.matrix or (frequency, max(round(lines * self.share), MIN_LINES))
        frequency, lines = min(frequency, wanted[0]), min(lines, wanted[1])
        return (frequency, lines) if phase_axis else (lines, frequency)


def parse_protocol(text: str) -> Protocol:
    """Parses a protocol such as `256x96`, `50%` or `0.5`."""
    sizes = re.fullmatch(r"(\d{1,4}) ?[xX\u00d7] ?(\d{1,4})", text.strip())
    if sizes and min(matrix := (int(sizes[1]), int(sizes[2]))) >= MIN_LINES:
        return Protocol(matrix)
    part = re.fullmatch(r"(\d*\.?\d+) ?(%?)", text.strip())
    if part and 0 < (share := round(float(part[1]) / (100 if part[2] else 1), 6)) < 1:
        return Protocol(share=share)
    raise CinesrError(
        f"The protocol {text!r} is neither frequency samples by phase lines, from {MIN_LINES} "
        "each, as in 256x96, nor a share of the phase lines below all of them, as in 50% or 0.5."
    )


def simulate_protocol(loop: CineLoop, protocol: Protocol, phase_axis: int) -> CineLoop | None:
    """The loop as the scanner would have stored it, on the same matrix. None if no line is saved.

    No noise is added, since the lines that are kept hold their own. An axis that is kept whole
    has been through the scanner's filter already, and is left alone.
    """
    acquired = acquired_band(loop.pixels, loop.acquired_matrix)
    kept = protocol.kept(acquired, phase_axis)
    is_cut = [new < old for new, old in zip(kept, acquired, strict=True)]
    if not is_cut[phase_axis]:
        return None
    rows, columns = (kept[axis] if is_cut[axis] else loop.grid.shape[axis] for axis in (0, 1))
    tapers = (_kspace_filter(kept[axis]) if is_cut[axis] else UNTAPERED for axis in (0, 1))
    measured = to_images((rows, columns), to_kspace(torch.tensor(loop.pixels), *tapers))
    pixels = resample(measured, loop.grid.shape).numpy()
    black = min(float(loop.pixels.min()), 0.0)  # a rescale can offset magnitudes
    return replace(loop, pixels=abs(pixels - black) + black, acquired_matrix=kept)


def _kspace_filter(samples: int) -> Taper:
    edge = samples / 2
    along = math.acos(2 * EDGE_GAIN - 1) / math.pi
    return Taper(TAPER_FROM * edge, edge * (TAPER_FROM + (1 - TAPER_FROM) / along))


def as_frequency_by_phase(matrix: Shape, phase_axis: int) -> tuple[int, int]:
    """Writes (rows, columns) as a scanner does: frequency samples by phase lines."""
    return matrix[1 - phase_axis], matrix[phase_axis]
