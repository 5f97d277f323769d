"""The committed checkpoints of the published methods, on a patient they were not trained on."""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import pytest
import torch

from cinesr.errors import MismatchError
from cinesr.evaluation.cases import Case, simulate
from cinesr.evaluation.metrics.flanks import flank_estimates
from cinesr.evaluation.metrics.quality import score_frames
from cinesr.folders import read_loops
from cinesr.models.checkpoint import find_checkpoint
from cinesr.models.inference import load_model
from cinesr.pipeline import enhance_slice
from cinesr.training.recipe import read_recipe

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
ZOO = Path(__file__).parents[1] / "model_zoo"
FOURIER = ["k-srnet", "kt-srnet", "k-unet", "kt-unet"]


@pytest.fixture(scope="module")
def loop(images):
    """Four frames of a middle slice, as the heart contracts."""
    whole = next(islice(read_loops(images / "validation"), 5, None)).loop
    return replace(whole, pixels=whole.pixels[2:6], cyclic=False)


def psnr_db(loop, frames):
    return (
        score_frames(torch.tensor(loop.pixels), torch.as_tensor(frames), False).psnr_db[1:3].mean()
    )


def test_nine_checkpoints_fit_in_25_mb_and_are_what_the_short_recipes_make():
    files = list(ZOO.glob("*.safetensors"))
    assert len(files) == 9
    assert sum(file.stat().st_size for file in files) < 25e6
    for file in files:
        card = find_checkpoint(file).card
        changes = [f"network.factor={card.options['factor']}"] if "factor" in card.options else []
        recipe = read_recipe(f"{card.architecture}-short", changes).model_dump(mode="json")
        assert recipe == card.recipe | {"architecture": card.architecture, "network": card.options}


@pytest.mark.parametrize(("area", "factor", "least_db"), [(4, 2, 0), (16, 4, 0.2)])
@pytest.mark.parametrize("name", FOURIER)
def test_a_fourier_network_gains_at_its_own_factor_and_refuses_the_other(
    loop, name, area, factor, least_db
):
    model, scan = load_model(ZOO / f"{name}-{area}x.safetensors"), simulate(loop, Case(factor))
    sharp = enhance_slice(scan, model).pixels
    assert psnr_db(loop, sharp) > psnr_db(loop, scan.pixels) + least_db
    with pytest.raises(MismatchError, match=f"{factor} times along each axis"):
        enhance_slice(simulate(loop, Case(8 / factor)), model)


def test_the_cascade_beats_the_mean_of_three_frames_and_warps_the_flanks_closer(loop):
    model, scan = load_model(ZOO / "cascade.safetensors"), simulate(loop, Case(32, "radial"))
    sharp = psnr_db(loop, enhance_slice(scan, model).pixels)
    flanks = flank_estimates(scan, {"cascade": model})
    assert sharp > psnr_db(loop, scan.pixels) + 2
    assert sharp > psnr_db(loop, flanks["three-frame mean"])
    for flank in ("frame before", "frame after"):
        for target in (loop, scan):  # fully sampled, and gridded
            warped = flanks[f"cascade: {flank}, warped"]
            assert psnr_db(target, warped) > psnr_db(target, flanks[flank])
    with pytest.raises(MismatchError, match="radial scans of 32 spokes"):
        enhance_slice(loop, model)
