"""Writes the results as JSON, and as one HTML file that needs nothing else."""

import base64
import io
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

from cinesr.evaluation.methods import ZERO_FILLING
from cinesr.evaluation.report.figures import draw_agreement, draw_curves, draw_images
from cinesr.evaluation.report.tables import tabulate
from cinesr.evaluation.results import Pictures, Results
from cinesr.evaluation.verdicts import CRITERIA
from cinesr.preview import BEAT_MS


def write_report(results: Results, pictures: Pictures, folder: Path) -> tuple[Path, Path]:
    """Writes `results.json` and `report.html` in `folder`, and returns their paths."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers, page = folder / "results.json", folder / "report.html"
    with numbers.open("w", encoding="utf-8") as file:
        json.dump(asdict(results), file, indent=1, allow_nan=False)
    templates = Environment(
        loader=PackageLoader("cinesr.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "figure": _figure_url,
        "jpeg": lambda data: _data_url("jpeg", data),
        "png": _png_url,
        "number": lambda value, style: "\u2013" if value is None else format(value, style),
    }
    templates.globals |= {
        "CRITERIA": CRITERIA,
        "SHORT": ZERO_FILLING,
        "draw_agreement": draw_agreement,
        "draw_curves": draw_curves,
        "draw_images": draw_images,
    }
    with page.open("w", encoding="utf-8") as file:
        file.writelines(
            templates.get_template("report.html").generate(
                results=results, pictures=pictures, tables=tabulate(results)
            )
        )
    return numbers, page


def _figure_url(figure: Figure) -> str:
    """A figure as a PNG data URL. A lossy format would add ringing of its own."""
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return _data_url("png", file.getvalue())


def _png_url(frames: NDArray[np.uint8]) -> str:
    """Frames as a PNG data URL: a still for one, and an animated heartbeat for more."""
    first, *rest = map(Image.fromarray, frames)
    file = io.BytesIO()
    first.save(file, "png", save_all=bool(rest), append_images=rest, duration=BEAT_MS / len(frames))
    return _data_url("png", file.getvalue())


def _data_url(kind: str, data: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
