"""The report's charts."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgeood.evaluation.metrics import roc
from edgeood.evaluation.sets import ScoredSet
from edgeood.progress import printable


def svg_charts(sets: Sequence[ScoredSet], method: str, threshold: float, layers: Sequence[str]) -> dict[str, bytes]:
    """By their titles."""
    with matplotlib.rc_context({"text.parse_math": False, "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser sets the text, in its own fonts
        charts = {f"Scores of {method}": histograms(sets, threshold), f"ROC of {method}": roc_curves(sets)}
        if sets[0].trajectories is not None:
            names = list(map(printable, layers))
            charts["Trajectories"] = trajectories(sets, names)
            charts["Correlation between layers, in distribution"] = correlation(sets[0], names)
        return {title: _svg(figure) for title, figure in charts.items()}


def histograms(sets: Sequence[ScoredSet], threshold: float) -> Figure:
    figure, axes = _chart("ood_score", "share of the set")
    # The ends collect the outliers, which would otherwise squeeze all else into one bar.
    ends = [np.quantile(each.scores.astype(np.float64), [0.005, 0.97], method="lower") for each in sets]
    low, high = min(np.min(ends), threshold), max(np.max(ends), threshold)
    bins = np.linspace(low, high + 1e-6 * max(abs(high), 1), 50)
    for index, each in enumerate(sets):
        counts, _ = np.histogram(np.clip(each.scores.astype(np.float64), low, high), bins)
        axes.stairs(counts / len(each.scores), bins, fill=True, alpha=0.5, color=f"C{index}")
    axes.axvline(threshold, color="black", linestyle="--")
    _legend(axes, [*axes.patches, *axes.lines], [*(each.name for each in sets), "threshold"])
    return figure


def roc_curves(sets: Sequence[ScoredSet]) -> Figure:
    figure, axes = _chart("false alarms", "OOD images caught")
    for index, each in enumerate(sets[1:], start=1):
        axes.plot(*roc(sets[0].scores, each.scores), color=f"C{index}")
    _legend(axes, list(axes.lines), [each.name for each in sets[1:]])
    axes.plot([0, 1], [0, 1], color="lightgrey", linestyle=":")
    return figure


def trajectories(sets: Sequence[ScoredSet], layers: Sequence[str]) -> Figure:
    figure, axes = _chart("", "median, and 5% to 95%")
    traced = [(index, each.name, each.trajectories) for index, each in enumerate(sets) if each.trajectories is not None]
    for index, _, values in traced:
        low, median, high = np.nanquantile(values, [0.05, 0.5, 0.95], axis=0)
        axes.plot(median, marker="o", markersize=3, color=f"C{index}")
        axes.fill_between(range(len(layers)), low, high, alpha=0.18, color=f"C{index}", linewidth=0)
    axes.set_xticks(range(len(layers)), layers, rotation=40, ha="right")
    _legend(axes, list(axes.lines), [name for _, name, _ in traced])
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


def _legend(axes: Axes, handles: list[Any], names: Sequence[str]) -> None:
    # The space keeps a name that starts with an underscore from being hidden.
    shown = [f" {name if len(name) <= 32 else '…' + name[-31:]}" for name in map(printable, names)]
    axes.legend(handles, shown, frameon=False, fontsize="small")
