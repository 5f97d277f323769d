"""The checkpoint format: a safetensors file whose metadata says what it holds. Needs no torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, PositiveInt, ValidationError
from safetensors import SafetensorError, safe_open

from cinesr.dicom.headers.header import printable
from cinesr.errors import ModelError

SHIPPED = Path(__file__).with_name("weights")
METADATA_KEY = "cinesr"
Options = dict[str, bool | int | float]
WORSE_DB, WORSE_IN_A_CASE_DB = 0.1, 0.5
"""A model is worse than the shipped one if its PSNR is lower by more than these."""


class Comparison(BaseModel, frozen=True):
    """How a fine-tuned model did against the shipped one, on patients that it had not seen."""

    shipped_sha256: str
    patients: int
    slices: int
    difference_db: Annotated[dict[str, float], Field(min_length=1)]
    """In PSNR, by simulated case. Above 0, this model is the better."""
    held: int
    shipped_held: int
    """The results that the node would not have sent."""

    @property
    def mean_db(self) -> float:
        return fmean(self.difference_db.values())

    @property
    def is_worse(self) -> bool:
        least_db = min(self.difference_db.values())
        is_as_good = self.mean_db >= -WORSE_DB and least_db >= -WORSE_IN_A_CASE_DB
        return not is_as_good or self.held > self.shipped_held

    def __str__(self) -> str:
        case, least_db = min(self.difference_db.items(), key=lambda each: each[1])
        held = f", with {self.held} results held against {self.shipped_held}" * bool(self.held)
        return (
            f"{'worse' if self.is_worse else 'no worse'} than the shipped weights on "
            f"{self.patients} validation patient{'s' * (self.patients > 1)}: {self.mean_db:+z.2f} "
            f"dB on average, and {least_db:+z.2f} dB in {printable(case)}{held}"
        )


class ModelCard(BaseModel, frozen=True):
    """What a checkpoint says of itself."""

    format: Literal[1] = 1
    architecture: str
    options: Options
    """The arguments that build the network, among them what it was trained for."""
    training_steps: PositiveInt
    training_seconds: float
    """By the clock."""
    training_cpu_seconds: float | None = None
    """The processor's time, which other work on the machine does not lengthen."""
    recipe: dict[str, JsonValue] = {}
    training_patients: tuple[str, ...] = ()
    """Each one's `Patient.fingerprint`, with those of the weights that the run started from."""
    from_shipped: bool = False
    """The run, or an earlier one, started from the shipped weights."""
    comparison: Comparison | None = None


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    sha256: str
    card: ModelCard

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def is_shipped(self) -> bool:
        """Whether these are shipped weights: by content, so a copy counts."""
        return self.sha256 == find_checkpoint().sha256


def find_checkpoint(name_or_file: str | Path = "default") -> Checkpoint:
    """A shipped model by its name, or any checkpoint by its path."""
    shipped = {path.stem: path for path in SHIPPED.glob("*.safetensors")}
    path = shipped.get(str(name_or_file), Path(name_or_file)).absolute()
    if not path.is_file():
        names = ", ".join(sorted(shipped))
        raise ModelError(f"The model {name_or_file} is neither a file nor a shipped one ({names}).")
    try:
        with safe_open(path, "numpy") as file:
            card = ModelCard.model_validate_json((file.metadata() or {}).get(METADATA_KEY, ""))
        return Checkpoint(path, hashlib.sha256(path.read_bytes()).hexdigest(), card)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"The model {path} is not a readable safetensors file: {error}.") from None
    except ValidationError:
        raise ModelError(
            f"The model {path} was not trained by `cinesr train`, or was by a newer version."
        ) from None
