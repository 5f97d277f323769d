"""A commented settings file, made from the settings' own descriptions so that it is never stale."""

import json
import secrets
import textwrap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from cinesr.node.errors import SettingsError
from cinesr.node.settings import Settings
from cinesr.node.settings.loading import clear_environment_settings, load_settings
from cinesr.node.settings.peers import Destination, is_loopback
from cinesr.node.settings.secrets import secret_names
from cinesr.node.spool import open_private

_HEAD = """\
# Settings for cinesr. Use them with --config, or name this file in CINESR_CONFIG.
# Flags override CINESR_* variables, which override this file. Remove a "# " to change a default.
"""
_TABLES = {  # in TOML they must follow every plain setting
    "rules": "## Which series to enhance. Patterns are globs, such as *stress*.\n# [rules]",
    "sender_models": '## Other weights for some senders.\n# [sender_models]\n# MR1 = "default"',
    "scanner_models": "## Other weights for some scanners. The first entry that fits counts.\n"
    '# [[scanner_models]]\n# field_strength_t = 3\n# model = "default"',
    "destinations": "## A further destination. Repeat the table for each.\n# [[destinations]]",
}
_SCANNER_RULES = """\
## Only these scanners, or these protocols of them. Repeat the table for each. Any key may go.
## [[rules.skip_scanners]] takes the same keys. `cinesr inspect` shows a series' values.
# [[rules.scanners]]
# station = "MR1"
# model_name = "Avanto*"
# field_strength_t = 1.5
# min_acquired_pixel_mm = 2.5
# max_acquired_pixel_mm = 4.5"""
_EXAMPLES = {
    "max_study_age_days": 30,
    "pacs": "PACS@192.0.2.20:104",
    "fetch_from": "ARCHIVE@192.0.2.21:104",
    "http_host": "127.0.0.1",
    "name": "workstation",
    "address": "WORKSTATION@192.0.2.30:104",
    "url": "https://pacs.example.org/dicom-web",
}


def write_settings_file(file: Path, **chosen: Any) -> Path | None:
    """Writes a new settings file, and never replaces one.

    Returns the password file, if the console needs one.
    """
    chosen = {name: value for name, value in chosen.items() if value}
    password, password_file = secrets.token_urlsafe(18), file.absolute().with_suffix(".password")
    clear_environment_settings()  # the file must stand by itself
    settings = load_settings(**chosen, http_password=password)
    settings.check_exposure()
    texts = {}
    if not is_loopback(settings.console_host):
        texts[password_file] = password + "\n"
        chosen["http_password_file"] = password_file
    rules = [
        f"# {name} = {_toml(value or _EXAMPLES.get(name, value))}"
        for name, value in vars(settings.rules).items()
        if not name.endswith("scanners")
    ]
    tables = [
        "",
        _TABLES["rules"],
        *rules,
        "",
        _SCANNER_RULES,
        "",
        _TABLES["scanner_models"],
        "",
        _TABLES["sender_models"],
        "",
        _TABLES["destinations"],
        *_entries(Destination, {}),
    ]
    texts[file] = "\n".join([_HEAD.strip(), *_entries(Settings, chosen), *tables, ""])
    if taken := [path for path in texts if path.exists()]:
        raise SettingsError(f"{taken[-1]} exists already; edit it, or name another file.")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            with open(path, "x", encoding="utf-8", opener=open_private) as stream:
                stream.write(text)
    except OSError as error:
        raise SettingsError(f"Cannot write {file}: {error.strerror}.") from None
    return password_file if password_file in texts else None


def _entries(model: type[BaseModel], chosen: Mapping[str, Any]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        if name in _TABLES:
            continue
        yield ""
        yield from (f"## {line}" for line in textwrap.wrap(field.description or "", 96))
        default = field.default if field.default is not None and not field.is_required() else ""
        if name in secret_names(model):
            name, default = f"{name}_file", f"/etc/cinesr/{name}"
        line = f"{name} = {_toml(chosen.get(name, _EXAMPLES.get(name, default)))}"
        yield line if name in chosen else f"# {line}"


def _toml(value: object) -> str:
    """A string, number, boolean or list of them as TOML, which writes these as JSON does."""
    return json.dumps(to_jsonable_python(value), ensure_ascii=False)
