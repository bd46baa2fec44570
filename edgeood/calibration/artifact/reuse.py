"""Putting a saved calibration back on its network, and refusing any other network or recipe."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.artifact.loading import load_calibration
from edgeood.calibration.artifact.migration import migrated
from edgeood.calibration.artifact.refit import refit
from edgeood.calibration.features.deployed import DeployedNetwork, signature
from edgeood.calibration.features.second_opinion import open_second_opinion
from edgeood.calibration.held_out.conformal import require_enough
from edgeood.errors import EdgeoodError, some_of
from edgeood.graph.anatomy import find_anatomy
from edgeood.graph.core.probe import relative_difference
from edgeood.graph.preprocess.layout import pixel_layout
from edgeood.names import WITH_CLASSES
from edgeood.precision.conversion import convert
from edgeood.progress import log
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.scores.core.base import Score
from edgeood.sources.source import Source, load_source


def reuse_calibration(model: Any, path: Path, request: Request) -> tuple[DeployedNetwork, Score, Calibration]:
    saved = load_calibration(path)
    described = saved.description
    asked = saved.recipe.with_options(request.recipe)
    _require_same(path, saved, asked)  # before the model is loaded, and again once it has decided the rest

    depth = described.input.preprocessing.bit_depth if described.input.preprocessing else None
    if request.model.bit_depth not in (None, depth):
        _refuse(path, f"--bit-depth {depth}" if depth else "no --bit-depth")
    kind = request.model.kind or described.kind
    if (kind in WITH_CLASSES) != described.has_classes:
        _refuse(path, f"--kind {described.kind}")
    logits = request.model.logits or saved.recipe.logits
    options = replace(request.model, kind=kind, logits=logits, bit_depth=depth, as_version_1=saved.samples is None)
    load = partial(load_source, ready_shape=described.input.shape, saved_classes=described.classes, cache=request.cache)
    source = load(model, options)
    if source.fingerprint != saved.fingerprint and options.weights is not None:
        log.info("The calibration is of other weights. Trying the checkpoint's plain ones.")
        source = load(model, replace(options, no_ema=True))
    if source.fingerprint != saved.fingerprint:
        raise _other_network(path, saved)
    anatomy = find_anatomy(source.network, options.taps or described.taps)
    asked_input = source.input if options.sets_preprocessing and source.input != described.input else described.input
    _require_same(path, saved, asked.for_network(saved.recipe.logits, anatomy, asked_input))

    source = replace(source, input=described.input)
    if anatomy.embedding.tensor != saved.embedding.tensor:  # the statistics are of the one that was saved
        anatomy = replace(anatomy, embedding=saved.embedding, head=None)
    if relative_difference(signature(source, anatomy), saved.signature) > source.network.tolerance:
        raise _other_network(path, saved)
    _require_planned_tensors(path, saved, source)
    if saved.has_frames is None and asked.input == "uint8" and described.input.require_preprocessing().crops:
        log.warning(
            "%s does not say whether it was made on uint8 arrays of the network's size. If it was, they were cropped, "
            "which this graph will not do: calibrate again with --input uint8.",
            path,
        )
    anatomy = replace(anatomy, pixels=pixel_layout(described.input, described.input_range))
    calibration = replace(saved, description=replace(described, classes=source.classes, kind=kind))
    network = DeployedNetwork(
        source, anatomy, saved.plan, convert(source.network.model, saved.plan), described.input_range
    )
    if saved.second_opinion is not None and described.second_opinion is not None:
        wanted = f"--second-opinion {described.second_opinion.model}"
        second = open_second_opinion(options.second_opinion or _refuse(path, wanted), cache=request.cache)
        if second.fingerprint != saved.second_opinion.fingerprint:
            _refuse(path, wanted)
        network = network.beside(second, saved.second_opinion.plan)
    elif options.second_opinion is not None:
        _refuse(path, "no --second-opinion")
    score = calibration.make_score(anatomy.head, path)
    calibration = migrated(calibration, score)
    if (asked.refusal_rate, asked.max_error) != (saved.recipe.refusal_rate, saved.recipe.max_error):
        recipe = replace(calibration.recipe, refusal_rate=asked.refusal_rate, max_error=asked.max_error)
        calibration = replace(calibration, recipe=recipe)
        if asked.false_alarm_rate == described.false_alarm_rate:
            calibration = refit(calibration, score)
    if asked.false_alarm_rate != described.false_alarm_rate:
        require_enough(calibration.scenes, asked.false_alarm_rate)
        calibration = refit(calibration, score, rate=asked.false_alarm_rate)
    return network, score, calibration


def _require_same(path: Path, saved: Calibration, asked: Recipe) -> None:
    may_change = ["false_alarm_rate", "refusal_rate", "max_error", *["input"] * (not saved.has_frames)]
    if differences := saved.recipe.differences_from(asked, ignoring=may_change):
        why = ", on arrays that the other kind of graph crops differently" if "--input" in differences[-1] else ""
        _refuse(path, " and ".join(differences) + why)


def _require_planned_tensors(path: Path, saved: Calibration, source: Source) -> None:
    tensors = {value.name for node in source.network.model.graph for value in (*node.inputs, *node.outputs) if value}
    if lost := saved.plan.tensors - tensors:
        _refuse(path, f"a graph that had the tensors {some_of(sorted(lost), 3)}")


def _refuse(path: Path, made_with: str) -> NoReturn:
    raise EdgeoodError(f"{path} was made with {made_with}.\nMatch that, or calibrate again with --data.")


def _other_network(path: Path, saved: Calibration) -> EdgeoodError:
    return EdgeoodError(
        f"{path} was made on another network ({saved.description.model}), or on other weights.\n"
        "Give the same model, or calibrate this one with --data."
    )
