import pytest
import torch

from cinesr.models.octave.layers import RINGING, Context, Convolution, Ringing


@pytest.mark.parametrize("learning", [True, False])
def test_a_point_rings_along_its_own_row_and_column_and_fades_as_one_over_distance(learning):
    ringing = Ringing(3)
    gather, scatter = torch.zeros(2, 2 * RINGING, 3)
    gather[0, 0] = gather[RINGING, 0] = scatter[0, 1] = scatter[RINGING, 2] = 1
    ringing.load_state_dict({"gather": gather, "scatter": scatter})
    point = torch.zeros(1, 3, 5, 4)
    point[0, 0, 1, 0] = 1
    expected = point.clone()
    expected[0, 1, :, 0] = 0.6 * torch.tensor([1, 0, -1, 1 / 2, -1 / 3])
    expected[0, 2, 1, :] = 0.6 * torch.tensor([0, -1, 1 / 2, -1 / 3])
    torch.testing.assert_close(ringing(point.requires_grad_(learning)), expected)


@pytest.mark.parametrize("shape", [(1, 1), (2, 7), (9, 6), (12, 16)])
@pytest.mark.parametrize("factor", [0, 0.01, 50])
def test_context_keeps_any_shape_and_ignores_brightness(shape, factor):
    torch.manual_seed(0)
    context, features = Context(8), torch.randn(2, 8, *shape)
    assert context(features).shape == features.shape
    torch.testing.assert_close(
        context(factor * features), factor * context(features), rtol=1e-4, atol=1e-5 * factor
    )


def test_gains_folded_into_a_kernel_equal_those_applied_in_training():
    torch.manual_seed(0)
    convolution = Convolution(4, 4, (1, 3), 1.0, skip=True)
    features, gains = torch.randn(2, 4, 5, 6), torch.randn(2, 4)
    apart = [
        convolution.activated(*each) for each in zip(features.split(1), gains.split(1), strict=True)
    ]
    torch.testing.assert_close(torch.cat(apart), convolution.activated(features, gains))
