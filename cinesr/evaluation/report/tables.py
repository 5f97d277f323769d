"""The results as rows of text, for the terminal and the report alike."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from cinesr.dicom.headers.header import printable
from cinesr.evaluation.methods import ORIGINAL
from cinesr.evaluation.results import Results, Score

Columns = Mapping[str, tuple[str, str]]
"""Each field's heading and format."""

QUALITY: Columns = {
    "psnr_db": ("PSNR dB", ".2f"),
    "gain_db": ("gain dB", "+z.2f"),
    "ssim": ("SSIM", ".4f"),
    "improved_percent": ("frames better %", ".1f"),
    "flicker_ratio": ("flicker ratio", ".3f"),
}
COST: Columns = {
    "parameters": ("params", ","),
    "frame_ms": ("ms a frame", ".2f"),
    "training_seconds": ("train s", ",.0f"),
    "training_cpu_seconds": ("train CPU s", ",.0f"),
}
EDGE: Columns = {
    "rays": ("rays", ","),
    "width_mm": ("width mm", ".2f"),
    "narrower_percent": ("rays narrower %", ".1f"),
    "slope_percent_per_mm": ("slope %/mm", ".1f"),
    "overshoot_percent": ("overshoot %", "z.1f"),
    "undershoot_percent": ("undershoot %", "z.1f"),
}
VOLUMES: Columns = {
    "diastolic_ml": ("EDV ml", ".1f"),
    "diastolic_error_percent": ("EDV error %", "+z.2f"),
    "systolic_ml": ("ESV ml", ".1f"),
    "systolic_error_percent": ("ESV error %", "+z.2f"),
    "ejection_percent": ("EF %", ".1f"),
    "area_error_percent": ("area error %", ".2f"),
    "blood_error_percent": ("blood signal %", "+z.2f"),
    "myocardium_error_percent": ("muscle signal %", "+z.2f"),
}
OUTLINES = {
    "contours": "the given contours",
    "finder": "the ventricle finder's outlines, in diastole and systole",
}


@dataclass(frozen=True)
class Table:
    """A titled table, with every cell as text."""

    title: str
    note: str
    labels: list[str]
    """The headings of the first columns, which hold words."""
    headings: list[str]
    rows: list[list[str]]


def tabulate(results: Results) -> list[Table]:
    """The results as tables, without those that have no rows."""
    if not (scores := results.scores):
        return []
    # The original is the same in every case, so it is listed once.
    once = [score for score in scores if score.method != ORIGINAL or score is scores[0]]
    named = [(["" if s.method == ORIGINAL else s.case, printable(s.method)], s) for s in once]
    sources = sorted({OUTLINES[study.edge_from] for study in results.studies})
    held = Counter(score.method for score in scores for _ in score.held)
    sampled = f" One slice in {results.every} was read, so volumes are rough." * (results.every > 1)
    tables = [
        Table(
            "Slices held",
            "The node would not send these results. They are scored all the same.",
            ["case", "method", "slice", "reason"],
            [],
            [
                [*names, str(each.slice_number), printable(each.reason)]
                for names, score in named
                for each in score.held
            ],
        ),
        Table(
            "Methods",
            "Over the simulated cases, time included; noisy and radial ones only if there are no "
            "others.",
            ["method"],
            [*_headings(QUALITY, COST), "held"],
            [
                [
                    printable(row.method),
                    *_cells(row.quality, QUALITY),
                    *_cells(row, COST),
                    str(held[row.method]),
                ]
                for row in results.methods
            ],
        ),
        Table(
            "Image quality by factor",
            "Gain, frames better (in SSIM) and flicker are relative to zero-filling.",
            ["case", "method"],
            _headings(QUALITY, COST),
            [
                [*names, *_cells(score.quality, QUALITY), *_cost(score, results)]
                for names, score in named
                if score.quality
            ],
        ),
        Table(
            "Endocardial edge",
            f"Along {' and '.join(sources)}. Width is from 80% to 20% of the step. Over- and "
            "undershoot are bright and dark rims.",
            ["case", "method"],
            _headings(EDGE),
            [[*names, *_edge(score)] for names, score in named if score.edge],
        ),
        *(
            Table(
                f"Left ventricle of {printable(stack.stack)}",
                f"From {len(stack.areas)} outlined images, relative to the original.{sampled}",
                ["case", "method"],
                _headings(VOLUMES),
                [
                    [*names, *_cells(ventricle, VOLUMES)]
                    for names, score in named
                    for ventricle in score.ventricles
                    if ventricle.stack == stack.stack
                ],
            )
            for stack in {each.stack: each for s in scores for each in s.ventricles}.values()
        ),
    ]
    return [table for table in tables if table.rows]


def _edge(score: Score) -> Iterable[str]:
    """The cells of a score's edge.

    The original is listed once, so it has no one zero-filling to be narrower than.
    """
    for name, cell in zip(EDGE, _cells(score.edge, EDGE), strict=True):
        yield "-" if (score.method, name) == (ORIGINAL, "narrower_percent") else cell


def _cost(score: Score, results: Results) -> Iterable[str]:
    """A method's cost in this case alone, since its work grows with the acquired matrix."""
    overall = {row.method: row for row in results.methods}.get(score.method)
    return _cells(overall and replace(overall, frame_ms=score.frame_ms), COST)


def _headings(*groups: Columns) -> list[str]:
    return [heading for columns in groups for heading, _ in columns.values()]


def _cells(record: object, columns: Columns) -> Iterable[str]:
    for name, (_, style) in columns.items():
        value = getattr(record, name) if record else None
        yield "-" if value is None else format(value, style)
