"""`edgeood evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeood import names
from edgeood.arrays import Array
from edgeood.calibration.artifact import Calibration
from edgeood.calibration.fusion import fuse
from edgeood.calibration.labels import true_labels
from edgeood.data.datasets import BATCH_SIZE, Dataset, Indexed
from edgeood.errors import EdgeoodError
from edgeood.evaluation import tables
from edgeood.evaluation.metrics import CONVENTIONS, separation, with_intervals
from edgeood.evaluation.sets import ScoredSet, count_seen, open_sets, require_images
from edgeood.graph.head import read_head
from edgeood.graph.probe import probe_inputs
from edgeood.options import StrPath
from edgeood.pipelines.bundle import bare_network, open_bundle
from edgeood.progress import bar, log
from edgeood.runtime.backends import Cpu
from edgeood.runtime.detector import Detector, load
from edgeood.runtime.metadata import model_path
from edgeood.scores import make_score

TRACED_IMAGES = 128  # of each set, for the report's trajectories


def evaluate(
    bundle: StrPath,
    inside: Any,
    ood: Any,
    *,
    report: StrPath | None = None,
    runtime: str = "auto",
    gpu: int | None = None,
) -> dict[str, Any]:
    """Measure the deployed graph on fresh in-distribution data and on one or more OOD sets (a list, or a dict)."""
    opened = open_sets(inside, ood)
    detector = load(bundle, runtime, gpu=gpu)
    description, path = detector.description, model_path(Path(bundle))
    calibration = _calibration_beside(path, detector)
    threshold = description.threshold

    sets: list[ScoredSet] = []
    summaries = []
    for name, data in opened:
        scored, groups, digests, unreadable = _score(detector, name, data)
        sets.append(scored)
        seen = None if calibration is None else count_seen(name, digests, calibration.digests)
        summary = {"name": name, "images": len(scored.scores), "unreadable": unreadable, "also_in_calibration": seen}
        if len(sets) == 1:
            summary |= with_intervals(lambda own: {"false_alarm_rate": float(np.mean(own > threshold))}, scored.scores)
            summary |= _accuracy(scored, groups, detector)
        else:
            summary |= with_intervals(
                lambda own, other: {**separation(own, other), "detection_rate": float(np.mean(other > threshold))},
                sets[0].scores,
                scored.scores,
            )
        summaries.append(summary)
    result = {
        "model": description.model,
        "method": description.method,
        "runtime": detector.runtime,
        "threshold": threshold,
        "conventions": CONVENTIONS,
        "in": summaries[0],
        "ood": summaries[1:],
    }
    if report is not None:
        from edgeood.evaluation.report import Report

        notes, layers = tables.evaluation_notes(result), description.trajectory_layers
        if layers and calibration is not None and all(isinstance(each.data, Indexed) for each in sets):
            sets = _with_trajectories(sets, path, calibration)
        else:
            notes.append("Trajectories need a method that has layers, its calibration.npz, and folders or arrays.")
        title = f"{description.model} with {description.method}"
        table, classes = tables.evaluation_table(result), description.classes.names
        Report(title, table, notes, sets, description.method, threshold, layers, description.input, classes).write(
            Path(report)
        )
    return result


def _calibration_beside(graph: Path, detector: Detector) -> Calibration | None:
    path = graph.with_name(names.CALIBRATION_FILE)
    calibration = Calibration.load(path) if path.is_file() else None
    if calibration is None or calibration.description.threshold != detector.description.threshold:
        log.warning("Without its %s, there is no telling whether these were calibration images.", path.name)
        return None
    return calibration


def _score(detector: Detector, name: str, data: Dataset) -> tuple[ScoredSet, Array, Array, int]:
    """The set, the groups and digests of its readable images, and the number of the others."""
    parts = []
    with bar("Scoring", data.count) as progress:
        for batch, result in detector.batches(data, digests=True):
            for error in batch.errors.values():
                log.warning("Skipping %s", error)
            readable = ~np.isin(np.arange(len(result)), list(batch.errors))
            parts.append((readable, result.ood_score, result.class_index, batch.groups, batch.digests))
            progress.update(len(result))
    require_images(name, sum(part[0].sum() for part in parts))
    readable, *columns = map(np.concatenate, zip(*parts, strict=True))
    scores, predicted, groups, digests = (column[readable] for column in columns)
    return ScoredSet(name, data, np.flatnonzero(readable), scores, predicted), groups, digests, int((~readable).sum())


def _accuracy(scored: ScoredSet, groups: Array, detector: Detector) -> dict[str, float | None]:
    try:
        correct = true_labels(scored.data, groups, detector.description.classes) == scored.predicted
    except EdgeoodError:
        return {"accuracy": None, "accuracy_on_accepted": None}
    accepted = correct[scored.scores <= detector.description.threshold]
    return {
        "accuracy": float(correct.mean()),
        "accuracy_on_accepted": float(accepted.mean()) if len(accepted) else None,
    }


def _with_trajectories(sets: list[ScoredSet], path: Path, calibration: Calibration) -> list[ScoredSet]:
    """The deployed graph folds its layers into one product, so a copy with the extra output traces a sample."""
    model, description = open_bundle(path)
    network, spec, anatomy = bare_network(model), description.input, calibration.anatomy
    head = read_head(network, anatomy.embedding.tensor, probe_inputs(spec.shape, spec.dtype))
    score = make_score(description.method, replace(anatomy, head=head), calibration.gram)
    traced = Cpu().open_graph(fuse(network, score, calibration, [names.TRAJECTORY]), BATCH_SIZE)

    def trace(data: Dataset) -> Array:
        inputs = data.sample(spec, TRACED_IMAGES)
        return np.concatenate([traced.run(inputs[i : i + 8])[names.TRAJECTORY] for i in range(0, len(inputs), 8)])

    return [replace(each, trajectories=trace(each.data)) for each in sets]
