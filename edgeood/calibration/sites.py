"""Fitting what makes a further site's images score like the first site's."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.samples import MOST_SITE_IMAGES, SCENE, Sample, Site
from edgeood.names import LOGITS
from edgeood.scores.parts import Part
from edgeood.scores.rows import StoredGraph

MOST_SITES = 8  # each runs the score's arithmetic once more, and widens what is accepted
FAULTY_IMAGES = 16  # of each fault, for a further site's self-test
# The highest of 30 scores is too unsteady to set a threshold by: it cost half the detection. So the parts are matched
# at a lower quantile, and narrowed only if they are clearly wider. Chosen on benchmarks/own_models.
_QUANTILE, _SLACK = 0.85, 1.3
_PRIOR_IMAGES = 3  # how many the overall mean counts for in a class's


def residuals(site: Sample, first: Sample) -> dict[str, Array]:
    """How each image differs from the first site's images of its class, so that a site's mix of classes is no shift.

    The logits are left alone: the score must judge the class that the user is told.
    """
    weights = (site.rows.labels[:, None] == first.rows.labels) + _PRIOR_IMAGES / len(first)
    weights /= weights.sum(axis=1, keepdims=True)
    return {
        key: each - weights @ first.features[key] for key, each in site.features.items() if key not in (LOGITS, SCENE)
    }


def fit_shift(differences: Mapping[str, Array], rows: Array | slice = slice(None)) -> dict[str, Array]:
    return {key: -each[rows].mean(axis=0).astype(np.float32) for key, each in differences.items()}


def held_out_parts(site: Sample, differences: Mapping[str, Array], parts: StoredGraph) -> Array:
    """Each image's parts, under a shift that was fitted without it."""
    folds = site.folds
    found: list[Array] = []
    for fold in np.unique(folds):
        shift, own = fit_shift(differences, folds != fold), site[folds == fold]
        moved = Sample({key: each + shift[key] if key in shift else each for key, each in own.features.items()})
        found += map(parts, moved.rows.blocks(8))
    return np.asarray(np.concatenate(found)[np.argsort(np.argsort(folds, kind="stable"))])


def fit_loosening(
    site: Array, first: Array, parts: Sequence[Part], threshold: float, rate: float
) -> tuple[Array, Array]:
    """Each part's scale and offset, from both sites' held-out parts. No site is held to less than the first."""
    (median, high), (own_median, own_high) = (np.nanquantile(each, [0.5, _QUANTILE], axis=0) for each in (first, site))
    is_loosened = np.array([not each.is_guard for each in parts])
    is_wider = is_loosened & (own_high - own_median > _SLACK * (high - median)) & (high > median)
    scale = np.divide(_SLACK * (high - median), own_high - own_median, np.ones(len(parts)), where=is_wider)
    offset = (high - scale * np.maximum(high, own_high)) * is_loosened
    limits = np.array([each.needed_for(threshold) for each in parts])
    excess = (site * scale + offset - limits)[:, is_loosened].max(axis=1)
    allowed = max(1, int(rate * len(site)))  # false alarms among these images; if there are more, the offset grows
    return scale, offset - is_loosened * max(0, np.sort(np.nan_to_num(excess))[::-1][allowed])


def with_site(sites: Sequence[Site], new: Site) -> tuple[Site, ...]:
    """Past the limit, the two further sites that are most alike become one."""
    first, *further = *sites, new
    if len(further) >= MOST_SITES:
        places = [_place(each.images, first.images) for each in further]
        earlier, later = min(
            combinations(range(len(further)), 2), key=lambda pair: np.square(places[pair[0]] - places[pair[1]]).sum()
        )
        kept, merged = further[earlier], further.pop(later)
        faults = {name: each.joined(merged.faults[name], FAULTY_IMAGES) for name, each in kept.faults.items()}
        further[earlier] = replace(kept, images=kept.images.joined(merged.images, MOST_SITE_IMAGES), faults=faults)
    return (first, *further)


def _place(site: Sample, first: Sample) -> Array:
    """Its shift, with each feature in units of that feature's own spread."""
    shift = fit_shift(residuals(site, first))
    return np.hstack([each / (np.linalg.norm(first.features[key].std(axis=0)) or 1) for key, each in shift.items()])
