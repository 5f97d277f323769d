"""The faster, blurrier scans that are simulated from a real cine, whose answer is then known."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np
import torch

from cinesr.dicom.cine.loop import CineLoop
from cinesr.errors import CinesrError
from cinesr.kspace.acquisition import Acquisition, acquire
from cinesr.kspace.band import acquired_band
from cinesr.kspace.fourier import resample
from cinesr.kspace.radial import undersample

KINDS = ("phase", "scanner", "small-matrix", "noisy")
NOISE = {"scanner": 0.007, "noisy": 0.07}
"""The noise as a share of bright tissue, in a scan of the whole stored matrix."""
LARGEST_FACTOR = 8


@dataclass(frozen=True)
class Case:
    """One way to simulate a faster scan from a real cine."""

    factor: float
    """The acquired matrix is divided by this along each axis. In a radial case, the spokes."""
    kind: str | None = None

    @property
    def is_as_acquired(self) -> bool:
        return self.factor == 1 and self.kind not in (*NOISE, "radial")

    @property
    def name(self) -> str:
        if self.is_as_acquired:
            return "as acquired"
        if self.kind == "radial":
            return f"radial-{self.factor:g}"
        return f"{self.kind}-{self.factor:g}x" if self.kind else f"{self.factor:g}x"


DEFAULT_CASES = (
    *map(Case, (1, 2, 3, 4)),
    Case(3, "phase"),
    Case(3, "scanner"),
    Case(2, "small-matrix"),
    Case(2, "noisy"),
)


def parse_case(text: str) -> Case:
    """Parses a case such as `3`, `2.5x`, `noisy-2x` or `radial-32`."""
    if spokes := re.fullmatch(r"radial-([1-9]\d{0,2})", text):
        return Case(int(spokes[1]), "radial")
    match = re.fullmatch(rf"(?:({'|'.join(KINDS)})-)?(\d+(?:\.\d+)?)x?", text)
    if not match or not 1 <= float(match[2]) <= LARGEST_FACTOR:
        raise CinesrError(
            f"The factor {text!r} is not a number from 1 to {LARGEST_FACTOR}, alone or after one "
            f"of {', '.join(KINDS)}, as in noisy-2x; nor radial-N, with 1 to 999 spokes."
        )
    case = Case(float(match[2]), match[1])
    return Case(1) if case.is_as_acquired else case


def simulate(loop: CineLoop, case: Case, phase_axis: int = 0, seed: int = 0) -> CineLoop:
    """The loop as the scanner would have stored `case`, with the matrix that it measured."""
    if case.kind == "radial":
        gridded = undersample(torch.tensor(loop.pixels), int(case.factor)).numpy()
        return replace(loop, pixels=gridded, acquired_matrix=loop.grid.shape, radial=True)
    acquired = acquired_band(loop.pixels, loop.acquired_matrix)
    if case.is_as_acquired:
        return replace(loop, acquired_matrix=acquired)
    factors = [1 if case.kind == "phase" and axis != phase_axis else case.factor for axis in (0, 1)]
    matrix = _divided(acquired, factors)
    shape = _divided(loop.grid.shape, factors) if case.kind == "small-matrix" else loop.grid.shape

    signal, acquisition = torch.tensor(loop.pixels), Acquisition(matrix)
    generator = torch.Generator().manual_seed(seed)
    if case.kind in NOISE:
        phase = resample(torch.randn(5, 5, generator=generator), loop.grid.shape)
        signal = signal * torch.exp(1j * phase)
        noise = NOISE[case.kind] * float(np.percentile(loop.pixels, 99.5))
        # Larger voxels hold less noise.
        noise *= math.sqrt(math.prod(matrix) / math.prod(loop.grid.shape))
        acquisition = Acquisition(matrix, noise, taper_from=0.75, edge_gain=0.15)
    pixels = acquire(signal, acquisition, shape, generator).numpy()
    return CineLoop(pixels, loop.grid.resized(shape), matrix, loop.cyclic)


def _divided(shape: tuple[int, int], factors: list[float]) -> tuple[int, int]:
    return max(round(shape[0] / factors[0]), 2), max(round(shape[1] / factors[1]), 2)
