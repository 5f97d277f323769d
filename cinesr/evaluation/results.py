"""What an evaluation found. All but the pictures' material is written as JSON."""

from dataclasses import dataclass

from cinesr.evaluation.metrics.edge import Edge
from cinesr.evaluation.metrics.quality import Quality
from cinesr.evaluation.metrics.sampling import Values
from cinesr.evaluation.metrics.volumes import Ventricle
from cinesr.evaluation.report.views import View


@dataclass(frozen=True)
class Held:
    slice_number: int
    reason: str


@dataclass(frozen=True)
class Score:
    """One method in one case."""

    case: str
    method: str
    quality: Quality | None
    """None for the original, and as acquired, where nothing sharper is known."""
    edge: Edge | None
    ventricles: tuple[Ventricle, ...]
    held: tuple[Held, ...]
    frame_ms: float


@dataclass(frozen=True)
class Overall:
    """One method in all cases."""

    method: str
    quality: Quality | None
    frame_ms: float
    parameters: int | None = None
    training_seconds: float | None = None
    training_cpu_seconds: float | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Results:
    version: str
    device: str
    slices: int
    every: int
    methods: tuple[Overall, ...]
    scores: tuple[Score, ...]

    def score(self, case: str, method: str) -> Score:
        return {(score.case, score.method): score for score in self.scores}[case, method]


@dataclass(frozen=True)
class FigureData:
    """What is drawn for one case, by method, the original first."""

    case: str
    views: dict[str, View]
    edges: dict[str, Values]
