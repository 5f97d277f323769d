"""Takes one study through every case and method."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import torch

from cinesr.dicom.cine.loop import CineLoop
from cinesr.dicom.headers.header import printable, short_hash
from cinesr.evaluation.accumulator import MetricsAccumulator, Reference
from cinesr.evaluation.cases import simulate
from cinesr.evaluation.export import SliceExporter, plan_export
from cinesr.evaluation.finder.outlining import area_mm2
from cinesr.evaluation.finder.tracing import trace_ventricle
from cinesr.evaluation.methods import ORIGINAL, ZERO_FILLING, Enlarged, enlarge
from cinesr.evaluation.metrics.contours import Contours
from cinesr.evaluation.metrics.flanks import flank_estimates
from cinesr.evaluation.metrics.noise import StaticTissue
from cinesr.evaluation.plan import Plan
from cinesr.evaluation.protocols import Protocol, as_frequency_by_phase, simulate_protocol
from cinesr.evaluation.report.panels import draw_side_by_side, draw_stack
from cinesr.evaluation.results import CaseMeasures, StudyResult, WorstCase
from cinesr.evaluation.studies import (
    CineSlice,
    EvaluationStudy,
    heartbeats_of,
    phase_axis_of,
    scanner_of,
)
from cinesr.evaluation.volumetry import Volumetry
from cinesr.kspace.band import acquired_band
from cinesr.models.patients import Patient


@dataclass(frozen=True)
class _Slice:
    """An original slice, prepared for comparison."""

    reference: Reference
    stack_index: int | None
    """Its index in the study's stack, if it is in that."""
    still: StaticTissue | None


