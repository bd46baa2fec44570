"""Bringing an older artifact up to the current format. No other code knows of those formats."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.artifact.format import Calibration, Header
from edgeood.calibration.artifact.refit import refit
from edgeood.calibration.doubt.training_set import training_set_from_samples
from edgeood.calibration.held_out.conformal import one_a_scene
from edgeood.calibration.held_out.cross_fitting import OwnMeasures, cross_fit, fit_condition, own_measures
from edgeood.calibration.held_out.samples import NormalImages, Sample, Samples
from edgeood.calibration.threshold.score_probe import ScoreProbe
from edgeood.heatmap.map import HeatmapStatistics
from edgeood.progress import log
from edgeood.runtime.description import Description
from edgeood.runtime.migration import upgraded_description
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import pooled_features
from edgeood.scores.core.fitting import deviation
from edgeood.scores.core.gaussians import Gaussians
from edgeood.scores.verdict.combined import Fitted
from edgeood.storage.records import RecordReader

_VIEW_CELLS_OF_VERSION_2 = 12
# The older versions kept statistics under flat names. These are their places now; the first pattern that fits counts.
_PLACES = {
    r"(\d+) (centre|whitening|means)": r"gaussians/\1/\2",
    r"(\d+) (mean|spread)": r"levels/\1/\2",
    r"(\d+) (unit|low|high)": r"bounds/\1/\2",
    r"(filters|offsets|weights) (\d+)": r"layers/\2/\1",
    r"token (centre|whitening|means)": r"token/gaussian/\1",
    r"(token|background) (\w+)": r"\1/\2",
    r"class (\w+)": r"classes/\1",
    r"scales|weights": r"reference/\g<0>",
}
# No warped copies were kept, so training images are allowed for by so many deviations, as most networks need.
_MEMORISED, _RAISED = ("agreement", "margin"), 0.7

# Version 1 kept these in its code. They stay as they were there, whatever the methods' defaults become.
_CONSTANTS_OF_VERSION_1: dict[str, dict[str, Any]] = {
    "blend": {"least_agreement": 1e-4, "level": 0.5, "likeliest": 16},
    "cosine": {"likeliest": 16},
    "gram": {"dead": 1e-6, "ceiling": 1e9, "far_from_every_class": 1000.0},
    "knn": {"knn_k": 10},
    "msp": {"temperature": 1.0},
    "odin": {"temperature": 1000.0},
    "scale": {"percentile": 0.85},
}


def from_older_version(record: RecordReader, arrays: Mapping[str, Array]) -> Calibration:
    fields = _from_version_1(record.fields) if record.version == 1 else record.fields
    header = record.convert(
        fields | {"description": upgraded_description(fields["description"]), "second_opinion": None}, Header
    )
    recipe, description, outdated = header.recipe, header.description, _under("samples/", arrays)
    if recipe.method == "composite" and not description.has_classes:
        recipe = replace(recipe, parameters=recipe.parameters | {"view_cells": _VIEW_CELLS_OF_VERSION_2})
    own, heatmap = _nested("statistics/", arrays), _nested("heatmap/", arrays)
    own = own["classes"] if header.method.Statistics is Gaussians else own
    statistics = record.convert(own, header.method.Statistics, arrays)  # what the method has no place for is dropped
    has_probe = "probe/scores" in arrays and not _changes_score(description)
    return Calibration(
        **vars(replace(header, recipe=recipe.with_options({}))),
        signature=arrays["signature"],
        fitted=Fitted(statistics),
        held_out=arrays["held_out"],
        digests=arrays["digests"],
        rejected_digests=arrays.get("rejected_digests", arrays["digests"][:0]),
        probe=ScoreProbe(arrays["probe/features"], arrays["probe/scores"]) if has_probe else None,
        samples=None,
        heatmap=record.convert(heatmap, HeatmapStatistics, arrays) if heatmap else None,
        outdated=outdated or None,
    )


def migrated(stored: Calibration, score: Score) -> Calibration:
    """Version 2 kept a sample of each site, which becomes a condition, and the rejected examples."""
    if stored.outdated is None:
        return stored
    described, stored = (
        stored.description,
        replace(stored, samples=_samples(stored, score, stored.outdated), outdated=None),
    )
    if not _changes_score(described):
        return refit(stored, score, must_pass=False)
    moved = refit(stored, score, rate=described.false_alarm_rate, must_pass=False)
    log.warning(
        "This calibration is from an earlier edgeood. It moves to the current score, with its sites and its rejected "
        "examples. Scores are on a new scale, where its rate of %.3g%% takes a threshold of %.4g and not %.4g.",
        100 * described.false_alarm_rate,
        moved.description.threshold,
        described.threshold,
    )
    return moved


def _changes_score(description: Description) -> bool:
    return description.method == "composite" or len(description.conditions) > 1 or description.rejected_examples > 0


def _from_version_1(header: dict[str, Any]) -> dict[str, Any]:
    """It had no recipe, no probe of the score, and no note of whether its arrays were cropped."""
    description = header["description"]
    recipe = {
        "method": description["method"],
        "parameters": _CONSTANTS_OF_VERSION_1.get(description["method"], {}) | (header["gram"] or {}),
        "false_alarm_rate": description["false_alarm_rate"],
        "precision": description["precision"],
        "target": header["plan"]["target"],
        "logits": header["logits_output"],
        "taps": [tap["tensor"] for tap in header["taps"]],
        "network_input": description["input"],
    }
    return header | {"recipe": recipe, "has_frames": None}


def _under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}


def _nested(prefix: str, arrays: Mapping[str, Array]) -> Any:
    """The names of the arrays under `prefix`, arranged as the current version's header has them."""
    tree: dict[str, Any] = {}
    for name in _under(prefix, arrays):
        places = (found.expand(place) for pattern, place in _PLACES.items() if (found := re.fullmatch(pattern, name)))
        *branches, leaf = next(places, re.sub("[ -]", "_", name)).split("/")
        reduce(lambda branch, key: branch.setdefault(key, {}), branches, tree)[leaf] = prefix + name
    return {
        key: [each[str(index)] for index in range(len(each))] if isinstance(each, dict) and "0" in each else each
        for key, each in tree.items()
    }


