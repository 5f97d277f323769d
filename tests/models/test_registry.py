import pytest
import torch
from safetensors.torch import load_file, save_file

from cinesr.errors import ModelError
from cinesr.models.checkpoint import ModelCard, find_checkpoint
from cinesr.models.registry import (
    build_network,
    export_checkpoint,
    load_network,
    save_network,
)

OPTIONS = {"width": 4, "factor": 16, "abutting_tiles": False}


def saved(path, **changes):
    card = ModelCard(architecture="k-unet", options=OPTIONS, training_steps=1, training_seconds=1)
    save_network(build_network("k-unet", OPTIONS), card.model_copy(update=changes), path)
    return path


def test_an_export_is_the_same_network_at_half_the_size(tmp_path):
    whole, half = find_checkpoint(saved(tmp_path / "whole")), tmp_path / "half"
    export_checkpoint(whole, half)
    assert half.stat().st_size < 0.51 * whole.path.stat().st_size
    assert find_checkpoint(half).card == whole.card
    weights = load_network(find_checkpoint(half)).state_dict()
    torch.testing.assert_close(dict(weights), load_file(whole.path), rtol=1e-3, atol=1e-6)


def test_the_papers_tiles_are_chosen_by_an_export(tmp_path):
    export_checkpoint(find_checkpoint(saved(tmp_path / "plain")), tmp_path / "tiled", True)
    assert load_network(find_checkpoint(tmp_path / "tiled")).abutting_tiles
    with pytest.raises(ModelError, match="does not work in tiles"):
        export_checkpoint(find_checkpoint(), tmp_path / "other", True)
    with pytest.raises(ModelError, match="Cannot write"):
        export_checkpoint(find_checkpoint(), tmp_path / "absent/other")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architecture": "newer"}, "'newer' is not one of"),
        ({"architecture": "k-srnet"}, "do not fit"),
        ({"options": {"width": 5}}, "do not fit"),
        ({"options": OPTIONS | {"factor": 0}}, "do not fit"),
        ({"options": OPTIONS | {"colour": 1}}, "do not fit"),
        ({"format": 2}, "newer version"),
    ],
)
def test_a_checkpoint_that_belies_its_weights_is_refused(tmp_path, changes, words):
    with pytest.raises(ModelError, match=words):
        load_network(find_checkpoint(saved(tmp_path / "model", **changes)))


def test_other_files_are_refused_by_name(tmp_path):
    with pytest.raises(ModelError, match="neither a file nor a shipped one"):
        find_checkpoint(tmp_path)
    torch.save({}, tmp_path / "pickle.pt")
    with pytest.raises(ModelError, match=r"pickle\.pt is not a readable safetensors file"):
        find_checkpoint(tmp_path / "pickle.pt")
    save_file({"weight": torch.ones(1)}, tmp_path / "foreign")
    with pytest.raises(ModelError, match="not trained by `cinesr train`"):
        find_checkpoint(tmp_path / "foreign")
