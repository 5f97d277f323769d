"""Evaluates models on a folder of cines, study by study."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from importlib.metadata import version
from itertools import product
from pathlib import Path

from cinesr.dicom.errors import InputError
from cinesr.dicom.headers.header import printable
from cinesr.errors import CinesrError
from cinesr.evaluation.accumulator import MetricsAccumulator
from cinesr.evaluation.finder.outlining import WEIGHTS
from cinesr.evaluation.metrics.contours import Contours
from cinesr.evaluation.metrics.volumes import slice_spacing_mm
from cinesr.evaluation.plan import Plan
from cinesr.evaluation.results import Pictures, ProtocolVerdict, Results, StudyResult
from cinesr.evaluation.studies import list_studies, read_study
from cinesr.evaluation.study_run import StudyRun
from cinesr.evaluation.verdicts import judge, severity


def evaluate(
    data: Path, plan: Plan, on_progress: Callable[[int, int, int], None] = lambda *counts: None
) -> tuple[Results, Pictures]:
    """Scores every study under `data`.

    `on_progress` is told the study in hand, how many there are, and the slices done.
    """
    where, listed = printable(str(data)), list_studies(data)
    contours = Contours(plan.contours) if plan.contours else None
    if contours and not any(map(contours.stack_of, data.rglob("*"))):
        raise CinesrError(
            f"No contour belongs to an image in {where}: NAME/i-contours/IM-0048.txt outlines the "
            "file whose name ends in 48, under a folder called NAME."
        )
    accumulator, pictures = MetricsAccumulator(plan.models, plan.cases), Pictures()
    studies: list[StudyResult] = []
    patients: dict[str, int] = {}
    depths_mm: dict[str, list[float]] = defaultdict(list)
    damaged: list[str] = []
    seen = scored = 0
    for at, files in enumerate(listed, 1):
        if not (study := read_study(files, plan.rules)):
            continue
        try:
            run = StudyRun(study, len(studies) + 1, plan, accumulator, contours)
        except InputError as error:  # one damaged study should not cost a long run
            damaged.append(str(error))
            continue
        for cine in study.cines:
            if folder := run.contours_folder(cine):
                depths_mm[folder].append(cine.slice.grid.depth_mm)
            if seen % plan.every == 0:
                run.add(cine, seen + 1)
                scored += 1
                on_progress(at, len(listed), scored)
            seen += 1
        studies.append(run.finish(data, patients.setdefault(run.patient.id, len(patients) + 1)))
        _keep_pictures(pictures, run, studies, plan)
    if not studies and damaged:
        raise InputError(damaged[0])
    if not studies:
        views = " or ".join(plan.rules.views)
        raise CinesrError(f"There is no whole {views} cine in {where}; see `cinesr inspect`.")
    spacings_mm = {folder: slice_spacing_mm(each) for folder, each in depths_mm.items()}
    thicknesses_mm = {folder: plan.every * each for folder, each in spacings_mm.items() if each}
    pictures.cases = accumulator.figures()
    results = Results(
        version=version("cinesr"),
        device=", ".join({str(model.device) for model in plan.models.values()}),
        slices=scored,
        every=plan.every,
        methods=accumulator.overall(),
        scores=accumulator.scores(thicknesses_mm),
        data=printable(str(data.absolute())),
        date=date.today().isoformat(),
        enhancement=plan.enhancement,
        views=plan.rules.views,
        finder_sha256=hashlib.sha256(WEIGHTS.read_bytes()).hexdigest(),
        limits=plan.limits,
        verdicts=tuple(_verdicts(studies, plan)),
        warnings=(
            *_warnings(studies, len(listed) - len(damaged), plan),
            *(f"{error} Its study is left out." for error in damaged),
        ),
        studies=tuple(studies),
    )
    return results, pictures


def _keep_pictures(
    pictures: Pictures, run: StudyRun, studies: Sequence[StudyResult], plan: Plan
) -> None:
    """Keeps the latest study's outlines, and its worst slice if no study so far was worse."""
    study = studies[-1]
    if run.picture:
        pictures.outlines[study.number] = run.picture
    for (protocol, model), (_, worst) in () if study.left_out else run.worst.items():
        held = pictures.worst.setdefault((study.scanner, protocol, model), worst)
        ours, theirs = (
            severity(each, protocol, model, plan.limits)
            for each in (study, studies[held.study_number - 1])
        )
        if ours > theirs:
            pictures.worst[study.scanner, protocol, model] = worst


def _verdicts(studies: Sequence[StudyResult], plan: Plan) -> Iterator[ProtocolVerdict]:
    scanners = sorted({study.scanner for study in studies})
    for scanner, protocol, model in product(scanners, plan.protocols, plan.models):
        its_studies = [study for study in studies if study.scanner == scanner]
        yield judge(its_studies, protocol.name, model, plan.limits, len(plan.models) > 1)


def _warnings(studies: Sequence[StudyResult], found: int, plan: Plan) -> Iterator[str]:
    for model in plan.models:
        if numbers := [str(study.number) for study in studies if model in study.trained]:
            yield (
                f"The model {printable(model)} was trained on the patient of study "
                f"{', '.join(numbers)}, which flatters it. Use other patients."
            )
    if not plan.protocols:
        return
    for study in studies:
        if study.left_out:
            yield f"Study {study.number} ({study.folder}) is left out: {study.left_out}."
        elif names := [each.name for each in plan.protocols if not study.has(each.name)]:
            yield (
                f"Study {study.number} ({study.folder}) is left out of {', '.join(names)}: "
                f"it has only {study.matrix[1]} phase lines."
            )
    if found > len(studies):
        yield (
            f"{found - len(studies)} more of the folder's studies had no whole cine in the "
            "chosen views. `cinesr inspect` says why."
        )
    if plan.every > 1:
        yield f"Only one slice in {plan.every} was simulated. Sign off on a run without --every."
