import pytest
import torch

from cinesr.models.base import SrRequest
from cinesr.models.published.cascade import Cascade, RecursiveBlock, SpatialTransformer, warp


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_the_synthesis_has_the_papers_widths_and_each_block_two_sets_of_weights():
    blocks = [each for each in Cascade().synthesis.modules() if isinstance(each, RecursiveBlock)]
    widths = [32, 32, 64, 64, 128, 128]
    assert [block.first.out_channels for block in blocks] == widths + widths[::-1]
    block, used = blocks[0], []
    for layer in block.children():
        layer.register_forward_hook(lambda layer, *_: used.append(layer))
    block(torch.rand(1, 32, 4, 4))
    assert used == 2 * [block.first, block.second]


def test_a_patch_is_inpainted_without_a_look_at_it_and_pasted_back():
    transformer, frame = SpatialTransformer(4), torch.rand(2, 1, 40, 40)
    torch.nn.init.normal_(transformer.inpainting.last.weight)
    inside = torch.zeros(40, 40, dtype=torch.bool)
    inside[9:24, 12:27] = True
    pasted = transformer.inpaint(frame, 9, 12)
    assert torch.equal(pasted != frame, inside.expand_as(frame))
    assert torch.equal(transformer.inpaint(frame + inside, 9, 12), pasted)


@pytest.mark.parametrize("pooling", [1, 2, 4])
def test_a_flow_moves_an_image_by_the_same_distance_at_every_scale(pooling):
    image = torch.rand(1, 1, 32 // pooling, 48 // pooling)
    flow = torch.tensor([8.0, 4.0])[None, :, None, None].expand(1, 2, 32, 48)
    down, across = 4 // pooling, 8 // pooling
    torch.testing.assert_close(warp(image, flow)[..., :-down, :-across], image[..., down:, across:])


def test_before_training_it_averages_three_frames_of_any_size():
    frames = torch.rand(4, 21, 13)
    sharp = Cascade(width=2, growth=2).super_resolve(frames, SrRequest((21, 13), (21, 13)))
    torch.testing.assert_close(sharp, torch.stack([frames[:3].mean(0), frames[1:].mean(0)]))
