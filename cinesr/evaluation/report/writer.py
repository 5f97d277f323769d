"""Writes the results as JSON, and as one HTML file that needs nothing else."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from cinesr.evaluation.report.figures import draw_curves, draw_images
from cinesr.evaluation.report.tables import tabulate
from cinesr.evaluation.results import FigureData, Results


def write_report(
    results: Results, exhibits: Sequence[FigureData], folder: Path
) -> tuple[Path, Path]:
    """Returns the JSON file and the HTML file, both in `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers, page = folder / "results.json", folder / "report.html"
    numbers.write_text(json.dumps(asdict(results), indent=1, allow_nan=False), "utf-8")
    templates = Environment(
        loader=PackageLoader("cinesr.evaluation.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    pictures = [
        (each.case, _data_url(draw_images(each)), _data_url(draw_curves(each))) for each in exhibits
    ]
    html = templates.get_template("report.html").render(
        results=results, tables=tabulate(results), pictures=pictures
    )
    page.write_text(html, "utf-8")
    return numbers, page


def _data_url(figure: Figure) -> str:
    """PNG, because a lossy format would add ringing of its own."""
    file = io.BytesIO()
    figure.savefig(file, format="png")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
