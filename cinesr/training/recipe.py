"""A recipe: the small TOML file that says what to train, and for how long.

For a published method, whatever the file leaves out has the paper's value.
"""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from cinesr.errors import CinesrError
from cinesr.models.checkpoint import Checkpoint, Options
from cinesr.models.published.cascade import CELL
from cinesr.models.registry import options_of
from cinesr.models.strength import DENOISING_ARCHITECTURE
from cinesr.training.losses.perceptual import Layer

BUILT_IN = Path(__file__).with_name("recipes")


class Recipe(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    architecture: str
    network: Options = Field({}, validate_default=True)
    epochs: PositiveInt
    steps_per_epoch: NonNegativeInt = 0
    """With 0, an epoch draws as many examples as there are frames to learn from."""
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    patience: NonNegativeInt = 0
    """Stops after so many epochs without a better validation, and keeps the best. 0 never stops."""
    seed: NonNegativeInt = 0

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @field_validator("network", mode="before")
    @classmethod
    def _complete(cls, options: object, info: ValidationInfo) -> Options:
        return options_of(info.data["architecture"]).model_validate(options).model_dump()


class PublishedRecipe(Recipe, frozen=True):
    batch_size: PositiveInt = 16
    learning_rate: PositiveFloat = 1e-4
    anneal: bool = False
    """The learning rate rises at first and falls to zero at the end, which suits a short run."""
    still_share: Annotated[float, Field(ge=0, le=1)] = 0
    validation_frames: PositiveInt = 256

    def lr_factor(self, step: int) -> float:
        return min((step + 1) / 50, 1, 2 * (1 - step / self.steps)) if self.anneal else 1


class FourierRecipe(PublishedRecipe, frozen=True):
    epochs: PositiveInt = 25
    patience: NonNegativeInt = 5


class CascadeRecipe(PublishedRecipe, frozen=True):
    epochs: Annotated[int, Field(gt=0, multiple_of=2)] = 60
    """Half of them for each phase."""
    alpha: tuple[PositiveFloat, PositiveFloat] = (1, 0.001)
    beta: tuple[PositiveFloat, PositiveFloat] = (0.001, 1)
    crop: Annotated[int, Field(ge=32, multiple_of=CELL)] = 128
    vgg: str = "timm/vgg16.tv_in1k"
    vgg_layers: Annotated[tuple[Layer, ...], Field(min_length=1)] = ("relu1_1", "relu2_2")

    def weights(self, step: int) -> tuple[float, float]:
        """The weights of the transformers' losses, and of the synthesis loss."""
        phase = 2 * step // self.steps
        return self.alpha[phase], self.beta[phase]


RECIPES: dict[str, type[Recipe]] = {
    DENOISING_ARCHITECTURE: Recipe,
    **dict.fromkeys(["k-srnet", "kt-srnet", "k-unet", "kt-unet"], FourierRecipe),
    "cascade": CascadeRecipe,
}


def read_recipe(
    name_or_file: str, changes: Sequence[str] = (), start: Checkpoint | None = None
) -> Recipe:
    """A built-in recipe by its name, or any by its path, changed by lines such as `seed=1`.

    To fine-tune `start`, the network is its own, and the table `fine_tuning` overrides the rest.
    """
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    path = built_in.get(name_or_file, Path(name_or_file))
    if not path.is_file():
        names = ", ".join(sorted(built_in))
        raise CinesrError(f"The recipe {name_or_file} is neither a file nor one of {names}.")
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise CinesrError(f"The recipe {path} cannot be read as TOML: {error}.") from None
    if not isinstance(fine_tuning := settings.pop("fine_tuning", {}), dict):
        raise CinesrError(f"In the recipe {name_or_file}, fine_tuning must be a table.")
    if start:
        settings |= fine_tuning | {"network": dict(start.card.options)}
    for change in changes:
        _apply(change, settings)
    if (architecture := str(settings.get("architecture"))) == "octave":
        raise CinesrError(
            f'In the recipe {name_or_file}, the architecture "octave" can no longer be trained. '
            f'Write "{DENOISING_ARCHITECTURE}", remove network.frames, and start in a new folder, '
            'as "Upgrading from 0.1.0" in the changelog says.'
        )
    if architecture not in RECIPES:
        names = ", ".join(RECIPES)
        raise CinesrError(f"In the recipe {name_or_file}, architecture must be one of {names}.")
    if start and (architecture, settings["network"]) != (
        start.card.architecture,
        start.card.options,
    ):
        raise CinesrError(
            f"The weights {start.name} are for the network {start.card.architecture}, as it is. "
            "To fine-tune them, the recipe must name that, and no change may reshape it."
        )
    try:
        return RECIPES[architecture].model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        setting = ".".join(map(str, first["loc"]))
        words = "there is no such setting" if first["type"] == "extra_forbidden" else first["msg"]
        raise CinesrError(f"In the recipe {name_or_file}, {setting}: {words.lower()}.") from None


def _apply(change: str, settings: dict[str, Any]) -> None:
    name, equals, text = change.partition("=")
    *tables, key = name.strip().split(".")
    table = settings.setdefault("network", {}) if tables == ["network"] else settings
    if not equals or not isinstance(table, dict) or (tables and table is settings):
        raise CinesrError(f"The change {change!r} is not NAME=VALUE or network.NAME=VALUE.")
    try:
        table[key] = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:  # a shell takes the quotes off a string
        table[key] = text
