"""The report's charts."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgeood.evaluation.acceptance import error_by_coverage
from edgeood.evaluation.metrics import roc
from edgeood.evaluation.sets import Answers, ScoredSet
from edgeood.progress import printable


def svg_charts(sets: Sequence[ScoredSet], method: str, threshold: float, layers: Sequence[str]) -> dict[str, bytes]:
    """By their titles."""
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser sets the text, in its own fonts
        charts = {}
        if (answers := sets[0].answers) is not None and answers.is_right is not None:
            charts["Error against coverage"] = error_curves(answers)
        charts[f"Scores of {method}"] = histograms(sets, threshold)
        if len(sets) > 1:
            charts[f"ROC of {method}"] = roc_curves(sets)
        if sets[0].trajectories is not None:
            names = [_shortened(each, 16) for each in layers]
            charts["Trajectories"] = trajectories(sets, names)
            charts["Correlation between layers, in distribution"] = correlation(sets[0], names)
        return {title: _svg(figure) for title, figure in charts.items()}


def error_curves(answers: Answers) -> Figure:
    figure, axes = _chart("share of the images accepted", "share of those that is wrong")
    curves = error_by_coverage(answers)
    for index, curve in enumerate(curves.values()):
        axes.plot(*curve, **_style(index))
    _legend(figure, list(axes.lines), list(curves))
    axes.axvline(answers.is_accepted.mean(), color="black", linestyle="--", linewidth=1)
    return figure


def histograms(sets: Sequence[ScoredSet], threshold: float) -> Figure:
    """A row for each set. The axis spans the usual scores and as much again, so huge ones cannot squeeze it."""
    low, high = np.quantile(sets[0].scores.astype(np.float64), [0.01, 0.95], method="lower")
    low, high = min(low, threshold), max(high, threshold)
    span = max(high - low, 1e-6 * max(abs(high), 1))
    largest = max(float(each.scores.max()) for each in sets)
    bins = np.linspace(low - 0.1 * span, max(min(high + span, largest), high + 0.1 * span), 50)
    figure = Figure(figsize=(5.6, max(3.9, 0.5 * len(sets) + 0.6)), layout="constrained")
    rows = figure.subplots(len(sets), sharex=True, squeeze=False)[:, 0]
    for index, (axes, each) in enumerate(zip(rows, sets, strict=True)):
        scores = each.scores.astype(np.float64)
        counts, _ = np.histogram(scores.clip(bins[0], None), bins)
        axes.stairs(counts, bins, fill=True, color=_style(index)["color"])
        axes.axvline(threshold, color="black", linestyle="--", linewidth=1)
        axes.set_title(_shortened(each.name), loc="left", fontsize="small", pad=2)
        if beyond := np.mean(scores > bins[-1]):
            axes.set_title(f"{beyond:.0%} higher still →", loc="right", fontsize="small", pad=2)
        axes.set(yticks=[], ylim=(0, max(counts.max(), 0.05 * len(scores))), xlim=bins[[0, -1]])
        axes.spines[["top", "right", "left"]].set_visible(False)
    rows[-1].set_xlabel("ood_score, with the threshold dashed")
    return figure


def roc_curves(sets: Sequence[ScoredSet]) -> Figure:
    figure, axes = _chart("false alarms", "OOD images caught")
    for index, each in enumerate(sets[1:], start=1):
        axes.plot(*roc(sets[0].scores, each.scores), **_style(index))
    _legend(figure, list(axes.lines), [each.name for each in sets[1:]])
    axes.plot([0, 1], [0, 1], color="lightgrey", linestyle=":")
    return figure


def trajectories(sets: Sequence[ScoredSet], layers: Sequence[str]) -> Figure:
    figure, axes = _chart("", "median (shaded: 5% to 95%)")
    traced = [(index, each.name, each.trajectories) for index, each in enumerate(sets) if each.trajectories is not None]
    for index, _, values in traced:
        low, median, high = np.nanquantile(values, [0.05, 0.5, 0.95], axis=0)
        axes.plot(median, marker="o", markersize=3, **_style(index))
        if index == 0:
            axes.fill_between(range(len(layers)), low, high, alpha=0.18, color="C0", linewidth=0)
    axes.set_xticks(range(len(layers)), layers, rotation=40, ha="right")
    _legend(figure, list(axes.lines), [name for _, name, _ in traced])
    return figure


def correlation(inside: ScoredSet, layers: Sequence[str]) -> Figure:
    figure, axes = _chart("", "")
    assert inside.trajectories is not None
    finite = inside.trajectories[np.isfinite(inside.trajectories).all(axis=1)]
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant layer has no correlation
        matrix = np.atleast_2d(np.corrcoef(finite, rowvar=False))
    figure.colorbar(axes.pcolormesh(matrix, vmin=-1, vmax=1, cmap="RdBu_r"))
    middles = np.arange(len(layers)) + 0.5
    axes.set_xticks(middles, layers, rotation=40, ha="right")
    axes.set_yticks(middles, layers)
    axes.invert_yaxis()
    return figure


def _svg(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="svg")
    return buffer.getvalue()


def _chart(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.6, 3.9), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _legend(figure: Figure, handles: list[Any], names: Sequence[str]) -> None:
    """Below the chart, where it covers nothing however many sets there are."""
    # The space keeps a name that starts with an underscore from being hidden.
    shown = [f" {_shortened(name)}" for name in names]
    figure.legend(handles, shown, loc="outside lower center", ncols=2, frameon=False, fontsize="small")
    figure.set_figheight(figure.get_figheight() + 0.1 * len(names))


def _style(index: int) -> dict[str, Any]:
    """matplotlib has ten colours."""
    return {"color": f"C{index}", "linestyle": ("-", "--", ":")[index // 10 % 3]}


def _shortened(name: str, longest: int = 32) -> str:
    name = printable(name)
    return name if len(name) <= longest else f"…{name[1 - longest :]}"
