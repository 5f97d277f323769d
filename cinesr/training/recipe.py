"""A recipe: the small TOML file that says what to train, and for how long."""

import tomllib
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from cinesr.errors import CinesrError

BUILT_IN = Path(__file__).with_name("recipes")


class Recipe(BaseModel, frozen=True, extra="forbid"):
    architecture: str
    network: dict[str, int | float] = {}
    epochs: PositiveInt
    steps_per_epoch: PositiveInt
    batch_size: PositiveInt
    learning_rate: PositiveFloat
    seed: NonNegativeInt = 0

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch


def read_recipe(name_or_file: str) -> Recipe:
    """A built-in recipe by its name, or any by its path."""
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    path = built_in.get(name_or_file, Path(name_or_file))
    if not path.is_file():
        names = ", ".join(sorted(built_in))
        raise CinesrError(f"The recipe {name_or_file} is neither a file nor one of {names}.")
    try:
        return Recipe.model_validate(tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        first = error.errors()[0]
        setting = ".".join(map(str, first["loc"]))
        raise CinesrError(f"In the recipe {path}, {setting}: {first['msg'].lower()}.") from None
    except (OSError, ValueError) as error:
        raise CinesrError(f"The recipe {path} cannot be read as TOML: {error}.") from None
