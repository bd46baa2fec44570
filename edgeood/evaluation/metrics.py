"""Detection metrics, from scikit-learn. Scores are higher for inputs that are more out of distribution."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import metrics

from edgeood.arrays import Array

RESAMPLES = 200
CONVENTIONS = (
    "AUROC and AUPR count out-of-distribution as positive. TNR at 95% TPR counts in-distribution as positive: it is "
    "the share of OOD images caught at a threshold that accepts 95% of in-distribution ones, and FPR95 is the rest."
)


def roc(inside: Array, outside: Array) -> tuple[Array, Array]:
    """False alarms and detections, as shares, at every threshold."""
    alarms, detections, _ = metrics.roc_curve(*_labelled(inside, outside), drop_intermediate=False)
    return alarms, detections


def separation(inside: Array, outside: Array) -> dict[str, float]:
    alarms, detections = roc(inside, outside)
    caught = float(detections[alarms <= 0.05 + 1e-12].max())
    return {
        "auroc": float(metrics.auc(alarms, detections)),
        "tnr_at_95_tpr": caught,
        "fpr95": 1 - caught,
        "aupr": float(metrics.average_precision_score(*_labelled(inside, outside))),
    }


def with_intervals(measure: Callable[..., dict[str, float]], *samples: Array) -> dict[str, Any]:
    """Each figure, and under `intervals` its 95% bootstrap interval. Each sample is redrawn on its own."""
    random = np.random.default_rng(0)
    draws = [measure(*(random.choice(each, len(each)) for each in samples)) for _ in range(RESAMPLES)]
    figures = measure(*samples)
    intervals = {name: np.quantile([draw[name] for draw in draws], [0.025, 0.975]).tolist() for name in figures}
    return {**figures, "intervals": intervals}


def _labelled(inside: Array, outside: Array) -> tuple[Array, Array]:
    return np.repeat([False, True], [len(inside), len(outside)]), np.concatenate([inside, outside]).astype(np.float64)
