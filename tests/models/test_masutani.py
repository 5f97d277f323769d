import pytest
import torch
from skimage.measure import centroid
from torch.nn import functional

from cinesr.kspace.fourier import resample
from cinesr.models.base import SrRequest
from cinesr.models.published import masutani
from cinesr.models.published.masutani import SpaceTimeConvolution
from cinesr.models.registry import build_network

NAMES = ["k-srnet", "kt-srnet", "k-unet", "kt-unet"]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def stirred(name, **options):
    """With every weight at work: a new network's last layer is zero."""
    network = build_network(name, {"width": 3} | options).requires_grad_(False)
    for parameter in network.parameters():
        torch.nn.init.kaiming_normal_(parameter)
    return network


def test_three_frames_are_convolved_as_a_volume():
    layer, volume = SpaceTimeConvolution(3, 2, 4), torch.rand(2, 2, 3, 9, 11)
    torch.nn.init.normal_(layer.weight)
    expected = functional.conv3d(volume, layer.weight, padding=1)
    torch.testing.assert_close(layer(volume.flatten(1, 2)), expected.flatten(1, 2))


@pytest.mark.parametrize("name", NAMES)
def test_it_puts_out_as_many_frames_as_it_takes_and_ends_in_tanh(name):
    images = 1e6 * torch.rand(1, 3 if name.startswith("kt") else 1, 21, 35)
    residual = stirred(name)(images)
    assert residual.shape == images.shape
    assert residual.abs().max() == 1


@pytest.mark.parametrize("name", NAMES)
def test_only_the_three_frame_forms_see_the_flanks(name):
    network, frames, request = stirred(name), torch.rand(3, 16, 20), SrRequest((16, 20), (32, 40))
    changed = torch.cat([frames[:2], frames[2:].flip(1)])
    is_same = torch.equal(
        network.super_resolve(frames, request), network.super_resolve(changed, request)
    )
    assert is_same != name.startswith("kt")


@pytest.mark.parametrize("abutting_tiles", [False, True])
@pytest.mark.parametrize("factor", [2, 4, 8, 16, 32, 64])
def test_at_every_factor_an_image_keeps_its_place_and_its_units(factor, abutting_tiles):
    down, across = torch.arange(70.0)[:, None], torch.arange(50.0)
    frames = 0.3 * torch.exp(-((down - 30) ** 2 + (across - 20) ** 2) / 100).expand(3, 70, 50)
    options = {"width": 1, "factor": factor, "abutting_tiles": abutting_tiles}
    sharp = build_network("k-srnet", options).super_resolve(frames, SrRequest((70, 50), (140, 100)))
    if not abutting_tiles:  # which ring at their seams
        torch.testing.assert_close(sharp, resample(frames[1:2], (140, 100)))
    centre = centroid(sharp[0].detach().numpy())
    assert centre == pytest.approx((60.5, 40.5), abs=0.3)
    assert sharp.mean().item() == pytest.approx(frames.mean().item(), rel=0.01)


@pytest.mark.parametrize("name", ["k-srnet", "kt-unet"])
def test_overlapping_tiles_give_the_result_of_a_single_pass(name, monkeypatch):
    network, request = stirred(name), SrRequest((24, 200), (48, 400))
    frames = torch.rand(3, 24, 200) * torch.linspace(0.1, 1, 200)
    whole = network.super_resolve(frames, request)
    monkeypatch.setattr(masutani, "TILE", 128)
    torch.testing.assert_close(network.super_resolve(frames, request), whole)
    monkeypatch.setattr(masutani, "HALO", 0)
    assert (network.super_resolve(frames, request) - whole).abs().max() > 1e-3


def test_the_papers_tiles_are_four_quadrants_that_know_nothing_of_each_other():
    network, frames = stirred("k-srnet", abutting_tiles=True), torch.rand(3, 128, 128)
    sharp = network.super_resolve(frames, SrRequest((128, 128), (256, 256)))
    quadrant = network.super_resolve(frames[:, 64:, :64], SrRequest((64, 64), (128, 128)))
    torch.testing.assert_close(sharp[:, 128:, :128], quadrant)
    assert "seams" in network.mismatch(SrRequest((128, 128), (256, 256)))


@pytest.mark.parametrize(
    ("acquired", "shape", "suited"),
    [
        ((192, 256), (512, 512), [4]),  # as acquired, at the default scale
        ((80, 112), (256, 256), [4]),
        ((48, 64), (256, 256), [16]),
        ((192, 256), (1024, 1024), [16]),
        ((24, 32), (256, 256), [64]),
        ((64, 256), (512, 512), []),  # coarse along one axis alone
        ((256, 256), (256, 256), []),
    ],
)
def test_a_network_suits_the_enlargement_that_it_was_trained_for(acquired, shape, suited):
    for factor in (4, 16, 64):
        reason = stirred("k-srnet", factor=factor).mismatch(SrRequest(acquired, shape))
        assert reason is None if factor in suited else f"{factor**0.5:.0f} times along" in reason
    assert "Cartesian" in stirred("k-srnet").mismatch(SrRequest(acquired, shape, radial=True))
