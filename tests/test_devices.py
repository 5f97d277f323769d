"""The GPU's path, as far as it can be taken without a GPU."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch

from cinesr.dicom.cine.decoding import decode_slice
from cinesr.dicom.cine.series import plan_series
from cinesr.dicom.headers.read_header import read_header
from cinesr.folders import read_loops
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_slice, enhance_stored
from tests.support.meta_device import META, MixedDevicesError, as_on_a_gpu, aten

ZOO = Path(__file__).parents[1] / "model_zoo"


@pytest.mark.parametrize(
    "slip",
    [
        lambda there: torch.nn.functional.conv1d(there[None], torch.ones(1, 1, 3)),
        lambda there: there @ torch.ones(4),
        lambda there: torch.ones(4)[there.long()],
        lambda there: torch.zeros(()).add_(there.sum()),
        lambda there: torch.randn(4, device=there.device, generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_cuda_would(slip):
    with as_on_a_gpu(), pytest.raises(MixedDevicesError):
        slip(torch.ones(4, device=META))


@pytest.mark.parametrize(
    ("model", "acquired"),
    [("default", (48, 64)), ("default", (16, 24)), ("kt-unet-4x", (16, 24))],
)
def test_a_slice_is_enhanced_and_checked_on_the_device_alone(model, acquired):
    images = Phantom(slices=1, phases=4, matrix=(64, 64), acquired=acquired).datasets()
    (slice_,) = plan_series([read_header(image) for image in images]).slices
    source = decode_slice(slice_, {image.SOPInstanceUID: image for image in images})
    with as_on_a_gpu() as gpu:
        loaded = load_model(model if model == "default" else ZOO / f"{model}.safetensors")
        stored = enhance_stored(source, loaded, on_warning=lambda doubt: None)
    assert stored.shape == (4, *[max(64, 2 * acquired[1])] * 2)
    assert {aten.convolution, aten._fft_r2c} <= gpu.operations


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_a_real_slice_in_float16_passes_the_fidelity_check_and_agrees_with_float32(images):
    whole = next(islice(read_loops(images / "validation"), 5, None)).loop
    loop = replace(whole, pixels=whole.pixels[4:7], cyclic=False)  # a CPU may emulate float16
    model = load_model(device="cpu")
    half, single = (
        enhance_slice(loop, replace(model, precision=precision)).pixels
        for precision in (torch.float16, torch.float32)
    )
    assert 0 < np.abs(half - single).max() < 0.002 * single.max()
