"""What a run leaves in its folder after each epoch, so that it can be watched and resumed."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.optim import Optimizer

from cinesr.errors import CinesrError

STATE = "resume.safetensors"


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    validation_gain_db: float
    seconds: float
    cpu_seconds: float


@dataclass(frozen=True)
class Run:
    folder: Path
    identity: dict[str, str]
    """What must be the same for a run to be taken up."""
    network: nn.Module
    optimizers: list[Optimizer]

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CinesrError(f"Cannot write to {self.folder}: {error.strerror}.") from None

    def save(self, history: list[Epoch]) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for number, optimizer in enumerate(self.optimizers):
            for parameter, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{number}/{parameter}/{name}": value for name, value in state.items()}
        epochs = json.dumps(list(map(asdict, history)), indent=1)
        (self.folder / "history.json").write_text(epochs)
        tensors = {name: value.contiguous() for name, value in tensors.items()}
        partial = self.folder / f"{STATE}.partial"
        partial.write_bytes(save(tensors, self.identity | {"history": epochs}))
        partial.replace(self.folder / STATE)

    def restore(self) -> list[Epoch]:
        """Takes up the run in the folder, if there is one, and returns its finished epochs."""
        with self.writing():
            self.folder.mkdir(parents=True, exist_ok=True)
        if not (path := self.folder / STATE).exists():
            return []
        try:
            with safe_open(path, "pt") as file:
                notes = file.metadata() or {}
        except (OSError, SafetensorError):
            raise CinesrError(f"{path} cannot be read; delete it to start again.") from None
        for name, value in self.identity.items():
            if notes.get(name, "") != value:
                raise CinesrError(f"{self.folder} holds a run with other {name}; choose another.")
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in load_file(path).items():
            group, _, name = key.rpartition("/")
            groups[group][name] = tensor
        self.network.load_state_dict(groups.pop("network"))
        states = [optimizer.state_dict() for optimizer in self.optimizers]
        for group, values in groups.items():
            number, parameter = map(int, group.split("/"))
            states[number]["state"][parameter] = values
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)
        return [Epoch(**epoch) for epoch in json.loads(notes["history"])]

    def draw(self, history: list[Epoch], samples: Tensor) -> None:
        """The curves, and (count, 3, rows, columns) as rows of inputs, outputs and targets."""
        figure = Figure(figsize=(9, 3.5))
        loss, gain = figure.subplots(1, 2, gridspec_kw={"bottom": 0.15, "wspace": 0.3})
        numbers = [epoch.number for epoch in history]
        loss.plot(numbers, [epoch.loss for epoch in history], ".-")
        loss.set(xlabel="epoch", ylabel="training loss")
        gain.plot(numbers, [epoch.validation_gain_db for epoch in history], ".-")
        gain.set(xlabel="epoch", ylabel="validation gain (dB)")
        figure.savefig(self.folder / "curves.png")

        scaled = samples / samples[:, 2:].amax((2, 3), keepdim=True)
        sheet = 255 * scaled.permute(1, 2, 0, 3).flatten(2).flatten(0, 1).clamp(0, 1)
        Image.fromarray(sheet.byte().cpu().numpy()).save(self.folder / "samples.png")
