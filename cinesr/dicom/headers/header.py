"""What is known of an instance without its pixels. It holds no patient's name or ID."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import cache
from hashlib import sha256
from typing import Any, ClassVar, Self

from cinesr.dicom.geometry import Grid
from cinesr.dicom.headers.scanners import Scanner, ScanParameters

SOFTWARE = "cinesr"
"""How a derived image names its maker, and so how our own output is recognised."""

# The fields that release 0.1.0 stored under another key, which they keep in JSON.
_KEYS = {
    "acquisition_time_s": "clock_s",
    "cyclic": "wraps",
    "rr_interval_ms": "beat_ms",
    "unreadable_cine_image": "leaves_hole",
}


def short_hash(*parts: object) -> str:
    return sha256(ascii(parts).encode()).hexdigest()[:32]


def printable(text: str) -> str:
    """The text with spaces for control characters.

    They would act on terminals and logs, and PostgreSQL refuses a NUL.
    """
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


class JsonSerializable:
    """A frozen dataclass that can be stored as JSON. A field added later needs a default."""

    __pydantic_config__: ClassVar[Any] = {"alias_generator": lambda name: _KEYS.get(name, name)}

    def to_json(self) -> str:
        return str(_adapter(type(self)).dump_json(self, by_alias=True).decode())

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        record: Self = _adapter(cls).validate_json(text)
        return record


def _new_adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter  # slow to import, and only the node stores records

    return TypeAdapter(kind)


_adapter: Callable[[type], Any] = cache(_new_adapter)


@dataclass(frozen=True)
class Frame:
    """One picture: a classic image, or one frame of a multi-frame instance."""

    instance_uid: str
    index: int  # within the instance, from 0
    grid: Grid
    number: int = 0  # InstanceNumber, counted on through the frames of a multi-frame series
    acquired_matrix: tuple[int, int] | None = None
    trigger_ms: float | None = None  # since the R wave
    acquisition_time_s: float | None = None  # since midnight
    temporal_position: int = 0
    phase_count: int = 0  # 0 if not stated
    rr_interval_ms: float | None = None
    retrospective: bool | None = None
    echo_ms: float | None = None
    inversion_ms: float | None = None
    radial: bool = False

    @property
    def acquired_pixel_mm(self) -> float | None:
        """The acquired pixel size along the coarser axis, by the header's own matrix."""
        if not self.acquired_matrix:
            return None
        sides = zip(self.grid.field_of_view_mm, self.acquired_matrix, strict=True)
        return round(max(side_mm / samples for side_mm, samples in sides), 2)


@dataclass(frozen=True)
class ConcatenationPart:
    """One of the instances that a multi-frame image was split into (PS3.3 7.5.1)."""

    concatenation_uid: str
    min_parts: int  # the total is optional, and then its own number is all that is known


@dataclass(frozen=True)
class Header(JsonSerializable):
    """The attributes of one instance that selection and grouping need."""

    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str
    study_instance_uid: str
    series_key: str
    """A hash of patient, study and series, so two patients never share one."""
    frame_of_reference_uid: str = ""
    series_number: int | None = None
    description: str = ""
    protocol: str = ""
    study_date: str = ""
    own_output: bool = False
    unsuitable: str | None = None
    """Why no rule could make this a cine to enhance. If set, `frames` may be empty."""
    flow: bool = False
    """Velocity was encoded, which shows that its whole series measures flow."""
    unreadable_cine_image: bool = False
    """It is unsuitable only because it cannot be placed or decoded, so its cine would lack it.

    If only its pixels are at fault, `frames` has its first, to show where it belongs.
    """
    slice_count: int = 0
    frames: tuple[Frame, ...] = ()
    """Its magnitude frames."""
    protocol_names_exam: bool = False
    """GE's protocol is the whole examination's, such as "Aortic valve" or "Stress perfusion"."""
    identity: str = ""
    """Its `patient_identity_hash`. Release 0.1.0 stored none."""
    slice_spacing_mm: float | None = None
    slice_thickness_mm: float | None = None
    scanner: Scanner = Scanner()  # noqa: RUF009 (it is frozen)
    part: ConcatenationPart | None = None

    @property
    def scan(self) -> ScanParameters:
        return ScanParameters(
            self.scanner, self.frames[0].acquired_pixel_mm if self.frames else None
        )

    @property
    def series_names(self) -> tuple[str, ...]:
        """The names that speak of this series alone."""
        return (self.description,) + (() if self.protocol_names_exam else (self.protocol,))

    @property
    def label(self) -> str:
        """The series' number and description, as a technologist would know it."""
        number = "without a number" if self.series_number is None else self.series_number
        return f"series {number}" + (f' "{self.description}"' if self.description else "")

    @property
    def study_day(self) -> date | None:
        try:
            return date.fromisoformat(self.study_date.replace(".", ""))
        except ValueError:
            return None
