"""From a data set to the rows that a method is fitted on, and those that its threshold comes from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.cleaning.class_names import named_after_folders
from edgeood.calibration.cleaning.labels import choose_labels
from edgeood.calibration.cleaning.sorting import Sorted, sort_images
from edgeood.calibration.features.extraction import Extractor
from edgeood.calibration.held_out.conformal import (
    FOLDS,
    images_needed,
    largest_first,
    one_a_scene,
    representative,
    require_enough,
    threshold_for,
)
from edgeood.calibration.held_out.copies import retakes_of, warped_copies
from edgeood.calibration.held_out.cross_fitting import cross_fit, fit_condition
from edgeood.calibration.held_out.memorisation import Warped
from edgeood.calibration.held_out.samples import NormalImages, Samples
from edgeood.calibration.threshold.combining import fit_combined
from edgeood.data.datasets.batches import Dataset
from edgeood.data.labels.classes import Classes
from edgeood.graph.anatomy import Anatomy
from edgeood.progress import log
from edgeood.recipe import Recipe
from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.rows import Rows
from edgeood.scores.verdict.combined import Fitted


@dataclass(frozen=True)
class Fit:
    statistics: Statistics
    samples: Samples  # as yet without faulty copies
    members: list[Array]  # for each condition, whether each row is of it
    places: list[Array]  # and the rows of its held-out measures

    def combined(self, score: Score) -> tuple[Fitted, Array]:
        """And its held-out scores."""
        fitted, held_out = fit_combined(score, self.statistics, self.samples)
        return fitted, largest_first(np.concatenate(held_out))

    def threshold(self, score: Score, rate: float) -> float:
        fitted, held_out = self.combined(score)
        return threshold_for(held_out, rate, is_surprise=bool(fitted.conditions))


@dataclass(frozen=True)
class Selection:
    data: Dataset
    extractor: Extractor
    recipe: Recipe
    classes: Classes
    images: Sorted
    records: Array
    is_unseen: Array | None  # the images that the threshold comes from, if some are known not to be trained on
    warped: Warped | None
    skipped: int  # unreadable, or not finite
    set_aside: list[str]

    @property
    def threshold_from(self) -> str:
        if self.is_unseen is not None:
            return "unseen images"
        return "held-out images, raised as for training images" if self.warped else "held-out images"

    def labelled_for(self, score: Score) -> tuple[Rows, str]:
        """The rows with the labels that this method takes, and a phrase that says which kind they are."""
        labels, kind = choose_labels(self.data, self.records, self.classes, score.labels_for(self.recipe.labels))
        return replace(self.images.rows, labels=labels), kind

    def fit(self, score: Score, rows: Rows) -> Fit:
        """A method that gives its own score takes all the images for one condition."""
        scenes, rate, outliers = self.images.scenes, self.recipe.false_alarm_rate, self.images.outliers
        members = [self.images.conditions == each for each in range(len(outliers))]
        if not score.has_guards:
            members, outliers = [np.ones(len(rows), bool)], outliers.sum(keepdims=True)
        judged = np.sort(np.concatenate([self._judged(score, rows, each) for each in members]))
        own = cross_fit(score, rows, scenes, judged, rate, self.warped)
        retakes = retakes_of(score, own.statistics, self.extractor, self.data, rows, scenes)
        conditions: list[NormalImages] = []
        places = []
        for is_member, count in zip(members, outliers.tolist(), strict=True):
            first = conditions[0].appearance if conditions else None
            found, measured = fit_condition(score, rows, scenes, is_member, own, retakes, first)
            places.append(measured)
            # They were found among all the images, and stand beside those that were judged.
            conditions.append(replace(found, outliers=round(count * found.scenes / len(np.unique(scenes[is_member])))))
        return Fit(own.statistics, Samples(tuple(conditions), retakes), members, places)

    def _judged(self, score: Score, rows: Rows, is_member: Array) -> Array:
        """The places of one condition's images that stand for fresh ones."""
        places = one_a_scene(self.images.scenes)
        places = places[is_member[places]]
        if self.is_unseen is not None and self.is_unseen[places].sum() >= min(FOLDS, self.is_unseen.sum()):
            places = places[self.is_unseen[places]]
        needed = images_needed(self.recipe.false_alarm_rate)
        return np.asarray(places[representative(rows.labels[places], score.anatomy.classes, needed)])


@contextmanager
def select(
    anatomy: Anatomy, classes: Classes, extractor: Extractor, data: Dataset, recipe: Recipe
) -> Iterator[Selection]:
    with extractor.extract(data) as extracted, ExitStack() as stack:
        usable = extracted.usable
        require_enough(len(usable), recipe.false_alarm_rate, "usable")
        classes = named_after_folders(classes, data, extracted.records[usable])
        images = sort_images(
            anatomy,
            classes,
            extracted,
            usable,
            data,
            keep_outliers=recipe.keep_strangers,
            require=lambda count: require_enough(count, recipe.false_alarm_rate, "different"),
        )
        kept = images.rows.indices
        is_unseen, warped = _unseen(data, kept, images.scenes, recipe), None
        if is_unseen is None:
            warped = stack.enter_context(warped_copies(anatomy, extractor, data, images.rows, images.scenes))
        aside = list(map(data.name_of, np.setdiff1d(usable, kept).tolist()))
        skipped = len(extracted.records) - len(usable)
        yield Selection(
            data, extractor, recipe, classes, images, extracted.records[kept], is_unseen, warped, skipped, aside
        )


def _unseen(data: Dataset, kept: Array, scenes: Array, recipe: Recipe) -> Array | None:
    """None if too few are known to be. A scene that is in the training part as well is not."""
    if recipe.unseen:
        return np.ones(len(kept), bool)
    is_unseen = ~np.isin(scenes, scenes[~data.is_unseen(kept)])
    if is_unseen.all() or len(np.unique(scenes[is_unseen])) >= images_needed(recipe.false_alarm_rate):
        return is_unseen
    if is_unseen.any():
        log.warning("The validation images are too few for this rate, so the threshold comes from all the images.")
    return None
