"""Loads the settings. Flags override CINESR_* variables, which override the TOML file."""

import difflib
import os
import re
import tomllib
import unicodedata
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import (
    ValidationError,
)

from cinesr.dicom.cine.selection import Rules
from cinesr.dicom.headers.scanners import ScannerModel, ScannerRule
from cinesr.node.errors import SettingsError
from cinesr.node.settings import Settings
from cinesr.node.settings.peers import Destination
from cinesr.node.settings.secrets import secret_names, with_secret_files

PREFIX = "CINESR_"


def load_settings(config: Path | str | None = None, **flags: Any) -> Settings:
    """Merge the file (`config`, else CINESR_CONFIG), the variables and the flags not None."""
    variables = {
        name.removeprefix(PREFIX).lower(): value
        for name, value in os.environ.items()
        if name.startswith(PREFIX) and value  # Compose passes an unset variable as an empty one
    }
    named = variables.pop("config", None)
    config = config or named
    layers = {
        f"{{name}} in {config}": _read_toml(Path(config)) if config else {},
        f"{PREFIX}{{NAME}}": variables,
        "--{flag}": {name: value for name, value in flags.items() if value is not None},
    }
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for source, layer in layers.items():
        for name, value in with_secret_files(Settings, layer).items():
            values[name] = value
            spelt = source.replace("{NAME}", name.upper()).replace("{name}", name)
            sources[name] = spelt.replace("{flag}", name.replace("_", "-"))
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise SettingsError(_explain(error, sources)) from None


def clear_environment_settings() -> None:
    """Removes every CINESR_* variable from this process.

    For a node that must take nothing from this site's settings, such as the demo's.
    """
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except UnicodeError:
        raise SettingsError(f"The settings file {path} must be saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        pasted = re.search(r"(?m)^[^#\n]*?([\xa0\u200b\u2018\u2019\u201c\u201d])", text)
        hint = f" Retype its {unicodedata.name(pasted[1]).lower()}." if pasted else ""
        raise SettingsError(f"The settings file {path} is not valid TOML: {error}.{hint}") from None


def _explain(error: ValidationError, sources: dict[str, str]) -> str:
    """Names the first faulty setting, and never its value, which may be a secret."""
    fault = error.errors()[0]
    cause = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return f"The settings do not fit together: {cause}."
    top, *inner = fault["loc"]
    where = sources.get(str(top), str(top))  # a default can be at fault too
    if inner:
        parts = [f"entry {part + 1}" if isinstance(part, int) else part for part in inner]
        parts = [part for part in parts if part != "[key]"]
        where += f" ({', '.join(parts)})"
    if fault["type"] == "tuple_type":
        cause = 'it must be a list: ["A", "B"], or tables under double square brackets'
    if fault["type"] == "missing":
        return f"The setting {where} is missing."
    if fault["type"] not in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"The setting {where} is malformed: {cause[0].lower()}{cause[1:]}."
    name = str(fault["loc"][-1])
    if (top, name) == ("rules", "model") and len(inner) > 1:
        return f"The setting {where} is unknown; did you mean model_name, or [[scanner_models]]?"
    if inner and name in Settings.model_fields:
        return f"The setting {where} belongs above the first line in square brackets."
    model = Destination if inner else Settings
    known = [*model.model_fields, *(f"{secret}_file" for secret in secret_names(model))]
    if top in ("rules", "scanner_models"):
        table = ScannerModel if top != "rules" else ScannerRule if len(inner) > 1 else Rules
        known = [field.name for field in fields(table)]
    close = difflib.get_close_matches(name.lower(), known, 1)
    return f"The setting {where} is unknown" + (f"; did you mean {close[0]}?" if close else ".")
