"""Giving a calibration more images: normal ones, and examples that must be flagged."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from edgeood.arrays import Array, spread
from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.artifact.refit import refit
from edgeood.calibration.cleaning.labels import labels_if_any
from edgeood.calibration.cleaning.sorting import Sorted, sort_images
from edgeood.calibration.doubt.training_set import with_images
from edgeood.calibration.features.deployed import DeployedNetwork
from edgeood.calibration.features.extraction import Extracted, Extractor
from edgeood.calibration.held_out import copies
from edgeood.calibration.held_out.appearance import measure
from edgeood.calibration.held_out.conformal import FOLDS, largest_first, one_a_scene, threshold_for
from edgeood.calibration.held_out.cross_fitting import OwnMeasures, fit_condition, own_measures
from edgeood.calibration.held_out.samples import (
    MOST_FURTHER_IMAGES,
    NormalImages,
    Sample,
    Samples,
    kept_features,
    room_for,
)
from edgeood.calibration.threshold.combining import fit_combined
from edgeood.calibration.threshold.rejects import MOST_EXAMPLES
from edgeood.data.datasets.batches import Dataset
from edgeood.data.datasets.float_check import require_floats_fit
from edgeood.errors import EdgeoodError, some_of
from edgeood.heatmap.fit import update_heatmap
from edgeood.heatmap.map import Heatmap
from edgeood.progress import log
from edgeood.runtime.backends import RuntimeChoice
from edgeood.scores.core.base import Score, Statistics
from edgeood.scores.core.rows import Rows
from edgeood.scores.verdict import guards
from edgeood.scores.verdict.stored import StoredScore, nearest_conditions

MOST_CONDITIONS = 16  # each adds to the graph's time, and to what is accepted
_BY_CHANCE = 0.1  # images that are flagged more often than this would explain are of a new condition
_MAPPED_IMAGES = 8  # for the usual peak of the new images' heatmaps


@dataclass(frozen=True)
class Added:
    calibration: Calibration  # still to be refitted
    images: int = 0
    sample: Sample = field(default_factory=Sample)  # of those images
    set_aside: list[str] = field(default_factory=list)
    names: dict[int, list[str]] = field(default_factory=dict)  # of the images, by the condition that they went to


def add_normal(
    calibration: Calibration, score: Score, extractor: Extractor, data: Dataset, *, keep_outliers: bool
) -> Added:
    """Each group of the images either shows that a known condition holds, or becomes a new one."""
    samples, statistics = _require_samples(calibration), calibration.fitted.statistics
    require_floats_fit(data, extractor.spec)
    with extractor.extract(data) as extracted:
        digests = extracted.records["digest"]
        kept = _new_rows("--data", data, extracted, calibration.digests, calibration.rejected_digests)
        if not len(kept):
            return Added(calibration)
        images = sort_images(
            score.anatomy,
            calibration.description.classes,
            extracted,
            kept,
            data,
            keep_outliers=keep_outliers,
            require=_require_scenes,
            earlier=[each.held_out for each in samples.conditions if guards.HAZE.name in each.held_out],
        )
        rows, aside = images.rows, list(map(data.name_of, np.setdiff1d(kept, images.rows.indices).tolist()))
        if not len(rows):
            raise EdgeoodError(
                f"These images show a covered or fogged lens, so nothing was written: {some_of(aside, 20)}\n"
                "If they are normal, give --force."
            )
        _require_scenes(len(np.unique(images.scenes)))
        conditions, places = _with_conditions(calibration, score, extractor, data, images)
        # A calibration from an earlier release has no examples of causes yet, for any condition.
        for place in np.unique(places[places >= len(samples.conditions) * bool(samples.causes)]).tolist():
            own, view = places == place, conditions[place].appearance.view
            samples = copies.with_cause_examples(samples, score, extractor, data, rows[own], images.scenes[own], view)
        sample = Sample.of(
            rows[spread(len(rows), MOST_FURTHER_IMAGES)], kept_features(score, statistics, with_view=True)
        )
        training_set, heatmap = samples.training_set, calibration.heatmap
        if training_set is not None:
            labels = labels_if_any(data, extracted.records["group"][rows.indices], calibration.description.classes)
            training_set = with_images(training_set, score, images, labels, places)
        if heatmap:
            inputs = data.recall(extractor.spec, copies.at_hand(data, rows, images.scenes, _MAPPED_IMAGES).indices)
            heatmap = update_heatmap(Heatmap(score.anatomy), heatmap, extractor.model, inputs)
    unrelated = samples.unrelated or copies.unrelated_sample(score, statistics, extractor)
    calibration = replace(
        calibration,
        samples=replace(samples, conditions=tuple(conditions), unrelated=unrelated, training_set=training_set),
        digests=np.union1d(calibration.digests, digests[rows.indices]),
        heatmap=heatmap,
    )
    names = {
        each: list(map(data.name_of, rows.indices[places == each].tolist())) for each in np.unique(places).tolist()
    }
    return Added(calibration, len(rows), sample, aside, names)


def add_rejected(calibration: Calibration, score: Score, extractor: Extractor, data: Dataset) -> Added:
    samples, features = _require_samples(calibration), kept_features(score, calibration.fitted.statistics)
    require_floats_fit(data, extractor.spec)
    with extractor.extract(data) as extracted:
        digests = extracted.records["digest"]
        kept = _new_rows("--reject", data, extracted, calibration.rejected_digests, calibration.digests)
        if not len(kept):
            return Added(calibration)
        if not (room := min(room_for(features), MOST_EXAMPLES - len(samples.rejected))):
            raise EdgeoodError(
                f"The detector holds {MOST_EXAMPLES:,} rejected examples already, which is the limit.\n"
                "So many are worth a class of their own in the model."
            )
        if len(kept) > room:
            log.warning("Only %d of these %d examples are kept, from all over them.", room, len(kept))
            kept = kept[spread(len(kept), room)]
        rows = Rows(extracted.store, kept, extracted.records["predicted"][kept], len(kept))
        examples, shown = Sample.of(rows, features), Sample.of(rows, [*features, *filter(None, [score.view])])
        training_set = samples.training_set.with_rejected(score, rows) if samples.training_set else None
    digests = np.union1d(calibration.rejected_digests, digests[kept])
    calibration = replace(
        calibration,
        description=replace(calibration.description, rejected_examples=len(digests)),
        samples=replace(samples, rejected=samples.rejected + examples, training_set=training_set),
        rejected_digests=digests,
    )
    return Added(calibration, len(kept), shown)


def with_rejected(
    calibration: Calibration, score: Score, network: DeployedNetwork, examples: Dataset | None, choice: RuntimeChoice
) -> Calibration:
    """For a command that has the source's network at hand."""
    if examples is None:
        return calibration
    examples.ready_frames = calibration.recipe.input == "uint8"
    extractor = Extractor.for_score(score, network.model, network.source.input, choice)
    return refit(add_rejected(calibration, score, extractor, examples).calibration, score)