def _samples(stored: Calibration, score: Score, arrays: Mapping[str, Array]) -> Samples:
    statistics = stored.fitted.statistics
    groups: dict[str, dict[str, Array]] = {}
    for name, each in arrays.items():
        group, _, key = name.partition("/")
        groups.setdefault(group, {})[key.replace("view Pixel", f"view {_VIEW_CELLS_OF_VERSION_2} Pixel")] = each

    conditions: list[NormalImages] = []
    while images := groups.pop(f"{len(conditions)} images", None):
        rows = Sample(images).rows
        scenes = images.get("scene", np.arange(len(rows)))
        judged, first = one_a_scene(scenes), conditions[0].appearance if conditions else None
        if first is not None:
            held_out = own_measures(score, statistics, rows[judged])
        elif score.has_guards:
            # The fit also reads taps that only the trajectory needs, and which were not kept.
            blank = {each.key: np.zeros((len(rows), each.width), np.float32) for each in pooled_features(score.anatomy)}
            held_out = cross_fit(score, Sample(blank | images).rows, scenes, judged, 1.0).held_out
            if "training images" in (stored.description.threshold_from or ""):
                held_out |= {name: held_out[name] + _RAISED * deviation(held_out[name]) for name in _MEMORISED}
        else:
            held_out = dict(zip(score.measures, arrays["held-out parts"].T, strict=True))
        own = OwnMeasures(statistics, judged, held_out)
        condition, _ = fit_condition(score, rows, scenes, np.ones(len(rows), bool), own, {}, first)
        start = f"{len(conditions)} "
        faulty = {name.removeprefix(start): Sample(each) for name, each in groups.items() if name.startswith(start)}
        conditions.append(replace(condition, faulty=faulty))

    samples = Samples(tuple(conditions), {}, rejected=Sample(groups.get("rejected", {})))
    return (
        replace(samples, training_set=training_set_from_samples(score, samples))
        if stored.description.gives_labels
        else samples
    )
