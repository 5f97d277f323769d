"""Pools the researchers' measures over all slices, and keeps the measures but not the slices."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import median

import numpy as np
import torch

from cinesr.dicom.cine.loop import CineLoop
from cinesr.evaluation.cases import Case
from cinesr.evaluation.methods import BICUBIC, ORIGINAL, ZERO_FILLING, Enlarged
from cinesr.evaluation.metrics.contours import Outline
from cinesr.evaluation.metrics.edge import (
    RayMeasures,
    Rays,
    cast_rays,
    measure_rays,
    median_profile,
    summarise_edge,
)
from cinesr.evaluation.metrics.quality import FrameScores, score_frames, summarise_quality
from cinesr.evaluation.metrics.sampling import ContinuousImage, Values
from cinesr.evaluation.metrics.ventricle import RegionMeasures, Regions, mark_regions
from cinesr.evaluation.metrics.volumes import OutlinedImage, summarise_ventricle
from cinesr.evaluation.protocols import Protocol
from cinesr.evaluation.report.views import HeartView, heart_view
from cinesr.evaluation.results import FigureData, HeldSlice, OverallScore, Score
from cinesr.models.inference import Model


@dataclass(frozen=True)
class Reference:
    """An original slice, and the places where every method's result is compared with it."""

    number: int
    loop: CineLoop
    outlines: Sequence[Outline]
    contours_folder: str | None
    """Where the outlines come from, unless they are the finder's."""
    display_priority: float
    """The pictures show the slice in which this is highest."""

    @cached_property
    def frames(self) -> torch.Tensor:
        return torch.tensor(self.loop.pixels)

    @cached_property
    def fields(self) -> list[ContinuousImage]:
        return [
            ContinuousImage.of(self.frames[outline.frame], self.loop.grid)
            for outline in self.outlines
        ]

    @cached_property
    def rays(self) -> list[Rays]:
        return list(map(cast_rays, self.fields, self.outlines))

    @cached_property
    def regions(self) -> list[Regions]:
        return list(map(mark_regions, self.outlines))

    @cached_property
    def readings(self) -> list[RegionMeasures]:
        return list(map(Regions.read, self.regions, self.fields))

    @property
    def centre(self) -> Values:
        if self.outlines:
            return np.asarray(self.outlines[0].endocardium.mean(0))
        return np.asarray(np.divide(self.loop.grid.field_of_view_mm, 2))


@dataclass
class _Measures:
    """One method's measures in one case."""

    frames: list[FrameScores] = field(default_factory=list)
    profiles: list[Values] = field(default_factory=list)
    """The rays of the study in hand; `edges` has the earlier ones."""
    edges: list[RayMeasures] = field(default_factory=list)
    areas: dict[str, list[OutlinedImage]] = field(default_factory=lambda: defaultdict(list))
    frame_ms: list[float] = field(default_factory=list)
    held: list[HeldSlice] = field(default_factory=list)
    view: HeartView | None = None
    display_priority: float = -np.inf


class MetricsAccumulator:
    """Collects every method's measures in every case, slice by slice."""

    def __init__(self, models: Mapping[str, Model], cases: Sequence[Case | Protocol]) -> None:
        self.models = models
        self.measures: dict[Case | Protocol, dict[str, _Measures]] = {
            case: defaultdict(_Measures) for case in cases
        }

    def add(
        self, reference: Reference, case: Case | Protocol, results: Mapping[str, Enlarged]
    ) -> None:
        original, grid = reference.frames, reference.loop.grid
        for method, result in {ORIGINAL: Enlarged(original), **results}.items():
            measures = self.measures[case][method]
            measures.frame_ms.append(1000 * result.seconds / len(original))
            if result.held:
                measures.held.append(HeldSlice(reference.number, result.held))
            if method != ORIGINAL and case != Case(1):
                measures.frames.append(score_frames(original, result.frames, reference.loop.cyclic))
            if reference.display_priority > measures.display_priority:
                measures.view = heart_view(result.frames, grid, reference.centre)
                measures.display_priority = reference.display_priority
            for at, outline in enumerate(reference.outlines):
                is_new = method != ORIGINAL
                image = (
                    ContinuousImage.of(result.frames[outline.frame], grid)
                    if is_new
                    else reference.fields[at]
                )
                measures.profiles.append(reference.rays[at].profiles(image))
                if stack := reference.contours_folder:
                    pair = reference.readings[at], reference.regions[at].read(image)
                    area = OutlinedImage(stack, reference.number, outline.frame + 1, *pair)
                    measures.areas[stack].append(area)

    def end_study(self) -> dict[tuple[str, str], float]:
        """The study's edge width in mm, by case and method."""
        widths_mm = {}
        for case, methods in self.measures.items():
            for method, measures in methods.items():
                if edge := measure_rays(measures.profiles):
                    measures.edges.append(edge)
                    widths_mm[case.name, method] = float(np.median(edge.widths_mm))
                measures.profiles = []
        return widths_mm

    def scores(self, thicknesses_mm: Mapping[str, float]) -> tuple[Score, ...]:
        return tuple(
            Score(
                case.name,
                method,
                summarise_quality(measures.frames, methods[ZERO_FILLING].frames),
                summarise_edge(measures.edges, methods[ZERO_FILLING].edges),
                tuple(
                    summarise_ventricle(areas, thicknesses_mm.get(stack))
                    for stack, areas in measures.areas.items()
                ),
                tuple(measures.held),
                median(measures.frame_ms),
            )
            for case, methods in self.measures.items()
            for method, measures in methods.items()
        )

    def overall(self) -> tuple[OverallScore, ...]:
        cases = [case for case, methods in self.measures.items() if methods]
        simulated = [case for case in cases if case != Case(1)]
        # Denoising gains so much that it would hide how well a model sharpens. So do streaks.
        clean = [
            c for c in simulated if isinstance(c, Protocol) or c.kind not in ("noisy", "radial")
        ]
        pooled: dict[str, _Measures] = defaultdict(_Measures)
        for case in clean or simulated or cases:
            for method in (ZERO_FILLING, BICUBIC, *self.models):
                pooled[method].frames += self.measures[case][method].frames
                pooled[method].frame_ms += self.measures[case][method].frame_ms
        rows = []
        for method, measures in pooled.items():
            quality = summarise_quality(measures.frames, pooled[ZERO_FILLING].frames)
            row = OverallScore(method, quality, median(measures.frame_ms))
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

    def figures(self) -> list[FigureData]:
        return [
            FigureData(
                case.name,
                {method: each.view for method, each in methods.items() if each.view},
                {name: median_profile(each.edges) for name, each in methods.items() if each.edges},
            )
            for case, methods in self.measures.items()
            if methods
        ]
