"""The kinds of value that settings hold. Each refuses slips that would pass as something else."""

import json
import os
import re
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationInfo,
    field_validator,
)

from cinesr.dicom.cine.selection import Rules
from cinesr.dicom.headers.scanners import ScannerModel, ScannerRule

_VARIABLE = re.compile(r"\$[A-Za-z_{(]|%[A-Za-z_]{3,}%|\{\{")
_QUOTES = tuple("\"'\N{LEFT DOUBLE QUOTATION MARK}\N{LEFT SINGLE QUOTATION MARK}")
_ADDRESS = re.compile(r"@|\d+\.[\d*x]+\.[\d*x]|::|^localhost$")
_MAX_TESLA_OR_MM = 20
_NOT_A_BOOLEAN = "it cannot be true or false; leave it out for the default"


class Section(BaseModel):
    """A table of settings."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, allow_inf_nan=False
    )

    @field_validator("*", mode="before")
    @classmethod
    def _reject_boolean_for_number(cls, value: Any, info: ValidationInfo) -> Any:
        if (
            isinstance(value, bool)
            and cls.model_fields[info.field_name or ""].annotation is not bool
        ):
            raise ValueError(_NOT_A_BOOLEAN)
        return value


def matching(pattern: str, in_words: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"it must be {in_words}")
        return text

    return AfterValidator(check)


def plain_text(text: str) -> str:
    """Checks that text is meant as it stands, with no variables or quotes for a shell."""
    if not text.strip():
        raise ValueError("it is empty; leave it out for the default")
    if _VARIABLE.search(text):
        raise ValueError("variables are not expanded in it; write the value in full")
    if text.startswith(_QUOTES):
        raise ValueError("it has quotation marks inside its value")
    if text != text.strip() or not text.isprintable():
        raise ValueError("it has a space at one end, or a character that cannot be printed")
    return text


def local_path(value: Any) -> Any:
    """A path with `~` expanded. An absolute path that exists is meant, whatever it looks like."""
    if not isinstance(value, str | Path):
        return value
    try:
        if (path := Path(value).expanduser()).is_absolute() and os.path.lexists(path):
            return str(path)
    except RuntimeError:
        raise ValueError("its ~ names no user's home; write ~/FOLDER or the path in full") from None
    if re.match(r"[A-Za-z]:[\\/]|\\\\|\w+://", plain_text(str(value))):
        raise ValueError("it must be a path on this machine, such as /var/lib/cinesr")
    return str(path)


def _name_or_file(text: str) -> str:
    path = local_path(text)
    return str(path) if text.startswith("~") else text


def ae_title(text: str) -> str:
    if re.search("[,;]", text):
        raise ValueError('it holds several; write each by itself, as in ["MR1", "MR2"]')
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", text := text.strip()):  # PS3.5 table 6.2-1
        raise ValueError("an AE title has 1 to 16 ASCII characters, and no backslash")
    return plain_text(text)


def looks_like_an_address(text: str) -> bool:
    return bool(_ADDRESS.search(text))


def _exact_title(text: str) -> str:
    if re.search("[*?]", text) or looks_like_an_address(text):
        raise ValueError("it must be a whole AE title, with no wildcard and no address")
    return text


def _parse_list(value: Any) -> Any:
    """Parses a variable's list, written as JSON or with commas between the items."""
    if not isinstance(value, str):
        return value
    if value.lstrip().startswith("["):
        return TypeAdapter(list[Any]).validate_json(value)
    return [item.strip() for item in value.split(",") if item.strip()]


def _parse_table(value: Any) -> Any:
    """Parses a variable's table, written as JSON."""
    return json.loads(value) if isinstance(value, str) else value


def _reject_booleans_in(table: Any, kind: Any) -> None:
    given = table if isinstance(table, dict) else {}
    for field in fields(kind):
        if isinstance(given.get(field.name), bool) and not isinstance(field.default, bool):
            raise ValueError(f"for {field.name}, {_NOT_A_BOOLEAN}")


def _check_rules_shape(rules: Any) -> Any:
    _reject_booleans_in(rules, Rules)
    for name in ("scanners", "skip_scanners") if isinstance(rules, dict) else ():
        _scanner_tables(rules.get(name), f"rules.{name}")
    return rules


def _scanner_tables(entries: Any, name: str) -> Any:
    is_list = isinstance(entries, list | tuple)
    if entries is not None and not (is_list and not any(isinstance(e, str) for e in entries)):
        raise ValueError(f"write each entry as a table, under a line [[{name}]]")
    for entry in entries or ():
        _reject_booleans_in(entry, ScannerRule)
    return entries


def _check_scanner_rule(rule: ScannerRule) -> None:
    given = {field.name: getattr(rule, field.name) for field in fields(ScannerRule)}
    given = {name: value for name, value in given.items() if value is not None}
    if not given:
        raise ValueError("an entry has no condition, so it would fit every scanner")
    for name, value in given.items():
        if isinstance(value, str):
            if not value or value != value.strip():
                raise ValueError(f"{name} is empty, or has a space at one end")
            if re.search("[,;]", value):
                raise ValueError(f"{name} takes one name; write an entry for each")
        elif not 0 < value < _MAX_TESLA_OR_MM:
            raise ValueError(f"{name} must lie between 0 and {_MAX_TESLA_OR_MM}")
    if (rule.min_acquired_pixel_mm or 0) > (rule.max_acquired_pixel_mm or _MAX_TESLA_OR_MM):
        raise ValueError("min_acquired_pixel_mm is above max_acquired_pixel_mm")


def _scanner_model(entry: ScannerModel) -> ScannerModel:
    _check_scanner_rule(entry)
    return replace(entry, model=_name_or_file(entry.model))


def _check_rules_can_match(rules: Rules) -> Rules:
    """Refuses a rule that can match nothing, which would skip or pass every series unnoticed."""
    if not rules.views:
        raise ValueError("views is empty, so nothing would be enhanced")
    if (rules.max_study_age_days or 0) < 0:
        raise ValueError("max_study_age_days is negative; leave it out for no limit")
    for rule in rules.scanners + rules.skip_scanners:
        _check_scanner_rule(rule)
    for name, patterns in vars(rules).items():
        for pattern in patterns if isinstance(patterns, tuple) else ():
            of_senders = name.endswith("calling_aes")
            if not isinstance(pattern, str):
                continue
            if not pattern.strip():
                raise ValueError(f"{name} has an empty entry")
            if re.search("[,;]" if of_senders else r"\* *[,;] *\*", pattern):
                raise ValueError(f'{name} has several in one entry; write them as ["A", "B"]')
            if of_senders and looks_like_an_address(pattern):
                raise ValueError(f"{name} takes AE titles, with no address")
    return rules


ListFromText = BeforeValidator(_parse_list)
TableFromJson = BeforeValidator(_parse_table)
Text = Annotated[str, AfterValidator(plain_text)]
LocalPath = Annotated[Path, BeforeValidator(local_path)]
NameOrFile = Annotated[str, AfterValidator(_name_or_file)]
AeTitle = Annotated[str, AfterValidator(ae_title)]
CallingAeTitle = Annotated[AeTitle, AfterValidator(_exact_title)]
ScannerModels = Annotated[
    tuple[Annotated[ScannerModel, AfterValidator(_scanner_model)], ...],
    BeforeValidator(lambda entries: _scanner_tables(entries, "scanner_models")),
    ListFromText,
]
CheckedRules = Annotated[
    Rules,
    BeforeValidator(_check_rules_shape),
    TableFromJson,
    AfterValidator(_check_rules_can_match),
]
