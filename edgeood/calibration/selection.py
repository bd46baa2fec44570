"""From a data set to the rows that a method is fitted on, and those that its threshold comes from."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from edgeood.arrays import Array, spread
from edgeood.calibration.alterations import FAULTS, Altered
from edgeood.calibration.class_names import named_after_folders
from edgeood.calibration.deployed import DeployedNetwork
from edgeood.calibration.extraction import Extracted, Extractor
from edgeood.calibration.labels import choose_labels, foreign_folders, labels_if_any
from edgeood.calibration.memorisation import Warped
from edgeood.calibration.scenes import require_scenes, scenes_of
from edgeood.calibration.strangers import find_strangers
from edgeood.calibration.threshold import Fit, cross_fit, images_needed, one_a_scene, require_enough
from edgeood.data.classes import Classes
from edgeood.data.datasets import Dataset
from edgeood.errors import some_of
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.pixels import PixelLayout
from edgeood.progress import log
from edgeood.recipe import Recipe
from edgeood.scores.base import Score
from edgeood.scores.features import pooled
from edgeood.scores.rows import Rows

# The further passes of the network are bounded, whatever the size of the data.
WARPED_IMAGES = 512
RETAKEN_IMAGES = 64
SELF_TEST_IMAGES = 32  # for each fault


@dataclass(frozen=True)
class Selection:
    network: DeployedNetwork
    data: Dataset
    recipe: Recipe
    rows: Rows  # the usable images that were not set aside, with their predicted classes
    records: Array
    scenes: Array
    is_unseen: Array | None  # the images that the threshold comes from, if some are known not to be trained on
    warped: Warped | None
    faulty: dict[str, Rows]  # by fault
    skipped: int  # unreadable, or not finite
    set_aside: list[str]

    @property
    def threshold_from(self) -> str:
        if self.is_unseen is not None:
            return "unseen images"
        return "held-out images, raised as for training images" if self.warped else "held-out images"

    def labelled_for(self, score: Score) -> tuple[Rows, str]:
        """The rows with the labels that this method takes, and a phrase that says which kind they are."""
        wanted = score.labels_for(self.recipe.labels)
        labels, kind = choose_labels(self.data, self.records, self.network.source.classes, wanted)
        return replace(self.rows, labels=labels), kind

    def fit(self, score: Score, rows: Rows) -> Fit:
        return cross_fit(score, rows, self.scenes, self.recipe.false_alarm_rate, self.is_unseen, self.warped)


@contextmanager
def select(network: DeployedNetwork, extractor: Extractor, data: Dataset, recipe: Recipe) -> Iterator[Selection]:
    with ExitStack() as stack:
        extracted = stack.enter_context(extractor.extract(data))
        require_enough(len(extracted.usable), recipe.false_alarm_rate, "usable")
        classes = named_after_folders(network.source.classes, data, extracted.records[extracted.usable])
        network = replace(network, source=replace(network.source, classes=classes))
        kept, scenes = keep_belonging(
            network.anatomy,
            classes,
            extracted,
            extracted.usable,
            data,
            keep_strangers=recipe.keep_strangers,
            require=lambda count: require_enough(count, recipe.false_alarm_rate, "different"),
        )
        records = extracted.records[kept]
        rows = Rows(extracted.store, kept, records["predicted"], len(kept))
        is_unseen = _unseen(data, kept, scenes, recipe)
        warped, faulty = None, {}
        if (layout := network.anatomy.pixels) is not None:
            at_hand, logits = scenes_at_hand(data, kept, scenes), network.anatomy.logits
            # Only a classifier's confidence shows what it has memorised.
            places = at_hand[spread(len(at_hand), WARPED_IMAGES if is_unseen is None and logits else 0)]
            retaken, tested = (at_hand[spread(len(at_hand), count)] for count in (RETAKEN_IMAGES, SELF_TEST_IMAGES))
            changes = {"warped": kept[places], "retaken": kept[retaken]} | dict.fromkeys(FAULTS, kept[tested])
            altered = stack.enter_context(altered_rows(extractor, data, layout, changes))
            faulty = {name: altered[name] for name in FAULTS}
            rows = replace(rows, retakes=(rows[retaken], altered["retaken"]))
            if logits and len(places):
                warped = Warped.of(rows, places, altered["warped"], pooled(logits))
        aside = [data.name_of(row) for row in np.setdiff1d(extracted.usable, kept).tolist()]
        skipped = len(extracted.records) - len(extracted.usable)
        warped = warped if warped and warped.weight else None
        yield Selection(network, data, recipe, rows, records, scenes, is_unseen, warped, faulty, skipped, aside)


def scenes_at_hand(data: Dataset, kept: Array, scenes: Array) -> Array:
    """The place in `kept` of one image a scene, of those that can be read again."""
    at_hand = np.flatnonzero(data.can_recall(kept))
    return np.asarray(at_hand[one_a_scene(scenes[at_hand])])


@contextmanager
def altered_rows(
    extractor: Extractor, data: Dataset, layout: PixelLayout, changes: dict[str, Array]
) -> Iterator[dict[str, Rows]]:
    """For each change, the features of those rows of the data with it."""
    items = [(change, row) for change, rows in changes.items() for row in rows.tolist()]
    items.sort(key=lambda item: item[1])  # so that an image is decoded once
    with extractor.extract(Altered(data, layout, items), quietly=True) as extracted:
        rows = Rows(extracted.store, np.arange(len(items)), np.zeros(len(items), np.int64), len(items))
        yield {change: rows[np.array([each == change for each, _ in items], bool)] for change in changes}


def keep_belonging(
    anatomy: Anatomy,
    classes: Classes,
    extracted: Extracted,
    kept: Array,
    data: Dataset,
    *,
    keep_strangers: bool,
    require: Callable[[int], None],
) -> tuple[Array, Array]:
    """Those of the `kept` rows that belong, and their scenes. `require` refuses too few different images."""
    if not keep_strangers:
        kept = kept[~np.isin(extracted.records["group"][kept], foreign_folders(data, classes))]
    records = extracted.records[kept]
    require(len(np.unique(records["digest"])))
    rows = Rows(extracted.store, kept, records["predicted"], len(kept))
    scenes = scenes_of(rows, anatomy, data, kept, records)
    require_scenes(data, kept, scenes)
    labels = labels_if_any(data, records["group"], classes)
    if keep_strangers or not (is_stranger := find_strangers(anatomy, rows, scenes, labels)).any():
        return kept, scenes
    log.warning(
        "Setting aside %d of %d images, which are unlike the rest: %s\nIf they are normal, add more like them or give "
        "--keep-strangers.",
        is_stranger.sum(),
        len(kept),
        some_of(map(data.name_of, kept[is_stranger].tolist()), 20),
    )
    return kept[~is_stranger], scenes[~is_stranger]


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
