"""The scanner that made an image, and how a site's rules name scanners and their protocols."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

_FIELD_TOLERANCE = 0.05  # Siemens' 3 T magnets state 2.89


@dataclass(frozen=True)
class Scanner:
    """A scanner, as far as a header names it."""

    station: str = ""
    model_name: str = ""
    field_strength_t: float | None = None


@dataclass(frozen=True)
class ScanParameters:
    """What a rule by scanner can see of a series."""

    scanner: Scanner
    acquired_pixel_mm: float | None
    """Along the coarser axis, which is where a fast protocol saves its time."""

    def __str__(self) -> str:
        scanner, tesla = self.scanner, self.scanner.field_strength_t
        pixel_mm = self.acquired_pixel_mm
        return ", ".join(
            [
                f'station "{scanner.station}"' if scanner.station else "no station name",
                f'model name "{scanner.model_name}"' if scanner.model_name else "no model name",
                f"{tesla:.3g} T" if tesla else "no field strength",
                f"acquired pixel {pixel_mm:.2f} mm" if pixel_mm else "no acquired matrix",
            ]
        )


@dataclass(frozen=True, kw_only=True)
class ScannerRule:
    """A site's rule by scanner. A scan fits if it meets every condition given.

    What a header leaves out meets none.
    """

    station: str | None = None
    model_name: str | None = None
    field_strength_t: float | None = None
    min_acquired_pixel_mm: float | None = None
    max_acquired_pixel_mm: float | None = None

    @property
    def names_pixel_size(self) -> bool:
        return bool(self.min_acquired_pixel_mm or self.max_acquired_pixel_mm)

    def fits(self, scan: ScanParameters) -> bool:
        scanner, pixel_mm = scan.scanner, scan.acquired_pixel_mm
        names = (self.station, scanner.station), (self.model_name, scanner.model_name)
        if any(glob and not (name and matches([glob], [name])) for glob, name in names):
            return False
        if self.field_strength_t and not math.isclose(
            scanner.field_strength_t or 0, self.field_strength_t, rel_tol=_FIELD_TOLERANCE
        ):
            return False
        least_mm, most_mm = self.min_acquired_pixel_mm, self.max_acquired_pixel_mm
        if not pixel_mm:
            return not self.names_pixel_size
        return (least_mm or 0) <= pixel_mm <= (most_mm or math.inf)


@dataclass(frozen=True, kw_only=True)
class ScannerModel(ScannerRule):
    """A rule by scanner, and the weights for the scans that it fits."""

    model: str


def matches(patterns: Iterable[str], texts: Iterable[str]) -> bool:
    """Whether any glob matches any of the texts, ignoring case."""
    return any(fnmatchcase(t.strip().casefold(), p.casefold()) for p in patterns for t in texts)