def _with_conditions(
    calibration: Calibration, score: Score, extractor: Extractor, data: Dataset, images: Sorted
) -> tuple[list[NormalImages], Array]:
    """The conditions, and the one that each row went to."""
    samples, fitted, described = _require_samples(calibration), calibration.fitted, calibration.description
    rows, scenes, conditions = images.rows, images.scenes, list(samples.conditions)
    fitted, held_out = fit_combined(score, fitted.statistics, samples, by_checks=True)
    threshold = threshold_for(largest_first(np.concatenate(held_out)), described.false_alarm_rate, is_surprise=True)
    judged, places = one_a_scene(scenes), nearest_conditions(score, fitted, rows)
    is_flagged = StoredScore(score, fitted).of_rows(rows[judged]) > threshold
    own = OwnMeasures(fitted.statistics, judged, own_measures(score, fitted.statistics, rows[judged]))
    for group, outliers in enumerate(images.outliers.tolist()):
        is_member = images.conditions == group
        flags = is_flagged[is_member[judged]]
        if len(flags) < FOLDS or special.bdtrc(flags.sum() - 1, len(flags), described.false_alarm_rate) > _BY_CHANCE:
            for known in np.unique(places[judged][is_member[judged]]).tolist():
                joining = rows[judged[(is_member & (places == known))[judged]]]
                conditions[known] = _joined(score, fitted.statistics, conditions[known], joining)
            continue
        if len(conditions) >= MOST_CONDITIONS:
            raise EdgeoodError(
                f"The detector has {MOST_CONDITIONS} conditions already, which is the limit.\n"
                "Give this camera a bundle of its own, with -o and --replace."
            )
        new, _ = fit_condition(score, rows, scenes, is_member, own, samples.retakes, conditions[0].appearance)
        originals = copies.at_hand(data, rows[is_member], scenes[is_member], copies.FURTHER_FAULTY_IMAGES)
        new = copies.with_faulty_copies(new, score, fitted.statistics, extractor, data, originals)
        places[is_member] = len(conditions)
        conditions.append(replace(new, outliers=outliers))
    return conditions, places


def _joined(score: Score, statistics: Statistics, known: NormalImages, rows: Rows) -> NormalImages:
    """No fit has seen the rows, so they are held out as they are. They steady the tails, and change nothing else."""
    found, sample = measure(score, statistics, known.appearance, rows), known.sample
    if len(sample) == known.scenes:
        features = kept_features(score, statistics, with_view=known.appearance.view is not None)
        sample += Sample.of(rows[: max(0, MOST_FURTHER_IMAGES - len(sample))], features)
    return replace(
        known, held_out={name: np.append(each, found[name]) for name, each in known.held_out.items()}, sample=sample
    )


def _require_samples(calibration: Calibration) -> Samples:
    if calibration.samples is None:
        raise EdgeoodError(
            "This calibration is of version 1, which kept no sample of features, so images cannot be added to it.\n"
            "Start afresh with --data and --replace, or export the model again."
        )
    return calibration.samples


def _new_rows(option: str, data: Dataset, extracted: Extracted, known: Array, of_the_other_kind: Array) -> Array:
    """Of the images that were not given before, each once. The last two arguments are digests."""
    usable, digests = extracted.usable, extracted.records["digest"]
    if not len(usable):
        raise EdgeoodError(f"No image of {option} is readable and finite. Check the files.")
    usable = usable[one_a_scene(digests[usable])]
    if (is_known := np.isin(digests[usable], known)).any():
        log.warning("Passing over %d images of %s that the detector has been given before.", is_known.sum(), option)
    rows = np.asarray(usable[~is_known])
    if len(both := rows[np.isin(digests[rows], of_the_other_kind)]):
        raise EdgeoodError(
            f"These images have been given both as normal and to reject: {some_of(map(data.name_of, both.tolist()))}\n"
            "Remove them from one side. `edgeood update --undo` takes back what the last update taught."
        )
    return rows


def _require_scenes(scenes: int) -> None:
    if scenes < FOLDS:
        raise EdgeoodError(
            f"--data holds only {scenes} new, different scenes, and an update takes {FOLDS}.\nAbout 30 are enough."
        )
