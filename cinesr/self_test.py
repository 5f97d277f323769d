"""The self-test of a device: it must give the CPU's result for a tiny phantom slice."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.errors import ModelError
from cinesr.models.devices import choose_device, explaining_device_errors, why_no_gpu
from cinesr.models.inference import Model, load_model
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_slice

TOLERANCE = 0.02
"""The error allowed at any pixel, as a share of the brightest. It leaves room for 16 bits."""
_PHANTOM = Phantom(slices=1, phases=3, matrix=(64, 64), acquired=(48, 64))


@dataclass(frozen=True)
class SelfTestResult:
    """A device that passed the self-test, and how closely."""

    device: torch.device
    precision: torch.dtype
    difference: float
    """The difference from float32 on the CPU, in the units of `TOLERANCE`."""
    unused_gpu: str | None
    """Why `auto` took the CPU on a machine that seems to have a GPU."""

    def __str__(self) -> str:
        card = f" ({torch.cuda.get_device_name(self.device)})" if self.device.type == "cuda" else ""
        return (
            f"{self.device}{card}, in {str(self.precision).removeprefix('torch.')}; "
            f"a test slice is within {self.difference:.2%} of the CPU's in float32."
        )


def run_self_test(name: str) -> SelfTestResult:
    """Runs the self-test on a device.

    Raises `ModelError`, with the cause, if the device fails or computes another result.
    """
    device = choose_device(name)
    pixels, spacing_mm = _PHANTOM.frames(), _PHANTOM.spacing_mm
    loop = CineLoop(
        pixels, Grid(_PHANTOM.matrix, (spacing_mm,) * 2), _PHANTOM.acquired, cyclic=True
    )

    def enhanced(model: Model) -> CineLoop:
        return enhance_slice(loop, model, on_warning=lambda doubt: None)

    with explaining_device_errors(device):
        model = load_model(device=str(device))
        result = enhanced(model)
    expected = enhanced(replace(load_model(device="cpu"), precision=torch.float32))
    difference = float(np.abs(result.pixels - expected.pixels).max() / pixels.max())
    if not difference <= TOLERANCE:  # also if it is not a number
        raise ModelError(
            f"{device} computes wrong results: a test slice differs from the CPU's by "
            f"{difference:.0%} of its brightest value."
        )
    unused_gpu = why_no_gpu() if name == "auto" and device.type == "cpu" else None
    return SelfTestResult(device, model.precision, difference, unused_gpu)
