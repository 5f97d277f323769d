import pytest
import pytorch_msssim
import torch

from cinesr.phantom import Phantom
from cinesr.training.losses.ms_ssim import hybrid_loss, ms_ssim


def independent(first, second):
    weights = [0.0517, 0.3295, 0.3462, 0.2726]
    return pytorch_msssim.ms_ssim(first, second, data_range=1, weights=weights)


@pytest.fixture(scope="module")
def pair():
    """Larger than in training, because the other library refuses 160 pixels or fewer."""
    truth = torch.tensor(Phantom(phases=3, matrix=(176, 192)).frames())[None] / 1000
    noise = torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    return 0.8 * truth.roll(1, 3) + noise * torch.tensor([0.01, 0.05, 0.2])[:, None, None], truth


def test_each_frame_scores_as_in_an_independent_implementation(pair):
    frames = zip(*(each.split(1, 1) for each in pair), strict=True)
    theirs = [float(independent(*frame)) for frame in frames]
    assert ms_ssim(*pair)[0].tolist() == pytest.approx(theirs, abs=1e-4)
    assert theirs[0] > theirs[2] + 0.1


def test_the_three_frame_loss_and_its_gradient_survive_16_bit_training(pair):
    output, truth = pair[0].clone().requires_grad_(), pair[1]
    expected = (output - truth).abs().mean() + 1 - independent(output, truth)
    with torch.autocast("cpu", torch.bfloat16):
        loss = hybrid_loss(output, truth)
    assert loss.item() == pytest.approx(expected.item(), abs=1e-4)
    (ours,), (theirs,) = (torch.autograd.grad(each, output) for each in (loss, expected))
    assert (ours - theirs).norm() < 1e-2 * theirs.norm()


def test_blank_and_inverted_images_leave_the_gradient_finite(pair):
    truth = pair[1][..., :128, :128]
    for output in (torch.zeros_like(truth), 1 - truth):
        hybrid_loss(output.requires_grad_(), truth).backward()
        assert output.grad.isfinite().all()
