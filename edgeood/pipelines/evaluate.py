"""`edgeood evaluate`."""

from dataclasses import replace
from typing import Any

import numpy as np

from edgeood import names
from edgeood.arrays import Array
from edgeood.bundle.bundle import Bundle
from edgeood.bundle.fusion import fuse
from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.cleaning.labels import labels_if_any
from edgeood.data.datasets.batches import BATCH_SIZE, Dataset, Images
from edgeood.evaluation import tables
from edgeood.evaluation.acceptance import acceptance, is_right
from edgeood.evaluation.metrics import CONVENTIONS, separation, separation_intervals, share_interval
from edgeood.evaluation.report import Report, report_path
from edgeood.evaluation.sets import REJECTED, Answers, ScoredSet, count_seen, open_sets, require_images
from edgeood.options import StrPath
from edgeood.progress import bar, log
from edgeood.results import ClassRate, EvaluateResult, InsideSummary, OodSummary
from edgeood.runtime.backends import Cpu
from edgeood.runtime.description import Description
from edgeood.runtime.detector import Detector, load

TRACED_IMAGES = 128  # of each set, for the report's trajectories


def evaluate(
    path: StrPath,
    inside: Any,
    ood: Any,
    *,
    report: StrPath | None,
    every: int = 1,
    boxes: bool = False,
    runtime: str = "auto",
    gpu: int | None = None,
) -> EvaluateResult:
    page, bundle = report_path(report), Bundle.open(path)
    description = bundle.description
    opened = open_sets(inside, ood, description.input.shape, every=every, boxes=boxes)
    detector = load(path, runtime, gpu=gpu)
    if bundle.calibration is None:
        log.warning(
            "Without its %s, there is no telling whether these were calibration images.", names.CALIBRATION_FILE
        )
    sets = [_score(detector, name, data) for name, data in opened]
    if (answers := sets[0].answers) is not None:
        labels = labels_if_any(sets[0].data, sets[0].groups, description.classes)
        sets[0] = replace(sets[0], answers=replace(answers, is_right=is_right(sets[0], labels, description.classes)))
    result = EvaluateResult(
        model=description.model,
        method=description.method,
        runtime=detector.runtime,
        threshold=description.threshold,
        conventions=CONVENTIONS,
        inside=_summarise_inside(sets[0], bundle),
        ood=[_summarise_ood(each, sets[0], bundle) for each in sets[1:]],
        acceptance=acceptance(sets, description.classes),
    )
    if page is not None:
        _report(result, sets, bundle).write(page)
    return result


def _score(detector: Detector, name: str, data: Dataset) -> ScoredSet:
    parts, has_doubt = [], detector.description.refusal is not None
    with bar("Scoring", data.count) as progress:
        for batch, result in detector.batches(data, digests=True):
            for error in batch.errors.values():
                log.warning("Skipping %s", error)
            is_readable = ~np.isin(np.arange(len(result)), list(batch.errors))
            answers = (result.doubt, result.is_ood, result.is_accepted, result.confidence) * has_doubt
            parts.append((is_readable, result.ood_score, result.class_index, batch.groups, batch.digests, *answers))
            progress.update(len(result))
    require_images(name, sum(part[0].sum() for part in parts))
    is_readable, *columns = map(np.concatenate, zip(*parts, strict=True))
    scores, predicted, groups, digests, *given = (column[is_readable] for column in columns)
    return ScoredSet(
        name,
        data,
        np.flatnonzero(is_readable),
        scores,
        predicted,
        groups,
        digests,
        len(is_readable),
        answers=Answers(*given) if given else None,
    )


def _counts(scored: ScoredSet, calibration: Calibration | None) -> dict[str, Any]:
    return {
        "name": scored.name,
        "images": len(scored.scores),
        "unreadable": scored.tried - len(scored.scores),
        "also_in_calibration": calibration and count_seen(scored.name, scored.digests, calibration.digests),
        "also_rejected": calibration
        and count_seen(scored.name, scored.digests, calibration.rejected_digests, REJECTED),
    }


def _summarise_inside(scored: ScoredSet, bundle: Bundle) -> InsideSummary:
    is_flagged = scored.scores > bundle.description.threshold
    labels = labels_if_any(scored.data, scored.groups, bundle.description.classes)
    is_correct = None if labels is None else labels == scored.predicted
    return InsideSummary(
        **_counts(scored, bundle.calibration),
        intervals={"false_alarm_rate": share_interval(is_flagged)},
        false_alarm_rate=float(is_flagged.mean()),
        accuracy=None if is_correct is None else float(is_correct.mean()),
        accuracy_on_accepted=None if is_correct is None or is_flagged.all() else float(is_correct[~is_flagged].mean()),
        classes_are=("predicted" if labels is None else "true") if bundle.description.has_classes else None,
        by_class=_by_class(scored.predicted if labels is None else labels, is_flagged, bundle.description),
    )


def _summarise_ood(scored: ScoredSet, inside: ScoredSet, bundle: Bundle) -> OodSummary:
    is_flagged = scored.scores > bundle.description.threshold
    return OodSummary(
        **_counts(scored, bundle.calibration),
        **separation(inside.scores, scored.scores),
        intervals=separation_intervals(inside.scores, scored.scores) | {"detection_rate": share_interval(is_flagged)},
        detection_rate=float(is_flagged.mean()),
    )


def _by_class(labels: Array, is_flagged: Array, description: Description) -> list[ClassRate]:
    counts, alarms = np.bincount(labels[labels >= 0]), np.bincount(labels[labels >= 0], is_flagged[labels >= 0])
    rates = [
        ClassRate(description.classes.names[each], int(counts[each]), float(alarms[each] / counts[each]))
        for each in np.flatnonzero(counts)
    ]
    return sorted(rates, key=lambda each: (-each.false_alarm_rate, -each.images))


def _report(result: EvaluateResult, sets: list[ScoredSet], bundle: Bundle) -> Report:
    description, notes = bundle.description, tables.evaluation_notes(result)
    if description.trajectory_layers and bundle.calibration and all(isinstance(each.data, Images) for each in sets):
        sets = _with_trajectories(sets, bundle, bundle.calibration)
    else:
        notes.append("Trajectories need a method that has layers, its calibration.npz, and folders or arrays.")
    return Report(
        title=f"{description.model} with {description.method}",
        table=tables.evaluation_table(result),
        notes=notes,
        sets=sets,
        method=description.method,
        threshold=description.threshold,
        layers=description.trajectory_layers,
        spec=description.input,
        class_names=description.classes.names,
        lead=(tables.acceptance_table(result), tables.acceptance_notes(result.acceptance))
        if result.acceptance
        else None,
    )


def _with_trajectories(sets: list[ScoredSet], bundle: Bundle, calibration: Calibration) -> list[ScoredSet]:
    """The deployed graph folds its layers into one product, so a copy with the extra output traces a sample."""
    copy = fuse(bundle.network(), bundle.score(calibration), calibration, [names.TRAJECTORY])
    traced = Cpu().open_graph(copy, BATCH_SIZE)

    def trace(data: Dataset) -> Array:
        inputs = data.sample(bundle.description.input, TRACED_IMAGES)
        batches = np.array_split(inputs, -(-len(inputs) // BATCH_SIZE))
        return np.concatenate([traced.run(batch)[names.TRAJECTORY] for batch in batches])

    return [replace(each, trajectories=trace(each.data)) for each in sets]
