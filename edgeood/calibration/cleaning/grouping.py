"""Finding the conditions among normal images: groups whose light, colour and contrast lie well apart."""

from itertools import combinations

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist

from edgeood.arrays import Array, spread
from edgeood.calibration.held_out.conformal import FOLDS
from edgeood.scores.core.features import LEAST_PICTURE_SPREAD

_MOST_GROUPS = 8
_MOST_SCENES = 1024  # that are clustered; the rest go to the nearest centre
_APART = 6.0  # the squared distance between two centres, over the groups' mean variance


def find_groups(pictures: Array, images: Array, labels: Array | None) -> Array:
    """For the statistics of one picture a scene, each one's group. `images` counts each scene's.

    True `labels` keep classes from counting as conditions.
    """
    if labels is not None:
        sums = np.zeros((labels.max() + 1, pictures.shape[1]))
        np.add.at(sums, labels, pictures)
        pictures = pictures - sums[labels] / np.bincount(labels)[labels, None]
    if len(chosen := spread(len(pictures), _MOST_SCENES)) < 2 * FOLDS:
        return np.zeros(len(pictures), np.int64)

    def is_small(group: Array) -> bool:
        return len(group) < FOLDS and bool(images[group].sum() < 2 * FOLDS)

    cut = hierarchy.fcluster(hierarchy.ward(pictures[chosen]), _MOST_GROUPS, "maxclust")
    groups = [chosen[cut == each] for each in np.unique(cut)]
    while True:
        centres = np.array([np.median(pictures[each], axis=0) for each in groups])
        widths = [
            np.median(cdist(pictures[each], [centre], "sqeuclidean"))
            for each, centre in zip(groups, centres, strict=True)
        ]
        apart, least = cdist(centres, centres, "sqeuclidean"), pictures.shape[1] * LEAST_PICTURE_SPREAD**2
        mergeable = [
            (apart[one, other], one, other)
            for one, other in combinations(range(len(groups)), 2)
            if is_small(groups[one])
            or is_small(groups[other])
            or apart[one, other] < _APART * ((widths[one] + widths[other]) / 2 + least)
        ]
        if not mergeable:
            return np.asarray(cdist(pictures, centres).argmin(axis=1))
        _, one, other = min(mergeable)
        groups[one] = np.append(groups[one], groups.pop(other))
