"""Finding calibration images that do not belong: a covered lens, a screenshot, another camera's frames.

Left in, they would be learned as normal. The default method judges, whichever is being calibrated.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.held_out.appearance import fit_appearance, is_fixed_view
from edgeood.calibration.held_out.conformal import FOLDS
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import picture_statistics
from edgeood.scores.core.rows import Rows
from edgeood.scores.verdict import guards

RARE = (
    0.1  # a share of the images. So many are left out of the second fit, so that outliers cannot vouch for each other.
)
# How many times as far from the median as the farthest trusted images. Nearer in, an image may be merely hard, and
# setting it aside would add to the false alarms.
_FAR = 3.0
_LEAST_WAY = 0.3  # to those, as the logarithm of a distance
_FEATURELESS = np.log(0.007)  # the mean step between neighbouring pixels, below which little is left but noise


def find_outliers(score: Score, rows: Rows, scenes: Array, labels: Array | None, is_apart: Array) -> Array:
    """Whether each row of one condition is one. `labels` are true ones, and some rows are known to lie apart."""
    if len(np.unique(scenes[~is_apart])) < 2 * FOLDS:
        return np.zeros(len(rows), bool)
    everyone, is_trusted = np.arange(len(rows)), ~is_apart
    for _ in range(2):
        _, held_out = fit_appearance(score, rows, scenes, everyone, is_trusted=is_trusted)
        distance = np.mean([np.log(held_out[name] + 0.1) for name in score.appearance], axis=0)
        usual, high = np.quantile(distance[~is_apart], [0.5, 1 - RARE])
        is_trusted = (distance <= high) & ~is_apart
    is_outlier = distance - usual > _FAR * max(high - usual, _LEAST_WAY)
    if labels is not None:  # a rare class is unlike the rest, but belongs if the model sees it there too
        is_outlier &= (labels != rows.labels) | (np.bincount(labels)[labels] > RARE * len(rows))
    for name in held_out.keys() & {each.name for each in guards.OF_LIGHT}:
        is_outlier |= held_out[name] > guards.bulk_limit(held_out[name][~is_apart]) + _LEAST_WAY
    return np.asarray(is_outlier)


def light_of(rows: Rows, layout: PixelLayout) -> dict[str, Array]:
    """The measures that the guards on light read."""
    found = rows.read(picture_statistics(layout)) @ layout.level_and_contrast() @ guards.DIRECTIONS
    return {each.name: column for each, column in zip(guards.OF_LIGHT, found.T, strict=True)}


def is_featureless(rows: Rows, layout: PixelLayout) -> bool:
    return bool(np.median(rows.read(picture_statistics(layout)) @ layout.edges()) < _FEATURELESS)


def is_fault(score: Score, rows: Rows, layout: PixelLayout, others: Sequence[Mapping[str, Array]]) -> bool:
    """Whether a whole group shows a cover or fog, beside `others`, which are the light of groups that show something.

    A night is as dark as a cover, and may have as little contrast. But what it has stays in its place.
    """
    light = light_of(rows, layout)

    def passes(guard: str) -> bool:
        return all(np.median(light[guard]) > guards.bulk_limit(each[guard]) for each in others)

    if not others or not (passes(guards.HAZE.name) or passes(guards.FLATNESS.name)):
        return False
    return (passes(guards.HAZE.name) and is_featureless(rows, layout)) or not is_fixed_view(score, rows)
