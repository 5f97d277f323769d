import pytest

from cinesr.errors import CinesrError
from cinesr.training.recipe import read_recipe

FOURIER = ["k-srnet", "kt-srnet", "k-unet", "kt-unet"]


@pytest.mark.parametrize("name", FOURIER)
def test_a_fourier_recipe_has_the_papers_values_at_full_width(name):
    recipe = read_recipe(name)
    assert (recipe.architecture, recipe.epochs, recipe.learning_rate) == (name, 25, 1e-4)
    assert recipe.network == {"factor": 4, "width": 64, "abutting_tiles": False}
    assert recipe.patience > 0
    assert recipe.lr_factor(0) == recipe.lr_factor(10_000) == 1


def test_the_cascade_has_two_phases_of_30_epochs():
    recipe = read_recipe("cascade", ["steps_per_epoch=10"])
    ratios = [alpha / beta for alpha, beta in map(recipe.weights, range(recipe.steps))]
    assert len(ratios) == 600
    assert min(ratios[:300]) >= 100
    assert max(ratios[300:]) <= 0.01


@pytest.mark.parametrize("name", [*FOURIER, "cascade"])
def test_a_short_recipe_keeps_the_schedule(name):
    assert read_recipe(f"{name}-short").epochs == read_recipe(name).epochs


def test_a_file_from_notepad_is_read_and_changed(tmp_path):
    (file := tmp_path / "mine.toml").write_bytes(b'\xef\xbb\xbfarchitecture = "cascade"\r\n')
    recipe = read_recipe(str(file), ["network.spokes=16", "vgg=/models/vgg 16", "alpha = [2, 0.1]"])
    assert (recipe.network["spokes"], recipe.vgg, recipe.alpha) == (16, "/models/vgg 16", (2, 0.1))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("k-unet", "epoch=3", "epoch: there is no such setting"),
        ("k-unet", "alpha=[1, 2]", "alpha: there is no such setting"),
        ("k-unet", "network.depth=3", "network.depth: there is no such setting"),
        ("k-unet", "network.factor=100", "network.factor: .* 64"),
        ("k-unet", "network.factor=1", "network.factor: .* 2"),
        ("k-unet", "network.width=1.5", "network.width: .* integer"),
        ("k-unet", "network=3", "network: .* dictionary"),
        ("k-unet", "learning_rate=inf", "learning_rate: .* finite"),
        ("k-unet", "architecture=unet", "architecture must be one of .*kt-unet"),
        ("default", "architecture=octave", '"denoising-octave".*Upgrading from 0.1.0'),
        ("k-unet", "epochs", "not NAME=VALUE"),
        ("k-unet", "net.width=3", "not NAME=VALUE"),
        ("default", "network.width=0", "network.width: .* greater than 0"),
        ("cascade", "epochs=5", "epochs: .* multiple of 2"),
        ("cascade", "vgg_layers=['relu5_3']", "vgg_layers.0: .*relu3_3"),
        ("nothing", "seed=1", "neither a file nor one of .*cascade"),
        (__file__, "seed=1", "cannot be read as TOML"),
    ],
)
def test_a_bad_recipe_is_refused_by_its_cause(name, change, words):
    with pytest.raises(CinesrError, match=words):
        read_recipe(name, [change])
