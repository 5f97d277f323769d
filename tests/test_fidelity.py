"""The check passes what the shipped model makes of real cines, and catches what goes wrong."""

import pytest
import torch

from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.geometry import Grid
from cinesr.errors import FidelityError
from cinesr.fidelity import find_inconsistency, measure_consistency
from cinesr.folders import read_loops
from cinesr.models.inference import load_model
from cinesr.phantom import Phantom
from cinesr.pipeline import enhance_slice


@pytest.fixture(scope="module", params=["phantom", "real"])
def result(request):
    """A loop, and what the shipped model makes of it."""
    if request.param == "real":
        loop = list(read_loops(request.getfixturevalue("images") / "validation"))[5].loop
    else:
        frames = Phantom(slices=1, phases=12, matrix=(128, 128), acquired=(96, 128)).frames(0)
        loop = CineLoop(frames, Grid((128, 128), (2.0, 2.0)), (96, 128), cyclic=True)
    return loop, enhance_slice(loop, load_model(device="cpu"))


def departure(result, spoil):
    loop, sharp = result
    pixels = torch.tensor(sharp.pixels)
    spoil(pixels)
    return find_inconsistency(torch.tensor(loop.pixels), pixels, sharp.acquired_matrix)


def test_an_untouched_result_passes(result):
    assert departure(result, lambda pixels: None) is None


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("step", [1, -1])
def test_a_shift_of_one_output_pixel_is_caught(result, axis, step):
    def shift(pixels):
        pixels[4] = pixels[4].roll(step, axis)

    assert departure(result, shift).startswith("frame 5 is shifted by 1.")


@pytest.mark.parametrize("place", [(0.5, 0.5), (0.5, 0.39), (0.39, 0.55), (0.6, 0.6)])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_painted_spot_is_caught(result, place, sign):
    def paint(pixels):
        row, column = (round(share * pixels.shape[1]) for share in place)
        pixels[7, row - 3 : row + 3, column - 3 : column + 3] += sign * 0.3 * pixels.quantile(0.995)

    assert departure(result, paint).startswith("frame 8 differs in one place")


def test_a_blur_over_time_is_caught(result):
    def blur(pixels):
        pixels.copy_((pixels.roll(1, 0) + 2 * pixels + pixels.roll(-1, 0)) / 4)

    loop, sharp = result
    blur(pixels := torch.tensor(sharp.pixels))
    lost = measure_consistency(torch.tensor(loop.pixels), pixels, sharp.acquired_matrix).motion
    assert float(lost.max()) == pytest.approx(0.5, abs=0.1)  # these weights halve a frame's change
    assert departure(result, blur)


def test_a_blur_in_space_is_caught(result):
    def blur(pixels):
        pixels.copy_(torch.nn.functional.avg_pool2d(pixels, 5, 1, 2))

    assert " lost " in departure(result, blur)


@pytest.mark.parametrize("place", [(0.5, 0.5), (0.72, 0.43)], ids=["in the heart", "below it"])
@pytest.mark.parametrize("frames", [slice(7, 8), slice(None)], ids=["in one frame", "in all"])
def test_a_spot_that_the_result_lacks_is_caught(result, place, frames):
    loop, sharp = result
    scan = torch.tensor(loop.pixels)
    down, across = (torch.arange(scan.shape[1]) - share * scan.shape[1] for share in place)
    spot = (down[:, None].square() + across.square()).div(-2 * 1.5**2).exp()
    scan[frames] += 0.15 * scan.quantile(0.995) * spot
    assert find_inconsistency(scan, torch.tensor(sharp.pixels), sharp.acquired_matrix)


def test_a_change_of_brightness_is_caught(result):
    assert "differs from the measured image" in departure(result, lambda pixels: pixels.mul_(1.2))


def test_texture_beyond_the_acquired_band_is_caught(result):
    def weave(pixels):
        pixels[2, ::2] += 0.08 * pixels.max()
        pixels[2, 1::2] -= 0.08 * pixels.max()

    assert departure(result, weave).startswith("frame 3 gained")


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_one_value_that_is_not_finite_is_caught(result, value):
    assert "not finite" in departure(result, lambda pixels: pixels[3, 9, 9].fill_(value))


def flip_an_exponent_bit(weight):
    weight.view(torch.int32)[1, 1] ^= 1 << 30


def scramble(weight):
    weight.normal_(generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("layer", ["head", "body.1.down", "tail", "denoiser.tail"])
@pytest.mark.parametrize("corrupt", [flip_an_exponent_bit, scramble])
def test_corrupted_weights_give_no_result(result, layer, corrupt, request):
    if request.node.callspec.id == "phantom-scramble-denoiser.tail":
        reason = "it adds only fine ripples beside strong edges, as the model card says"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    model = load_model(device="cpu")
    corrupt(model.network.get_submodule(layer).weight)
    loop = result[0]
    short = CineLoop(loop.pixels[:4], loop.grid, loop.acquired_matrix, cyclic=False)
    with pytest.raises(FidelityError, match="failed the fidelity check"):
        enhance_slice(short, model)
