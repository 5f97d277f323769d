"""The report's figures: agreement, images, error maps, x-t profiles, spectra and edges."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from cinesr.evaluation.methods import ORIGINAL, ZERO_FILLING
from cinesr.evaluation.metrics.edge import PROFILE_MM
from cinesr.evaluation.report.views import SIDE_MM
from cinesr.evaluation.results import FigureData, ProtocolVerdict, StudyResult
from cinesr.evaluation.verdicts import CRITERIA

SR_COLOUR, SHORT_COLOUR = "#1257a6", "#8a6d00"


def draw_agreement(verdict: ProtocolVerdict, studies: Sequence[StudyResult]) -> Figure:
    """Bland-Altman plots of EDV, ESV and EF: each study's difference against the pair's mean."""
    figure = Figure(figsize=(10, 3.3), dpi=150, layout="constrained")
    checks = [check for check in verdict.checks if CRITERIA[check.measure].is_two_sided]
    for axes, check in zip(figure.subplots(1, len(checks)), checks, strict=True):
        criterion, reach = CRITERIA[check.measure], max(check.limit, 0.1)
        axes.axhspan(-check.limit, check.limit, color="#e4f1e6", label="within the limit")
        axes.axhline(0, color="#9aa3ad", linewidth=0.6)
        for method, label, style in (
            (ZERO_FILLING, "short scan", {"facecolors": "none", "edgecolors": SHORT_COLOUR}),
            (verdict.model, "its SR", {"color": SR_COLOUR}),
        ):
            pairs = [(each.original, each.case(verdict.protocol, method)) for each in studies]
            points = [
                (sum(getattr(each, criterion.measure) for each in pair) / 2, difference)
                for pair in pairs
                if (difference := criterion.difference(*pair)) is not None
            ]
            axes.scatter(*np.reshape(points, (-1, 2)).T, s=24, label=label, zorder=3, **style)
            reach = max([reach, *(abs(difference) for _, difference in points)])
        if check.sr:
            axes.axhline(check.sr.mean, color=SR_COLOUR, linewidth=1, label="SR's mean")
        if check.sr and check.sr.lower is not None and check.sr.upper is not None:
            dashed = {"color": SR_COLOUR, "linewidth": 1, "linestyle": "--"}
            axes.axhline(check.sr.lower, label="SR's limits of agreement", **dashed)
            axes.axhline(check.sr.upper, **dashed)
            reach = max(reach, -check.sr.lower, check.sr.upper)
        left, right = axes.get_xlim()
        axes.set(
            xlim=(left - 5, right + 5),
            title=criterion.label,
            xlabel=f"mean of the pair, {'ml' if criterion.measure.endswith('_ml') else '%'}",
            ylabel=f"minus the full scan, {criterion.unit.strip()}",
            ylim=(-1.25 * reach, 1.25 * reach),
        )
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=5, frameon=False)
    return figure


def draw_images(data: FigureData) -> Figure:
    """Images, error maps and x-t profiles: a column for each method, in the original's window."""
    count = len(data.views)
    figure = Figure(figsize=(3 * count + 1, 7.8), layout="constrained")
    grid = figure.subplots(3, count, height_ratios=(2, 2, 1))
    original = data.views[ORIGINAL].image
    white = float(np.percentile(original, 99.8)) or 1.0
    errors = {name: 100 * (view.image - original) / white for name, view in data.views.items()}
    limit = max(1.0, *(float(np.percentile(np.abs(each), 99.8)) for each in errors.values()))
    for (image, error, profile), (method, view) in zip(grid.T, data.views.items(), strict=True):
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


def draw_curves(data: FigureData) -> Figure:
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    spectrum, edge = figure.subplots(1, 2)
    reference = data.views[ORIGINAL].power[0] or 1.0
    lines = []
    for at, (method, view) in enumerate(data.views.items()):
        colour, dashes = ("black", "--") if method == ORIGINAL else (f"C{at - 1}", "-")
        power_db = 10 * np.log10(view.power / reference + 1e-12)
        lines += spectrum.plot(view.cycles_per_mm, power_db, dashes, color=colour)
        if method in data.edges:
            edge.plot(PROFILE_MM, data.edges[method], dashes, color=colour)
    spectrum.set(title="Spectrum of the heart", xlabel="cycles a mm", ylabel="dB", ylim=(-100, 0))
    edge.set(title="Median endocardial edge", xlabel="mm outwards", ylabel="muscle 0, blood 1")
    for axes in (spectrum, edge):
        axes.grid(alpha=0.3)
    for text in spectrum.legend(lines, data.views).get_texts():
        text.set_parse_math(False)
    return figure
