"""Evaluates models on a folder of cines."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from cinesr.dicom.header import printable
from cinesr.errors import CinesrError
from cinesr.evaluation.accumulator import MetricsAccumulator
from cinesr.evaluation.cases import DEFAULT_CASES, Case
from cinesr.evaluation.metrics.contours import Contours
from cinesr.evaluation.metrics.volumes import slice_spacing_mm
from cinesr.evaluation.results import FigureData, Results
from cinesr.folders import read_loops
from cinesr.models.inference import Model


def evaluate(
    data: Path,
    models: Mapping[str, Model],
    cases: Sequence[Case] = DEFAULT_CASES,
    contours: Path | None = None,
    every: int = 1,
    on_slice: Callable[[int], None] = lambda done: None,
) -> tuple[Results, list[FigureData]]:
    """Scores `models`, by the names that tables are to show, on the short-axis cines in `data`."""
    where, outlined = printable(str(data)), Contours(contours) if contours else None
    if outlined and not any(map(outlined.stack_of, data.rglob("*"))):
        raise CinesrError(
            f"No contour belongs to an image in {where}: NAME/i-contours/IM-0048.txt outlines the "
            "file whose name ends in 48, under a folder called NAME."
        )
    ledger = MetricsAccumulator(models, tuple(dict.fromkeys(cases)))
    depths_mm: dict[str, list[float]] = defaultdict(list)
    for index, found in enumerate(read_loops(data)):
        grid = found.loop.grid
        outlines = outlined.outlines(found.paths, grid) if outlined else None
        stack = outlined.stack_of(found.paths[outlines[0].frame]) if outlined and outlines else None
        if stack:
            depths_mm[stack].append(grid.depth_mm)
        if index % every == 0:
            ledger.add(found, index + 1, outlines, stack)
            on_slice(ledger.slices)
    if not ledger.slices:
        raise CinesrError(f"There is no whole short-axis cine in {where}; see `cinesr inspect`.")
    spacings_mm = {stack: slice_spacing_mm(each) for stack, each in depths_mm.items()}
    thicknesses_mm = {stack: every * each for stack, each in spacings_mm.items() if each}
    results = Results(
        version=version("cinesr"),
        device=", ".join({str(model.device) for model in models.values()}),
        slices=ledger.slices,
        every=every,
        methods=ledger.overall(),
        scores=ledger.scores(thicknesses_mm),
    )
    return results, ledger.exhibits()
