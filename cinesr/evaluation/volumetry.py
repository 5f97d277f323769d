"""One study's volumes and noise, measured by the same rule in the original and in every result."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import median

from torch import Tensor

from cinesr.evaluation.finder.outlining import area_mm2
from cinesr.evaluation.finder.tracing import Tracing
from cinesr.evaluation.metrics.noise import StaticTissue
from cinesr.evaluation.metrics.sampling import Points
from cinesr.evaluation.metrics.volumes import slice_spacing_mm
from cinesr.evaluation.results import FoundOutline, Measures
from cinesr.evaluation.studies import EvaluationStudy

MIN_SLICES, MIN_PHASES = 3, 4
PLAUSIBLE_EDV_ML = 10, 700
PLAUSIBLE_EF_PERCENT = 3, 95
MAX_ROUGHNESS = 0.3


@dataclass
class StackMeasurements:
    """The areas and noise in one rendering of a stack, by slice index.

    `--every` leaves some slices out.
    """

    areas_mm2: dict[int, dict[int, float]] = field(default_factory=dict)
    """The cavity's area, by slice and then by frame."""
    noise_percent: dict[int, float] = field(default_factory=dict)

    def in_frame(self, frame: int) -> dict[int, float]:
        return {at: areas[frame] for at, areas in self.areas_mm2.items() if frame in areas}


class Volumetry:
    """Collects one study's cavity areas, and sums them into volumes."""

    def __init__(self, study: EvaluationStudy, tracing: Tracing | None) -> None:
        self.study, self.tracing = study, tracing
        self.spacing_mm = slice_spacing_mm(study.depths_mm) or 0.0
        self.original = StackMeasurements()
        for at, outlines in tracing.outlines.items() if tracing else ():
            self.original.areas_mm2[at] = {o.frame: area_mm2(o.endocardium) for o in outlines}
        self.results: dict[tuple[str, str], StackMeasurements] = defaultdict(StackMeasurements)

    def read(
        self, at: int, case: str, method: str, frames: Tensor, still: StaticTissue | None
    ) -> dict[int, Points | None]:
        """Measures one traced slice of a result, and returns its outlines by frame."""
        assert self.tracing
        readings, outlines = self.results[case, method], self.tracing.slices[at].outline(frames)
        readings.areas_mm2[at] = {frame: area_mm2(border) for frame, border in outlines.items()}
        if still:
            readings.noise_percent[at] = still.noise_percent(frames)
        return outlines

    def measures(self, readings: StackMeasurements, edge_width_mm: float | None) -> Measures:
        """The stack's measures, from the original's readings or a result's."""
        edv, esv = (None, None) if self.why_unreliable() else self._volumes_ml(readings)
        noise = readings.noise_percent.values()
        return Measures(
            edv_ml=edv,
            esv_ml=esv,
            ef_percent=None
            if edv is None or esv is None
            else 100 * (1 - esv / edv)
            if edv
            else 0.0,
            edge_width_mm=edge_width_mm,
            noise_percent=median(noise) if noise else None,
        )

    def why_unreliable(self) -> str | None:
        """Why the original's outlines cannot be trusted."""
        study, tracing = self.study, self.tracing
        if not tracing:
            return "it has no short-axis stack"
        if study.stack_problem:
            return study.stack_problem
        if min(len(cine.slice.frames) for cine in study.stack) < MIN_PHASES:
            return f"it has fewer than {MIN_PHASES} phases"
        counts = [len(self.original.in_frame(f)) for f in (tracing.diastole, tracing.systole)]
        if counts[0] < MIN_SLICES or counts[1] < counts[0] / 2:
            return (
                f"the outlines are implausible: a ventricle was found in {counts[0]} of its "
                f"{len(study.stack)} slices in diastole, and in {counts[1]} in systole"
            )
        edv, esv = (volume or 0.0 for volume in self._volumes_ml(self.original))
        if not PLAUSIBLE_EDV_ML[0] <= edv <= PLAUSIBLE_EDV_ML[1]:
            return f"the outlines are implausible: they give an EDV of {edv:.0f} ml"
        if not PLAUSIBLE_EF_PERCENT[0] <= (ef := 100 * (1 - esv / edv)) <= PLAUSIBLE_EF_PERCENT[1]:
            return f"the outlines are implausible: they give an EF of {ef:z.0f}%"
        if tracing.roughness > MAX_ROUGHNESS and len(study.stack[0].slice.frames) >= 12:
            return "the outlines are implausible: their volume jumps from frame to frame"
        return None

    def found_outlines(self) -> tuple[FoundOutline, ...]:
        diastole = self.tracing and self.tracing.diastole
        return tuple(
            FoundOutline(at + 1, frame + 1, "diastole" if frame == diastole else "systole", area)
            for at, areas in self.original.areas_mm2.items()
            for frame, area in areas.items()
        )

    def _volumes_ml(self, readings: StackMeasurements) -> list[float | None]:
        """EDV and ESV by Simpson's rule. Slices not read are taken to differ as the others do."""
        volumes: list[float | None] = []
        for frame in (self.tracing.diastole, self.tracing.systole) if self.tracing else ():
            whole, ours = self.original.in_frame(frame), readings.in_frame(frame)
            same = sum(area for at, area in whole.items() if at in ours)
            whole_ml = sum(whole.values()) * self.spacing_mm / 1000
            volumes.append(whole_ml * sum(ours.values()) / same if same else None)
        return volumes
