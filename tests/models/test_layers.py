import pytest
import torch

from cinesr.models.octave import RINGING, Ringing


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
