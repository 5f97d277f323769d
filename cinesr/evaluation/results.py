"""What an evaluation found. `Results` is written as JSON; `Pictures` is for the report alone."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cinesr.evaluation.limits import Limits
from cinesr.evaluation.methods import ModelSettings
from cinesr.evaluation.metrics.edge import Edge
from cinesr.evaluation.metrics.quality import Quality
from cinesr.evaluation.metrics.sampling import Values
from cinesr.evaluation.metrics.volumes import Ventricle
from cinesr.evaluation.report.views import HeartView


@dataclass(frozen=True)
class HeldSlice:
    """A slice whose result the node would not send."""

    slice_number: int
    reason: str


@dataclass(frozen=True)
class Score:
    """The scores of one method in one case, over all studies."""

    case: str
    method: str
    quality: Quality | None
    """None for the original, and as acquired, where nothing sharper is known."""
    edge: Edge | None
    ventricles: tuple[Ventricle, ...]
    held: tuple[HeldSlice, ...]
    frame_ms: float


@dataclass(frozen=True)
class OverallScore:
    """The scores and cost of one method, over all cases."""

    method: str
    quality: Quality | None
    frame_ms: float
    parameters: int | None = None
    training_seconds: float | None = None
    training_cpu_seconds: float | None = None
    sha256: str | None = None


@dataclass(frozen=True, kw_only=True)
class Measures:
    """The measures of one study's short-axis stack.

    None stands for what its outlines cannot give.
    """

    edv_ml: float | None
    esv_ml: float | None
    ef_percent: float | None
    edge_width_mm: float | None
    noise_percent: float | None


@dataclass(frozen=True, kw_only=True)
class CaseMeasures(Measures):
    """The measures of a stack as one method shows it in one case."""

    case: str
    method: str
    matrix: tuple[int, int]
    """Frequency samples by phase lines."""
    held: int
    """The study's slices that the node would not send."""


@dataclass(frozen=True)
class FoundOutline:
    """The finder's outline in one image of the original."""

    slice_number: int
    """Its number in the stack, by depth."""
    frame_number: int
    phase: Literal["diastole", "systole"]
    area_mm2: float


@dataclass(frozen=True)
class StudyResult:
    """What was measured in one study."""

    number: int
    folder: str
    date: str | None
    patient_number: int
    scanner: str
    matrix: tuple[int, int]
    heartbeats: int | None
    """The heartbeats that a slice took, as acquired."""
    slices: int
    left_out: str | None
    """Why it has no volumes, and no part in a verdict."""
    trained: tuple[str, ...]
    """The models that were trained on this patient."""
    edge_from: Literal["contours", "finder"]
    outlines: tuple[FoundOutline, ...]
    original: Measures
    cases: tuple[CaseMeasures, ...]

    def has(self, case: str) -> bool:
        return any(each.case == case for each in self.cases)

    def case(self, case: str, method: str) -> CaseMeasures | None:
        """Its measures in one case, by one method.

        None where the study was acquired with no more lines than a protocol has.
        """
        return next((c for c in self.cases if (c.case, c.method) == (case, method)), None)


@dataclass(frozen=True)
class Agreement:
    """How a measure agrees with the full scan's, over studies (Bland and Altman)."""

    mean: float
    lower: float | None
    upper: float | None
    """The mean less and plus 1.96 standard deviations. One study has none."""


@dataclass(frozen=True)
class Check:
    """One measure's agreement with the full scans, and whether it meets its limit."""

    measure: str
    """The name of its limit."""
    limit: float
    short: Agreement | None
    sr: Agreement | None
    is_met: bool


@dataclass(frozen=True)
class ProtocolVerdict:
    """The verdict on one protocol, with one model, for one scanner."""

    scanner: str
    protocol: str
    model: str
    outcome: Literal["pass", "fail", "too few patients"]
    sentence: str
    patients: int
    study_numbers: tuple[int, ...]
    """The numbers of the studies that were compared."""
    held: int
    checks: tuple[Check, ...]


@dataclass(frozen=True)
class Results:
    """All that an evaluation found, as `results.json` has it."""

    version: str
    device: str
    slices: int
    every: int
    methods: tuple[OverallScore, ...]
    scores: tuple[Score, ...]
    data: str
    date: str
    enhancement: ModelSettings
    views: tuple[str, ...]
    finder_sha256: str
    limits: Limits
    verdicts: tuple[ProtocolVerdict, ...]
    warnings: tuple[str, ...]
    studies: tuple[StudyResult, ...]

    def score(self, case: str, method: str) -> Score:
        return {(score.case, score.method): score for score in self.scores}[case, method]


@dataclass(frozen=True)
class FigureData:
    """What is drawn for one case, by method, the original first."""

    case: str
    views: dict[str, HeartView]
    edges: dict[str, Values]


@dataclass(frozen=True)
class WorstCase:
    """One slice as the full scan, the short one and its SR show it, side by side."""

    study_number: int
    slice_number: int
    frames: NDArray[np.uint8]
    """(frames, rows, columns)."""
    outlined: NDArray[np.uint8]
    """(rows, columns, 3): diastole and systole, each image with its own outline."""


@dataclass
class Pictures:
    """The images that the report shows."""

    cases: list[FigureData] = field(default_factory=list)
    outlines: dict[int, bytes] = field(default_factory=dict)
    """A JPEG of each study's outlines, by its number."""
    worst: dict[tuple[str, str, str], WorstCase] = field(default_factory=dict)
    """The worst slice, by scanner, protocol and model."""
