"""What a protocol must meet to pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

from cinesr.errors import CinesrError


@dataclass(frozen=True)
class Limits:
    """How far the SR of the short scan may lie from the full scan."""

    edv_percent: float = 5.0
    esv_percent: float = 10.0
    ef_points: float = 5.0
    """These three bound the limits of agreement, either way."""
    edge_percent: float = 20.0
    noise_percent: float = 25.0
    """These two bound the mean increase."""
    patients: int = 10
    """The fewest on which a protocol can pass."""


def parse_limits(changes: Sequence[str]) -> Limits:
    """The defaults, changed by lines such as `ef_points=3`."""
    names, limits = [each.name for each in fields(Limits)], {}
    for change in changes:
        name, _, text = (part.strip() for part in change.partition("="))
        if name not in names:
            raise CinesrError(f"The limit {change!r} is not NAME=VALUE, for {', '.join(names)}.")
        try:
            limits[name] = value = float(text)
        except ValueError:
            value = math.nan
        if name == "patients" and not (value >= 1 and value.is_integer()):
            raise CinesrError(f"The limit patients must be a whole number from 1, not {text!r}.")
        if not 0 <= value < math.inf:
            raise CinesrError(f"The limit {name} must be a number from 0, not {text!r}.")
    patients = int(limits.pop("patients", Limits.patients))
    return Limits(**limits, patients=patients)
