from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from cinesr.phantom import Phantom
from tests.support.peers import MissingPeerError


@pytest.fixture(scope="session")
def patients(tmp_path_factory):
    """A folder with the cines of three patients."""
    folder = tmp_path_factory.mktemp("patients")
    for seed in range(3):
        Phantom(slices=2, phases=4, matrix=(64, 64), seed=seed).write(folder)
    return folder


@pytest.fixture(scope="session")
def vgg_folder():
    """VGG16's real weights, from Hugging Face or its cache."""
    try:
        return Path(hf_hub_download("timm/vgg16.tv_in1k", "model.safetensors")).parent
    except OSError as error:
        raise MissingPeerError("VGG16 cannot be fetched from Hugging Face") from error
