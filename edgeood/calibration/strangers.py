"""Finding calibration images that do not belong: a covered lens, a screenshot, another camera's frames.

Left in, they would be learned as normal, and would lift the threshold over everything like them.
"""

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.threshold import FOLDS
from edgeood.graph.anatomy import Anatomy
from edgeood.scores import default_for
from edgeood.scores.classless import Classless
from edgeood.scores.composite import Composite
from edgeood.scores.gross_faults import DIRECTIONS, usual_limits
from edgeood.scores.parts import UNLIKE_CLASS
from edgeood.scores.rows import Rows
from edgeood.threads import one_blas_thread

# How many times as far from the median as the trusted images' 99th percentile. Nearer in, an image may be merely hard,
# and setting it aside would add to the false alarms.
LIMIT = 2.8
_DEVIATIONS, _PAST_A_GUARD = 3, 0.2  # the second is a logarithm; the same holds there
_FAR = 1e12  # stands for a measure that is not finite
_SUSPECTED = 0.1  # of the images are left out of the second fit, so that strangers cannot vouch for each other
_MOST_FITTED = 2048
_CLASSIFIERS_SAY = 2.0  # at most, in a measure's own tails; being misclassified does not make an image a stranger


@one_blas_thread()
def find_strangers(anatomy: Anatomy, rows: Rows, scenes: Array, labels: Array | None) -> Array:
    """Whether each row is one. The default method judges, whichever is being calibrated. `labels` are true ones."""
    score = default_for(anatomy)(anatomy)
    _, first, scene_of = np.unique(scenes, return_index=True, return_inverse=True)
    if len(first) < 2 * FOLDS:
        return np.zeros(len(rows), bool)
    folds = (np.argsort(np.argsort(first)) % FOLDS)[scene_of]
    is_sampled = np.zeros(len(rows), bool)
    is_sampled[np.random.RandomState(0).permutation(len(rows))[:_MOST_FITTED]] = True

    def held_out(is_fitted: Array, is_scored: Array) -> Array:
        measures = np.zeros((len(rows), score.measure_count), np.float32)
        for fold in np.unique(folds[is_scored]):
            statistics, scored = score.fit(rows[is_fitted & (folds != fold)]), is_scored & (folds == fold)
            measures[scored] = np.concatenate([*rows[scored].run(lambda op, fit=statistics: score.emit(op, fit))])  # type: ignore[misc]
        return np.nan_to_num(measures, nan=_FAR, posinf=_FAR, neginf=_FAR)

    suspicion = _strangeness(score, held_out(is_sampled, is_sampled), is_sampled, 0.8)
    is_trusted = is_sampled & (suspicion <= np.quantile(suspicion[is_sampled], 1 - _SUSPECTED))
    measures = held_out(is_trusted, np.ones(len(rows), bool))
    exposure = measures[:, score.mixture.exposure]
    is_faulty = (exposure @ DIRECTIONS > usual_limits(exposure, _DEVIATIONS) + _PAST_A_GUARD).any(axis=1)
    is_strange = _strangeness(score, measures, is_trusted, 0.99) > LIMIT
    if labels is not None:  # a rare class is unlike the rest, but belongs if the model sees it there too
        is_strange &= (labels != rows.labels) | (np.bincount(labels)[labels] > _SUSPECTED * len(rows) / 2)
    return np.asarray(is_faulty | is_strange)


def _strangeness(score: Composite | Classless, measures: Array, is_reference: Array, quantile: float) -> Array:
    """The largest part that is not about the class, at 0 for the reference's median and 1 for its `quantile`."""
    mixture = score.mixture
    median, tail = mixture.standardised(measures[is_reference])
    scaled = (measures[:, mixture.measured] - median) / tail
    is_classifiers = np.array(score.memorised[mixture.measured], bool)
    scaled[:, is_classifiers] = np.minimum(scaled[:, is_classifiers], _CLASSIFIERS_SAY)
    parts = scaled @ mixture.recipes[[each.reason != UNLIKE_CLASS for each in score.parts if not each.is_guard]].T
    middle, high = np.quantile(parts[is_reference], [0.5, quantile], axis=0)
    return np.asarray(((parts - middle) / np.maximum(high - middle, 1e-6)).max(axis=1))
