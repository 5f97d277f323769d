"""Measures a slice in every case and method, and keeps the measures but not the slice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median

import pydicom
import torch

from cinesr.evaluation.cases import Case, simulate
from cinesr.evaluation.methods import BICUBIC, ORIGINAL, ZERO_FILLING, Enlarged, enlarge
from cinesr.evaluation.metrics.contours import Outline
from cinesr.evaluation.metrics.edge import cast_rays, median_profile, summarise_edge
from cinesr.evaluation.metrics.flanks import flank_estimates
from cinesr.evaluation.metrics.locating import locate_ventricle
from cinesr.evaluation.metrics.quality import FrameScores, score_frames, summarise_quality
from cinesr.evaluation.metrics.sampling import Field, Values
from cinesr.evaluation.metrics.ventricle import mark_regions
from cinesr.evaluation.metrics.volumes import Area, summarise_ventricle
from cinesr.evaluation.report.views import View, view_of
from cinesr.evaluation.results import FigureData, Held, Overall, Score
from cinesr.folders import FolderLoop
from cinesr.models.inference import Model


@dataclass
class _Measures:
    """One method's measures in one case, slice by slice."""

    frames: list[FrameScores] = field(default_factory=list)
    profiles: list[Values] = field(default_factory=list)
    areas: dict[str, list[Area]] = field(default_factory=lambda: defaultdict(list))
    frame_ms: list[float] = field(default_factory=list)
    held: list[Held] = field(default_factory=list)
    view: View | None = None


class MetricsAccumulator:
    def __init__(self, models: Mapping[str, Model], cases: Sequence[Case]) -> None:
        self.models, self.slices, self.best_clarity = models, 0, -1.0
        self.tallies: dict[Case, dict[str, _Measures]] = {
            case: defaultdict(_Measures) for case in cases
        }

    def add(
        self, found: FolderLoop, number: int, outlines: list[Outline] | None, stack: str | None
    ) -> None:
        """Without `outlines`, the edge is sought in diastole and systole. The pictures show the
        slice with the clearest ventricle, whatever the methods make of it."""
        loop, grid, original = found.loop, found.loop.grid, torch.tensor(found.loop.pixels)
        circle, clarity = locate_ventricle(loop, 0)
        is_shown, self.best_clarity = clarity > self.best_clarity, max(clarity, self.best_clarity)
        if outlines is None:
            outlines = [circle, locate_ventricle(loop, len(original) // 3)[0]]
        truths = [Field.of(original[outline.frame], grid) for outline in outlines]
        rays = list(map(cast_rays, truths, outlines))
        regions = list(map(mark_regions, outlines)) if stack else []
        readings = [region.read(truth) for region, truth in zip(regions, truths, strict=False)]
        phase_axis = _phase_axis(found.paths[0])

        for case, tallies in self.tallies.items():
            scan = simulate(loop, case, phase_axis, seed=number)
            results = {ORIGINAL: Enlarged(original), **enlarge(scan, self.models)}
            if case.kind == "radial":
                estimates = flank_estimates(scan, self.models)
                results |= {name: Enlarged(frames) for name, frames in estimates.items()}
            for method, result in results.items():
                tally = tallies[method]
                tally.frame_ms.append(1000 * result.seconds / len(original))
                if result.held:
                    tally.held.append(Held(number, result.held))
                if method != ORIGINAL and not case.is_as_acquired:
                    tally.frames.append(score_frames(original, result.frames, loop.wraps))
                if is_shown:
                    tally.view = view_of(result.frames, grid, circle.endocardium.mean(0))
                for at, outline in enumerate(outlines):
                    image = Field.of(result.frames[outline.frame], grid)
                    tally.profiles.append(rays[at].profiles(image))
                    if stack:
                        pair = readings[at], regions[at].read(image)
                        tally.areas[stack].append(Area(stack, number, outline.frame + 1, *pair))
        self.slices += 1

    def scores(self, thicknesses_mm: Mapping[str, float]) -> tuple[Score, ...]:
        return tuple(
            Score(
                case.name,
                method,
                summarise_quality(tally.frames, tallies[ZERO_FILLING].frames),
                summarise_edge(tally.profiles, tallies[ZERO_FILLING].profiles),
                tuple(
                    summarise_ventricle(areas, thicknesses_mm.get(stack))
                    for stack, areas in tally.areas.items()
                ),
                tuple(tally.held),
                median(tally.frame_ms),
            )
            for case, tallies in self.tallies.items()
            for method, tally in tallies.items()
        )

    def overall(self) -> tuple[Overall, ...]:
        pooled: dict[str, _Measures] = defaultdict(_Measures)
        # Denoising gains so much that it would hide how well a model sharpens. So do streaks.
        simulated = [case for case in self.tallies if not case.is_as_acquired]
        clean = [case for case in simulated if case.kind not in ("noisy", "radial")]
        for case, tallies in self.tallies.items():
            for method in (ZERO_FILLING, BICUBIC, *self.models):
                tally = tallies[method]
                pooled[method].frames += tally.frames if case in clean or not clean else []
                pooled[method].frame_ms += tally.frame_ms
        rows = []
        for method, tally in pooled.items():
            quality = summarise_quality(tally.frames, pooled[ZERO_FILLING].frames)
            row = Overall(method, quality, median(tally.frame_ms))
            if model := self.models.get(method):
                row = replace(
                    row,
                    parameters=sum(each.numel() for each in model.network.parameters()),
                    training_seconds=model.checkpoint.card.training_seconds,
                    training_cpu_seconds=model.checkpoint.card.training_cpu_seconds,
                    sha256=model.checkpoint.sha256,
                )
            rows.append(row)
        return tuple(rows)

    def exhibits(self) -> list[FigureData]:
        return [
            FigureData(
                case.name,
                {method: tally.view for method, tally in tallies.items() if tally.view},
                {
                    method: median_profile(tally.profiles)
                    for method, tally in tallies.items()
                    if any(map(len, tally.profiles))
                },
            )
            for case, tallies in self.tallies.items()
        ]


def _phase_axis(image: Path) -> int:
    header = pydicom.dcmread(image, stop_before_pixels=True, force=True)
    return int(header.get("InPlanePhaseEncodingDirection") == "ROW")
