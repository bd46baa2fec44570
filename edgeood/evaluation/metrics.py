"""Detection metrics. Scores are higher for inputs that are more out of distribution."""

import numpy as np
from scipy import stats

from edgeood.arrays import Array
from edgeood.results import Interval, Separation

RESAMPLES = 200  # each sorts both sets; more would barely move a printed digit
CONVENTIONS = (
    "AUROC and AUPR count out-of-distribution as positive. TNR at 95% TPR counts in-distribution as positive: it is "
    "the share of OOD images caught at a threshold that accepts 95% of in-distribution ones, and FPR95 is the rest."
)


def roc(inside: Array, outside: Array) -> tuple[Array, Array]:
    """False alarms and detections, as shares, at every threshold."""
    levels = np.unique(np.concatenate([inside, outside]))[::-1]
    alarms, detections = (1 - np.searchsorted(np.sort(each), levels) / len(each) for each in (inside, outside))
    return np.append(0, alarms), np.append(0, detections)


def caught_at(inside: Array, outside: Array, rate: float) -> float:
    """The share of `outside` above the lowest threshold that flags at most `rate` of `inside`."""
    allowed = int(rate * len(inside) + 1e-9)
    return float(np.mean(outside > np.sort(inside)[-allowed - 1]))


def separation(inside: Array, outside: Array) -> Separation:
    alarms, detections = roc(inside, outside)
    caught, found = caught_at(inside, outside, 0.05), detections[1:] * len(outside)
    precisions = found / (found + alarms[1:] * len(inside))
    return Separation(
        auroc=min(
            float(np.diff(alarms) @ (detections[1:] + detections[:-1]) / 2), 1.0
        ),  # a sum of shares may round to over 1
        tnr_at_95_tpr=caught,
        fpr95=1 - caught,
        aupr=min(float(np.diff(detections) @ precisions), 1.0),
    )


def separation_intervals(inside: Array, outside: Array) -> dict[str, Interval]:
    """95% bootstrap intervals, with each set redrawn on its own.

    Redrawing makes ties, which bias AUPR upward. So the draws give the interval its shape, and the figure its place.
    """
    figures = separation(inside, outside)
    if min(len(inside), len(outside)) < 2:
        return {name: [0.0, 1.0] for name in figures}
    found = stats.bootstrap(
        (inside, outside),
        lambda *sets: np.array(list(separation(*sets).values())),
        n_resamples=RESAMPLES,
        batch=1,
        vectorized=False,
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    shift = np.array(list(figures.values())) - np.median(found.bootstrap_distribution, axis=-1)
    ends = np.clip(np.transpose(found.confidence_interval) + shift[:, None], 0, 1).tolist()
    # Rounding in the shift must not put a figure a hair outside.
    return {
        name: [min(low, figure), max(high, figure)]
        for (name, figure), (low, high) in zip(figures.items(), ends, strict=True)
    }


def share_interval(is_counted: Array) -> Interval:
    """Wilson's 95% interval, which a share of 0 or 1 does not collapse."""
    return list(map(float, stats.binomtest(int(is_counted.sum()), len(is_counted)).proportion_ci(method="wilson")))
