"""A checkpoint that release 0.1.0 trained loads, and gives what it gave then."""

from dataclasses import replace

import pytest
import torch

import cinesr
from cinesr.models.base import SrRequest
from cinesr.models.checkpoint import SHIPPED
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom

RELEASED = SHIPPED.parents[2] / "model_zoo/released/0.1.0.safetensors"
PHANTOM = Phantom(slices=1, phases=4, matrix=(64, 64), acquired=(48, 64))


def test_it_gives_the_pixels_that_the_release_gave():
    model = replace(load_model(RELEASED, "cpu"), precision=torch.float32)
    sharp = model.super_resolve(
        torch.tensor(PHANTOM.frames(0)), SrRequest((48, 64), (128, 128)), True
    )
    released = [553.94, 643.47, 96.72, 702.29, 631.71, 62.91, 31.97, 15.26]
    assert sharp[1, 64, 40:90:7].tolist() == pytest.approx(released, abs=0.02)


def test_its_images_claim_no_denoising():
    [image, *_] = cinesr.enhance(PHANTOM.datasets(), model=RELEASED, denoise=0.5)
    assert image.DerivationDescription.endswith("2 times the acquired resolution")
