"""Giving a calibration more images: normal ones from a further site, and examples that must be flagged."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array, spread
from edgeood.calibration.alterations import FAULTS
from edgeood.calibration.artifact import Calibration
from edgeood.calibration.deployed import DeployedNetwork
from edgeood.calibration.extraction import Extracted, Extractor
from edgeood.calibration.heatmap_fit import update_heatmap
from edgeood.calibration.layout import pixel_layout
from edgeood.calibration.samples import MOST_SITE_IMAGES, SCENE, Sample, Samples, Site, kept_features, room_for
from edgeood.calibration.selection import altered_rows, keep_belonging
from edgeood.calibration.settling import settle
from edgeood.calibration.sites import FAULTY_IMAGES, with_site
from edgeood.calibration.threshold import FOLDS, one_a_scene
from edgeood.data.datasets import Dataset
from edgeood.data.float_check import require_floats_fit
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError, some_of
from edgeood.progress import log
from edgeood.runtime.backends import RuntimeChoice
from edgeood.scores.base import Score
from edgeood.scores.features import shared_features
from edgeood.scores.heatmap import Heatmap
from edgeood.scores.rows import Rows

_MAPPED_IMAGES = 8  # of a site, for the usual peak of its heatmaps


@dataclass(frozen=True)
class Added:
    calibration: Calibration  # still to be settled
    images: int = 0
    sample: Sample = field(default_factory=Sample)  # of those images
    set_aside: list[str] = field(default_factory=list)


class Additions:
    """`network` takes inputs of `spec`, which for a bundle with uint8 input is not the calibration's own."""

    def __init__(
        self, calibration: Calibration, score: Score, network: ir.Model, spec: InputSpec, choice: RuntimeChoice
    ) -> None:
        _require_samples(calibration)
        self._score, self._network, self._spec = score, network, spec
        self._features = kept_features(score, calibration.statistics)
        wanted = [*self._features, *shared_features(score.anatomy)]
        self._extractor = Extractor(network, spec, wanted, choice, cache=False)

    def add_site(self, calibration: Calibration, data: Dataset, *, keep_strangers: bool) -> Added:
        samples, described = _require_samples(calibration), calibration.description
        require_floats_fit(data, self._spec)
        with self._extractor.extract(data) as extracted:
            kept = _require_new(extracted.usable, extracted.records["digest"], calibration.digests, "--data")
            _refuse_both(data, kept, extracted.records["digest"], calibration.rejected_digests)
            if not len(kept):
                return Added(calibration)
            belonging, scenes = keep_belonging(
                self._score.anatomy,
                described.classes,
                extracted,
                kept,
                data,
                keep_strangers=keep_strangers,
                require=_require_site,
            )
            _require_site(len(np.unique(scenes)))
            _, first, scene_of = np.unique(scenes, return_index=True, return_inverse=True)
            chosen = spread(len(belonging), MOST_SITE_IMAGES)
            images = self._sample(extracted, belonging[chosen])
            # A digest names a scene, so that those of sites which are merged stay apart.
            images = Sample({**images.features, SCENE: extracted.records["digest"][belonging[first[scene_of[chosen]]]]})
            digests = np.union1d(calibration.digests, extracted.records["digest"][belonging])
        faults, heatmap = {}, calibration.heatmap
        if (layout := pixel_layout(self._spec, described.input_range)) is not None:
            at_hand = belonging[data.can_recall(belonging)]
            changes = dict.fromkeys(FAULTS, at_hand[spread(len(at_hand), FAULTY_IMAGES)])
            with altered_rows(self._extractor, data, layout, changes) as altered:
                faults = {name: Sample.of(each, self._features) for name, each in altered.items()}
            if heatmap:
                inputs = data.recall(self._spec, at_hand[spread(len(at_hand), _MAPPED_IMAGES)])
                heatmap = update_heatmap(Heatmap(self._score.anatomy), heatmap, self._network, inputs)
        samples = replace(samples, sites=with_site(samples.sites, Site(images, faults)))
        aside = list(map(data.name_of, np.setdiff1d(kept, belonging).tolist()))
        return Added(
            replace(calibration, samples=samples, digests=digests, heatmap=heatmap), len(belonging), images, aside
        )

    def add_rejected(self, calibration: Calibration, data: Dataset) -> Added:
        samples = _require_samples(calibration)
        require_floats_fit(data, self._spec)
        with self._extractor.extract(data) as extracted:
            digests = extracted.records["digest"]
            kept = _require_new(extracted.usable, digests, calibration.rejected_digests, "--reject")
            _refuse_both(data, kept, digests, calibration.digests)
            if not len(kept):
                return Added(calibration)
            examples = self._sample(extracted, kept[spread(len(kept), room := room_for(self._features))])
        if len(samples.rejected) + len(kept) > room:
            log.warning("Only %d rejected examples are kept, from all over those that were given.", room)
        digests = np.union1d(calibration.rejected_digests, digests[kept])
        calibration = replace(
            calibration,
            description=replace(calibration.description, rejected_examples=len(digests)),
            samples=replace(samples, rejected=samples.rejected.joined(examples, room)),
            rejected_digests=digests,
        )
        return Added(calibration, len(kept), examples)

    def _sample(self, extracted: Extracted, rows: Array) -> Sample:
        return Sample.of(Rows(extracted.store, rows, extracted.records["predicted"][rows], len(rows)), self._features)


def with_rejected(
    calibration: Calibration, score: Score, network: DeployedNetwork, examples: Dataset | None, choice: RuntimeChoice
) -> Calibration:
    """For a command that has the source's network at hand."""
    if examples is None:
        return calibration
    examples.ready_frames = calibration.recipe.input == "uint8"
    additions = Additions(calibration, score, network.model, network.source.input, choice)
    return settle(additions.add_rejected(calibration, examples).calibration, score)


def _require_samples(calibration: Calibration) -> Samples:
    if calibration.samples is None:
        raise EdgeoodError(
            "This calibration is of version 1, which kept no sample of features, so only its rate or threshold can "
            "change.\nTo add images, export the model again with --data. That takes the model and its images once more."
        )
    return calibration.samples


def _require_new(usable: Array, digests: Array, known: Array, option: str) -> Array:
    """The rows of the images that were not given before, each once."""
    if not len(usable):
        raise EdgeoodError(f"No image of {option} is readable and finite. Check the files.")
    usable = usable[one_a_scene(digests[usable])]
    if (is_known := np.isin(digests[usable], known)).any():
        log.warning("Passing over %d images of %s that the detector has been given before.", is_known.sum(), option)
    return np.asarray(usable[~is_known])


def _refuse_both(data: Dataset, rows: Array, digests: Array, of_the_other_kind: Array) -> None:
    if len(both := rows[np.isin(digests[rows], of_the_other_kind)]):
        raise EdgeoodError(
            f"These images have been given both as normal and to reject: {some_of(map(data.name_of, both.tolist()))}\n"
            "Remove them from one side. To take back what a detector has learned, start from an earlier bundle."
        )


def _require_site(scenes: int) -> None:
    if scenes < FOLDS:
        raise EdgeoodError(
            f"--data holds only {scenes} new, different scenes, and a site takes {FOLDS}.\nAbout 30 are enough."
        )
