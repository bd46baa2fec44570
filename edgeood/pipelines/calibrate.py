"""`edgeood calibrate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.calibration.artifact import Calibration, is_artifact, threshold_for
from edgeood.calibration.labels import choose_labels
from edgeood.calibration.threshold import cross_fit, require_enough
from edgeood.data.datasets import BATCH_SIZE, Dataset
from edgeood.data.opening import open_data
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError, some_of
from edgeood.files import staged_file
from edgeood.graph.anatomy import examine
from edgeood.graph.engine_form import integer_target
from edgeood.graph.precision import convert
from edgeood.graph.probe import relative_difference
from edgeood.options import CalibrationOptions, GramOptions, ModelOptions, StrPath, split_options
from edgeood.pipelines.preparation import Prepared, prepare, signature
from edgeood.progress import log
from edgeood.runtime.metadata import Description
from edgeood.scores import DEFAULT_METHOD, check_methods, make_score
from edgeood.scores.base import Score
from edgeood.scores.features import pooled_features
from edgeood.sources.source import load_source

FALSE_ALARM_RATE = 0.05


def calibrate(model: Any, data: Any, out: StrPath, **options: Any) -> dict[str, Any]:
    """Save the statistics of `model` on `data` to the file `out`, for `export(calibration=out)`. Returns a summary."""
    model_options, settings, gram = split_options(options)
    path = Path(out)
    if path.is_file() and path.stat().st_size and not is_artifact(path):
        raise EdgeoodError(f"{path} exists and is not a calibration. Choose another name, or remove it.")
    with staged_file(path) as scratch:
        dataset = open_calibration_data(data, settings, gram)
        prepared = prepare(model, dataset, model_options, settings)
        score = make_score(settings.method or DEFAULT_METHOD, prepared.anatomy, gram)
        calibration, runtime = fit(prepared, score, dataset, model_options, settings, gram)
        calibration.save(scratch)
    return {**calibration.description.summary(), "runtime": runtime, "files": [str(path)]}


def open_calibration_data(data: Any, settings: CalibrationOptions, gram: GramOptions | None) -> Dataset:
    """Also refuses all that can be refused before the model is loaded."""
    check_methods([settings.method or DEFAULT_METHOD], gram)
    dataset = open_data(data)
    if dataset.count is not None:
        require_enough(dataset.count, settings.false_alarm_rate or FALSE_ALARM_RATE)
    return dataset


def fit(
    prepared: Prepared,
    score: Score,
    data: Dataset,
    options: ModelOptions,
    settings: CalibrationOptions,
    gram: GramOptions | None,
) -> tuple[Calibration, str]:
    """The calibration, and the runtime that the network ran on."""
    source, anatomy, plan = prepared.source, prepared.anatomy, prepared.plan
    rate, method = settings.false_alarm_rate or FALSE_ALARM_RATE, settings.method or DEFAULT_METHOD
    input_range = _input_range(data, source.input)
    extractor = prepared.extractor(settings)
    with extractor.extract(data, [*pooled_features(anatomy), *score.own_features]) as extracted:
        runtime = extractor.runtime
        del extractor  # frees the network's memory for the fit
        records = extracted.records[extracted.usable]
        require_enough(len(records), rate, "usable")
        wanted = score.default_labels if settings.labels == "auto" else settings.labels
        labels, kind = choose_labels(data, records, source.classes, wanted)
        log.info("Fitting %s. Labels: %s", method, kind)
        statistics, held_out = cross_fit(score, extracted.rows(labels), records["digest"], rate)
    threshold, expected = threshold_for(held_out, rate)
    description = Description(
        model=source.name,
        method=method,
        precision=plan.precision,
        target=integer_target(prepared.model),
        top1_agreement=plan.agreement,
        input=source.input,
        classes=source.classes,
        taps=tuple(tap.name for tap in anatomy.taps),
        trajectory_layers=tuple(score.layers),
        images=len(records),
        skipped_images=len(extracted.records) - len(records),
        labels=kind,
        classes_without_images=tuple(np.setdiff1d(np.arange(anatomy.classes), labels).tolist()),
        false_alarm_rate=rate,
        expected_false_alarm_rate=expected,
        threshold=threshold,
        input_range=input_range,
    )
    calibration = Calibration(
        description=description,
        fingerprint=source.fingerprint,
        signature=signature(source, anatomy),
        logits_output=options.logits,
        anatomy=anatomy,
        plan=plan,
        gram=(gram or GramOptions()) if method == "gram" else None,
        statistics=statistics,
        held_out=held_out,
        digests=np.unique(records["digest"]),
    )
    return calibration, runtime


def _input_range(data: Dataset, spec: InputSpec) -> tuple[float, float] | None:
    if spec.preprocessing is not None:
        return None
    low, high = np.quantile(data.sample(spec, BATCH_SIZE), [0.001, 0.999]).tolist()
    return low, high


def restore(
    model: Any, path: Path, options: ModelOptions, settings: CalibrationOptions, gram: GramOptions | None
) -> tuple[Prepared, Calibration]:
    """Rebuild the network that a saved calibration was made on, and refuse any other."""
    saved = Calibration.load(path)
    described = saved.description
    asked: dict[str, tuple[str | None, str | None]] = {
        "--method": (settings.method, described.method),
        "--precision": (settings.precision, described.precision),
    }
    asked |= {"--target": (settings.target, saved.plan.target or settings.target)}
    conflicts = [f"{flag} {made}" for flag, (wanted, made) in asked.items() if wanted not in (None, made)]
    conflicts += ["other Gram options"] if gram not in (None, saved.gram) else []
    conflicts += ["its own labels"] if settings.labels != "auto" else []
    _refuse(path, conflicts)

    source = load_source(
        model, replace(options, logits=options.logits or saved.logits_output), described.input.shape, described.classes
    )
    other_network = EdgeoodError(
        f"{path} was made on another network ({described.model}), or on other weights.\n"
        "Give the same model, or calibrate this one with --data."
    )
    if source.fingerprint != saved.fingerprint:
        raise other_network
    given = (options.size, options.resize, options.crop, options.interpolation, options.mean, options.channel_order)
    if any(each is not None for each in (*given, options.std)) and source.input != described.input:
        _refuse(path, ["other preprocessing"])
    source = replace(source, input=described.input)
    anatomy = replace(examine(source.network, described.taps), user_chose_taps=saved.anatomy.user_chose_taps)
    if anatomy.embedding.tensor != saved.anatomy.embedding.tensor:  # the statistics are of the one that was saved
        anatomy = replace(anatomy, embedding=saved.anatomy.embedding, head=None)
    if options.taps and [tap.tensor for tap in examine(source.network, options.taps).taps] != [
        tap.tensor for tap in anatomy.taps
    ]:
        _refuse(path, ["other taps"])
    if relative_difference(signature(source, anatomy), saved.signature) > source.network.tolerance:
        raise other_network
    tensors = {value.name for node in source.network.model.graph for value in (*node.inputs, *node.outputs) if value}
    if lost := saved.plan.tensors - tensors:
        _refuse(path, [f"a graph that had the tensors {some_of(sorted(lost), 3)}"])

    rate = settings.false_alarm_rate or described.false_alarm_rate
    threshold, expected = threshold_for(saved.held_out, rate)
    described = replace(
        described,
        classes=source.classes,
        false_alarm_rate=rate,
        threshold=threshold,
        expected_false_alarm_rate=expected,
    )
    return Prepared(source, anatomy, saved.plan, convert(source.network.model, saved.plan)), replace(
        saved, description=described, anatomy=anatomy
    )


def _refuse(path: Path, conflicts: list[str]) -> None:
    if conflicts:
        raise EdgeoodError(
            f"{path} was made with {' and '.join(conflicts)}.\nMatch that, or calibrate again with --data."
        )
