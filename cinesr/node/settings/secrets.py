"""Any secret setting NAME may be given as NAME_file, the way Docker and systemd hand them over."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, SecretStr

from cinesr.node.errors import SettingsError
from cinesr.node.settings.values import local_path


def secret_names(model: type[BaseModel]) -> list[str]:
    fields = model.model_fields.items()
    return [name for name, field in fields if SecretStr in get_args(field.annotation)]


def with_secret_files(model: type[BaseModel], values: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(values)
    for name in secret_names(model):
        if (path := result.pop(f"{name}_file", None)) is None:
            continue
        if name in result:
            raise SettingsError(f"Set {name} or {name}_file, not both.")
        try:
            result[name] = Path(local_path(str(path))).read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text")
            raise SettingsError(f"Cannot read {name}_file, {path}: {cause}.") from None
        except ValueError as error:
            raise SettingsError(f"The setting {name}_file is malformed: {error}.") from None
        if not result[name]:
            raise SettingsError(f"The file of {name}_file, {path}, is empty.")
    return result
