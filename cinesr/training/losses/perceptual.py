"""The perceptual loss (Johnson et al., ECCV 2016), on VGG16's ImageNet weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

import torch
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from cinesr.errors import CinesrError

Layer = Literal["relu1_1", "relu1_2", "relu2_1", "relu2_2", "relu3_1", "relu3_2", "relu3_3"]
"""Those that still have 3 x 3 pixels of an erased patch of 15 x 15."""
FILE = "model.safetensors"
MEAN, SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class PerceptualLoss(nn.Module):
    def __init__(self, name_or_folder: str, layers: Sequence[Layer]) -> None:
        super().__init__()
        stages: list[nn.Module] = []
        self.compared, width = set(), 3
        names = get_args(Layer)
        for name in names[: max(map(names.index, layers)) + 1]:
            if name.endswith("_1") and stages:
                stages.append(nn.MaxPool2d(2))
            inputs, width = width, 32 * 2 ** int(name[4])
            stages += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(inplace=True)]
            if name in layers:
                self.compared.add(stages[-1])
        self.features = nn.Sequential(*stages)
        path = _find_weights(name_or_folder)
        try:
            with safe_open(path, "pt") as file:
                self.load_state_dict({key: file.get_tensor(key) for key in self.state_dict()})
        except (OSError, SafetensorError, RuntimeError):
            raise CinesrError(f"There are no VGG16 weights in {path}.") from None
        self.requires_grad_(False)

    def forward(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The sum, over (count, batch, 1, rows, columns), of each one's distance from `target`."""
        distances = [
            (ours.unflatten(0, (len(outputs), -1)) - theirs).square().mean(dtype=torch.float32)
            for ours, theirs in zip(
                self._vgg_features(outputs.flatten(0, 1)), self._vgg_features(target), strict=True
            )
        ]
        return len(outputs) * torch.stack(distances).mean()

    def _vgg_features(self, images: Tensor) -> list[Tensor]:
        features = (images - MEAN.to(images)) / SPREAD.to(images)
        features, seen = features.contiguous(memory_format=torch.channels_last), []
        for stage in self.features:
            features = stage(features)
            if stage in self.compared:
                seen.append(features)
        return seen


def _find_weights(name_or_folder: str) -> Path:
    if (folder := Path(name_or_folder).expanduser()).is_dir():
        return folder / FILE
    try:
        return Path(hf_hub_download(name_or_folder, FILE))
    except (OSError, ValueError):
        raise CinesrError(
            f"VGG16 cannot be fetched from Hugging Face as {name_or_folder}, and there is no such "
            f"folder: set the recipe's vgg to a folder that holds its {FILE}."
        ) from None