class StudyRun:
    """The evaluation of one study, to which its slices are added in turn."""

    def __init__(
        self,
        study: EvaluationStudy,
        number: int,
        plan: Plan,
        accumulator: MetricsAccumulator,
        contours: Contours | None,
    ) -> None:
        """Finds the ventricle in the original. `contours` count only if some are this study's."""
        self.study, self.number, self.plan, self.accumulator = study, number, plan, accumulator
        paths = (path for cine in study.cines for path in cine.paths)
        self.contours = contours if contours and any(map(contours.stack_of, paths)) else None
        loops = [cine.decode()[0].loop for cine in study.stack]
        self.tracing = trace_ventricle(loops) if loops else None
        self.picture = draw_stack(loops, self.tracing) if self.tracing else None
        self.volumetry = Volumetry(study, self.tracing)

        typical = loops[len(loops) // 2] if loops else study.cines[0].decode()[0].loop
        self.tags = (study.stack or study.cines)[0].tags()
        self.patient = Patient.of(self.tags)
        acquired = acquired_band(typical.pixels, typical.acquired_matrix)
        self.matrix = as_frequency_by_phase(acquired, phase_axis_of(self.tags))

        self.matrices: dict[str, tuple[int, int]] = {}
        self.held: Counter[tuple[str, str]] = Counter()
        self.worst: dict[tuple[str, str], tuple[float, WorstCase]] = {}
        """By protocol and model: the slice whose area is furthest off, and by how many mm²."""

    def contours_folder(self, cine: CineSlice) -> str | None:
        folders = map(self.contours.stack_of, cine.paths) if self.contours else ()
        return next(filter(None, folders), None)

    def add(self, cine: CineSlice, slice_number: int) -> None:
        """Simulates each case on one slice, and measures what each method makes of it."""
        decoded, sources = cine.decode()
        loop, phase_axis = decoded.loop, phase_axis_of(cine.tags())
        original = self._prepare(cine, loop, slice_number)
        for case in self.plan.cases:
            if isinstance(case, Protocol):
                scan = simulate_protocol(loop, case, phase_axis)
            else:
                scan = simulate(loop, case, phase_axis, seed=slice_number)
            if not scan:
                continue
            results = enlarge(scan, self.plan.models, self.plan.enhancement)
            if not isinstance(case, Protocol) and case.kind == "radial":
                estimates = flank_estimates(scan, self.plan.models)
                results |= {name: Enlarged(frames) for name, frames in estimates.items()}
            self.accumulator.add(original.reference, case, results)
            acquired = scan.acquired_matrix or scan.grid.shape
            if original.stack_index is not None or case.name not in self.matrices:
                self.matrices[case.name] = as_frequency_by_phase(acquired, phase_axis)
            self.held.update((case.name, method) for method, each in results.items() if each.held)
            # The short scan is shown as the scanner stores it, not on the models' finer grid.
            shown = {ZERO_FILLING: torch.from_numpy(scan.pixels)}
            shown |= {name: results[name].frames for name in self.plan.models}
            self._measure(original, case.name, shown, draws=isinstance(case, Protocol))
            if self.plan.export and isinstance(case, Protocol):
                name = f"study-{self.number:03}-{short_hash(self.study.uid)[:6]}"
                folder = self.plan.export / name
                exporter = SliceExporter(folder, cine.slice, decoded, sources, phase_axis)
                planned = plan_export(self.plan.protocols, self.plan.models, self.plan.enhancement)
                for method, frames in shown.items():
                    exporter.write(planned[case, method], frames, acquired)

    def finish(self, data: Path, patient_number: int) -> StudyResult:
        edges_mm, volumetry = self.accumulator.end_study(), self.volumetry
        cases = []
        for case, method in product(self.matrices, (ZERO_FILLING, *self.plan.models)):
            key, matrix = (case, method), self.matrices[case]
            measures = asdict(volumetry.measures(volumetry.results[key], edges_mm.get(key)))
            cases.append(
                CaseMeasures(
                    case=case, method=method, matrix=matrix, held=self.held[key], **measures
                )
            )
        edge_mm = next((mm for (_, method), mm in edges_mm.items() if method == ORIGINAL), None)
        models = self.plan.models.items()
        return StudyResult(
            number=self.number,
            folder=printable(str(self.study.folder.relative_to(data))),
            date=self.study.day.isoformat() if self.study.day else None,
            patient_number=patient_number,
            scanner=scanner_of(self.tags),
            matrix=self.matrix,
            heartbeats=self.plan.heartbeats or heartbeats_of(self.tags),
            slices=len(self.study.stack),
            left_out=volumetry.why_unreliable(),
            trained=tuple(
                name for name, model in models if self.patient.was_used_to_train(model.checkpoint)
            ),
            edge_from="contours" if self.contours else "finder",
            outlines=volumetry.found_outlines(),
            original=volumetry.measures(volumetry.original, edge_mm),
            cases=tuple(cases),
        )

    def _prepare(self, cine: CineSlice, loop: CineLoop, slice_number: int) -> _Slice:
        stack, traced = self.study.stack, self.tracing.outlines if self.tracing else {}
        stack_index = stack.index(cine) if cine in stack else None
        found = traced.get(stack_index, []) if stack_index is not None else []
        outlines = self.contours.outlines(cine.paths, loop.grid) if self.contours else found
        # Mid-ventricle shows most, and a study whose outlines are sound is preferred.
        display_priority = -1000.0
        if stack_index is not None and found:
            middle = (min(traced) + max(traced)) / 2
            display_priority = -abs(stack_index - middle) // 1.5 - 500 * bool(
                self.volumetry.why_unreliable()
            )
        folder = self.contours_folder(cine) if outlines else None
        reference = Reference(slice_number, loop, outlines, folder, display_priority)
        still = StaticTissue.of(reference.frames) if found else None
        if stack_index is not None and still:
            self.volumetry.original.noise_percent[stack_index] = still.noise_percent(
                reference.frames
            )
        return _Slice(reference, stack_index, still)

    def _measure(
        self, original: _Slice, case: str, shown: Mapping[str, torch.Tensor], draws: bool
    ) -> None:
        stack_index, loop = original.stack_index, original.reference.loop
        if stack_index is None or not self.tracing or stack_index not in self.tracing.slices:
            return
        borders = {
            method: self.volumetry.read(stack_index, case, method, frames, original.still)
            for method, frames in shown.items()
        }
        full = {each.frame: each.endocardium for each in self.tracing.outlines[stack_index]}
        for model in self.plan.models if draws else ():
            error = sum(abs(area_mm2(borders[model][at]) - area_mm2(full[at])) for at in full)
            if (case, model) not in self.worst or error > self.worst[case, model][0]:
                others = [(shown[each].numpy(), borders[each]) for each in (ZERO_FILLING, model)]
                panels = draw_side_by_side(loop, [(loop.pixels, full), *others], self.tracing)
                self.worst[case, model] = error, WorstCase(self.number, stack_index + 1, *panels)
