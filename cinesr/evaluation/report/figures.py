"""The report's pictures: images, error maps, x-t profiles, spectra and edge profiles."""

import numpy as np
from matplotlib.figure import Figure

from cinesr.evaluation.methods import ORIGINAL
from cinesr.evaluation.metrics.edge import ALONG_MM
from cinesr.evaluation.report.views import SIDE_MM
from cinesr.evaluation.results import FigureData


def draw_images(exhibit: FigureData) -> Figure:
    """A column for each method, all in the original's window."""
    count = len(exhibit.views)
    figure = Figure(figsize=(3 * count + 1, 7.8), layout="constrained")
    grid = figure.subplots(3, count, height_ratios=(2, 2, 1))
    original = exhibit.views[ORIGINAL].image
    white = float(np.percentile(original, 99.8)) or 1.0
    errors = {name: 100 * (view.image - original) / white for name, view in exhibit.views.items()}
    limit = max(1.0, *(float(np.percentile(np.abs(each), 99.8)) for each in errors.values()))
    for (image, error, profile), (method, view) in zip(grid.T, exhibit.views.items(), strict=True):
        image.imshow(view.image, "gray", vmin=0, vmax=white)
        image.set_title(method[-32:], parse_math=False)
        colours = error.imshow(errors[method], "RdBu_r", vmin=-limit, vmax=limit)
        profile.imshow(
            view.profile, "gray", vmin=0, vmax=white, aspect="auto", interpolation="nearest"
        )
    grid[0, 0].axhline(len(view.image) // 2, color="gold", linewidth=0.6, linestyle=":")
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[])
    labels = f"first frame, {SIDE_MM:.0f} mm", "minus the original", "x-t (time down)"
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    figure.colorbar(colours, ax=grid[1], label="% of white", pad=0.01)
    return figure


def draw_curves(exhibit: FigureData) -> Figure:
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    spectrum, edge = figure.subplots(1, 2)
    reference = exhibit.views[ORIGINAL].power[0] or 1.0
    lines = []
    for at, (method, view) in enumerate(exhibit.views.items()):
        colour, dashes = ("black", "--") if method == ORIGINAL else (f"C{at - 1}", "-")
        power_db = 10 * np.log10(view.power / reference + 1e-12)
        lines += spectrum.plot(view.cycles_per_mm, power_db, dashes, color=colour)
        if method in exhibit.edges:
            edge.plot(ALONG_MM, exhibit.edges[method], dashes, color=colour)
    spectrum.set(title="Spectrum of the heart", xlabel="cycles a mm", ylabel="dB", ylim=(-100, 0))
    edge.set(title="Median endocardial edge", xlabel="mm outwards", ylabel="muscle 0, blood 1")
    for axes in (spectrum, edge):
        axes.grid(alpha=0.3)
    for text in spectrum.legend(lines, exhibit.views).get_texts():
        text.set_parse_math(False)
    return figure
