import numpy as np
import pytest
import torch

from cinesr.training import pool
from cinesr.training.corpus import Corpus, TrainingLoop
from cinesr.training.examples import draw_example, known_frequencies
from cinesr.training.pool import ExamplePool


@pytest.fixture(scope="module")
def corpus():
    pixels = 0.3 + torch.rand(1, 48, 48, generator=torch.Generator().manual_seed(0))
    return Corpus([[TrainingLoop(pixels.expand(4, -1, -1), (48, 32))]], [])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_batch_follows_from_its_step_after_the_pool_has_been_renewed(corpus, device, monkeypatch):
    monkeypatch.setattr(pool, "MIN_CHUNKS", 2)
    monkeypatch.setattr(pool, "DRAWS_A_CHUNK", 3)
    unbroken, resumed = (ExamplePool(corpus, 0, 3, torch.device(device)) for _ in range(2))
    *_, before, batch = map(unbroken.draw, range(4))
    assert all(map(torch.equal, batch.tensors(), resumed.draw(3).tensors()))
    assert not torch.equal(batch.scan, before.scan)


def test_a_batch_begins_with_pairs_of_the_same_frame(corpus):
    examples = ExamplePool(corpus, 0, 20, torch.device("cpu"))
    plain, marked, *_ = examples.draw(0).target.split(examples.pairs)
    assert examples.pairs == 2
    assert not torch.equal(plain, marked)
    assert (plain - marked).abs().median() == 0


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("axes", [[], [-2], [-1], [-2, -1]])
def test_the_known_frequencies_are_mirrored_with_the_image(corpus, axes, transposed):
    [example] = draw_example(corpus.patients[0][0], np.random.default_rng(0))
    turned = torch.tensor([[3.0, 2.0], [-1.0, 4.0]]).expand_as(example.to_source_band)
    example = type(example)(*example.tensors()[:-1], turned)

    def low_pass(each):
        known = known_frequencies(each.to_source_band, each.target.shape[-1])
        return torch.fft.irfft2(torch.fft.rfft2(each.target) * known)

    expected = low_pass(example).flip(axes)
    actual = low_pass(example.mirrored(axes, transposed))
    torch.testing.assert_close(actual, expected.mT if transposed else expected)
