"""Running the network on altered copies of the images, and on made-up pictures."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from edgeood.arrays import Array, spread
from edgeood.calibration.augmentation.alterations import FAULTS, MOVED, Altered
from edgeood.calibration.augmentation.unrelated import Unrelated
from edgeood.calibration.features.extraction import Extractor
from edgeood.calibration.held_out import cause_examples
from edgeood.calibration.held_out.conformal import one_a_scene
from edgeood.calibration.held_out.cross_fitting import own_measures
from edgeood.calibration.held_out.memorisation import Warped
from edgeood.calibration.held_out.samples import NormalImages, Sample, Samples, kept_features
from edgeood.data.datasets.batches import Dataset
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.features import pooled
from edgeood.scores.core.rows import Rows
from edgeood.scores.verdict.view import View

# These further passes are bounded, whatever the size of the data.
WARPED_IMAGES, RETAKEN_IMAGES = 512, 64
FAULTY_IMAGES, FURTHER_FAULTY_IMAGES = 32, 12  # for each fault, of the first condition and of each further one


def at_hand(data: Dataset, rows: Rows, scenes: Array, count: int) -> Rows:
    """Up to so many rows of different scenes, of those that can be read again."""
    places = np.flatnonzero(data.can_recall(rows.indices))
    places = places[one_a_scene(scenes[places])]
    return rows[places[spread(len(places), count)]]


@contextmanager
def warped_copies(
    anatomy: Anatomy, extractor: Extractor, data: Dataset, rows: Rows, scenes: Array
) -> Iterator[Warped | None]:
    """None unless the images look trained on. Only a classifier shows that, and only a picture can be warped."""
    originals = at_hand(data, rows, scenes, WARPED_IMAGES)
    if anatomy.pixels is None or anatomy.logits is None or not len(originals):
        yield None
        return
    with _altered(extractor, data, anatomy.pixels, {"warped": originals.indices}) as altered:
        places = np.searchsorted(rows.indices, originals.indices)
        warped = Warped.of(rows, places, altered["warped"], pooled(anatomy.logits))
        yield warped if warped.weight else None


def retakes_of(
    score: Score, statistics: Statistics, extractor: Extractor, data: Dataset, rows: Rows, scenes: Array
) -> dict[str, Array]:
    """How retakes move each of the method's own measures, and the features of each measure of appearance."""
    if (layout := score.anatomy.pixels) is None or not len(rows := at_hand(data, rows, scenes, RETAKEN_IMAGES)):
        return {}
    with _altered(extractor, data, layout, {"retaken": rows.indices}) as altered:
        copies = altered["retaken"]
        moves = {name: copies.read_joined(each) - rows.read_joined(each) for name, each in score.appearance.items()}
        before, after = (own_measures(score, statistics, each) for each in (rows, copies))
        return moves | {name: after[name] - before[name] for name in score.measures}


def with_faulty_copies(
    images: NormalImages, score: Score, statistics: Statistics, extractor: Extractor, data: Dataset, originals: Rows
) -> NormalImages:
    if (layout := score.anatomy.pixels) is None or not len(originals):
        return images
    is_fixed = images.appearance.view is not None
    changes = {fault: originals.indices for fault in FAULTS if fault != MOVED or is_fixed}
    features = kept_features(score, statistics, with_view=is_fixed)
    with _altered(extractor, data, layout, changes) as altered:
        return replace(images, faulty={fault: Sample.of(each, features) for fault, each in altered.items()})


def with_cause_examples(
    samples: Samples, score: Score, extractor: Extractor, data: Dataset, rows: Rows, scenes: Array, view: View | None
) -> Samples:
    """With those of one more condition, which has these rows and this view."""
    count = cause_examples.FURTHER_IMAGES if samples.causes else cause_examples.IMAGES
    if (layout := score.anatomy.pixels) is None or not len(originals := at_hand(data, rows, scenes, count)):
        return samples
    inputs = data.recall(extractor.spec, np.sort(np.resize(originals.indices, count)))
    made = cause_examples.make_examples(score, extractor.layout(layout), inputs, view)
    return replace(samples, causes=made + samples.causes)


def unrelated_sample(score: Score, statistics: Statistics, extractor: Extractor) -> Sample:
    if (layout := score.anatomy.pixels) is None:
        return Sample()
    with extractor.extract(Unrelated(extractor.layout(layout)), quietly=True) as extracted:
        return Sample.of(extracted.rows(), kept_features(score, statistics))


@contextmanager
def _altered(
    extractor: Extractor, data: Dataset, layout: PixelLayout, changes: Mapping[str, Array]
) -> Iterator[dict[str, Rows]]:
    """For each change, the features of those rows of the data with it."""
    items = [(change, row) for change, rows in changes.items() for row in rows.tolist()]
    items.sort(key=lambda item: item[1])  # so that an image is decoded once
    with extractor.extract(Altered(data, extractor.layout(layout), items), quietly=True) as extracted:
        rows = Rows(extracted.store, np.arange(len(items)), np.zeros(len(items), np.int64), len(items))
        yield {change: rows[np.array([each == change for each, _ in items], bool)] for change in changes}
