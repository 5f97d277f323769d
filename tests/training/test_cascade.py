import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch.nn import functional

from cinesr.errors import CinesrError
from cinesr.models.published.cascade import Cascade
from cinesr.training.losses.perceptual import PerceptualLoss
from cinesr.training.methods.cascade import CascadeMethod
from cinesr.training.recipe import read_recipe

VGG = "timm/vgg16.tv_in1k"


def test_the_perceptual_loss_compares_vgg16_features_fetched_or_from_a_folder(vgg_folder):
    with safe_open(vgg_folder / "model.safetensors", "pt") as file:
        layers = [
            [file.get_tensor(f"features.{n}.{p}") for p in ("weight", "bias")] for n in (0, 2, 5, 7)
        ]

    def relu2_2(grey):
        statistics = [(0.485, 0.229), (0.456, 0.224), (0.406, 0.225)]
        features = torch.cat([(grey - mean) / spread for mean, spread in statistics], 1)
        for number, layer in enumerate(layers):
            features = functional.max_pool2d(features, 2) if number == 2 else features
            features = functional.conv2d(features, *layer, padding=1).relu()
        return features

    images = torch.rand(3, 2, 1, 15, 15, generator=torch.Generator().manual_seed(0))
    expected = sum(functional.mse_loss(relu2_2(each), relu2_2(images[0])) for each in images[1:])
    for source in (VGG, str(vgg_folder)):
        loss = PerceptualLoss(source, ["relu2_2"])
        torch.testing.assert_close(loss(images[1:], images[0]), expected, rtol=1e-4, atol=0)


def test_missing_or_foreign_weights_are_named(tmp_path):
    with pytest.raises(CinesrError, match="no such folder: set the recipe's vgg"):
        PerceptualLoss(str(tmp_path / "absent"), ["relu1_1"])
    for _ in range(2):
        with pytest.raises(CinesrError, match="no VGG16 weights in"):
            PerceptualLoss(str(tmp_path), ["relu1_1"])
        save_file({"features.0.weight": torch.zeros(1)}, tmp_path / "model.safetensors")


def test_the_losses_are_the_papers_sums_and_training_is_end_to_end(vgg_folder):
    torch.manual_seed(0)
    network = Cascade(width=2, growth=2)
    recipe = read_recipe("cascade", [f"vgg={vgg_folder}", "vgg_layers=['relu1_1']"])
    method = CascadeMethod(recipe, network, None, None, torch.device("cpu"))
    compared = []
    method.perceptual.register_forward_hook(
        lambda _, pair, loss: compared.append((len(pair[0]), pair[0].shape[-1], loss.item()))
    )
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.2)
    transformers, synthesis = method.losses(torch.rand(2, 4, 32, 32), np.random.default_rng(0))

    # Three patches; three transformers x three steps at each of three scales; the output.
    assert [each[:2] for each in compared] == [*3 * [(1, 15)], (9, 8), (9, 16), (9, 32), (1, 32)]
    assert transformers.item() == pytest.approx(sum(each[2] for each in compared[:-1]))
    synthesis.backward()
    assert all(each.grad.any() for each in network.transformers.parameters())
