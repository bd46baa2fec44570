"""`edgeood explain`."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeood import names
from edgeood.arrays import Array
from edgeood.bundle.bundle import Bundle
from edgeood.calibration.artifact import Calibration
from edgeood.data.datasets import Dataset
from edgeood.data.opening import open_data
from edgeood.errors import EdgeoodError
from edgeood.evaluation.explanation import Card, Scale, outlines, overlay
from edgeood.evaluation.pages import page_path, thumbnail, write_page
from edgeood.graph import io
from edgeood.options import StrPath
from edgeood.progress import bar
from edgeood.results import ExplainResult
from edgeood.runtime.backends import Cpu
from edgeood.runtime.detector import Detector
from edgeood.runtime.result import Result
from edgeood.scores.base import Score
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.guards import AT_THE_LIMIT
from edgeood.scores.heatmap import Heatmap
from edgeood.scores.parts import Check
from edgeood.scores.whole import parts_of

MOST_SHOWN = 200
_PICTURE_SIDE = 320
_USUAL_SHARES = (0.05, 0.5, 0.95)
_PARTS, _EVIDENCE = "score_parts", "class_evidence"


@dataclass(frozen=True)
class _Scored:
    name: str
    values: Array  # the network's input
    result: Result


def explain(path: StrPath, images: Any, out: StrPath) -> ExplainResult:
    page, bundle = page_path(out), Bundle.open(path)
    description, calibration = bundle.description, bundle.require_calibration()
    data, score = open_data(images, description.input.shape), bundle.score(calibration)
    # The deployed graph gives the verdicts, with further outputs.
    op = ScoreBuilder(_without_name(bundle.without_frames().graph.clone(), names.HEATMAP))
    scales = _scales(score, calibration, with_parts=names.PARTS in op.tensors)
    if len(scales) > 1:
        op.output(_PARTS, op.Identity(op.tensors[names.PARTS]), len(scales) - 1)
    if (doubt := calibration.fitted.doubt) is not None:
        op.output(_EVIDENCE, doubt.emit_evidence(op, score.anatomy), score.anatomy.classes)
    if calibration.heatmap:
        heatmap = Heatmap(score.anatomy)
        op.output(names.HEATMAP, heatmap.emit(op, calibration.heatmap), heatmap.shape)
    with io.on_disk(op.model) as graph:
        detector = Detector(Cpu().open_whole(graph), description)

    verdicts: list[bool] = []
    shown = heapq.nlargest(MOST_SHOWN, _score(detector, data, verdicts), key=_suspicion)
    if not shown:
        raise EdgeoodError("There is no image to explain. Give at least one.")
    notes = [f"{sum(verdicts):,} of {len(verdicts):,} images are flagged. Those come first, then any that are refused."]
    if len(shown) < len(verdicts):
        notes.append(f"Only the first {len(shown)} are shown.")
    if calibration.heatmap:
        notes.append("The map is coloured where the image is less familiar than a normal one usually is anywhere.")
    else:
        notes.append("There is no map: that takes a network that reads pictures, exported by a version after 0.1.")
    cards = [_card(each, bundle, scales) for each in shown]
    title = f"Verdicts of {description.model} with {description.method}"
    write_page(page, "explanation.html", title=title, notes=notes, scales=scales, cards=cards)
    return ExplainResult(len(verdicts), sum(verdicts), len(shown), str(page))


def _suspicion(scored: _Scored) -> tuple[bool, float]:
    return not scored.result.is_accepted, scored.result.ood_score


def _without_name(graph: ir.Model, name: str) -> ir.Model:
    if (value := ir.convenience.create_value_mapping(graph.graph).get(name)) is not None:
        value.name = f"{names.PREFIX}the graph's {name}"
    return graph


def _score(detector: Detector, data: Dataset, verdicts: list[bool]) -> Iterator[_Scored]:
    with bar("Scoring", data.count) as progress:
        for batch, results in detector.batches(data):
            for values, result in zip(batch.inputs, results, strict=True):
                yield _Scored(data.name_of(len(verdicts)), values.copy(), result)
                verdicts.append(result.is_ood)
            progress.update(len(results))


def _scales(score: Score, calibration: Calibration, *, with_parts: bool) -> list[Scale]:
    """The score's, and then those of its parts."""
    threshold, fitted = calibration.description.threshold, calibration.fitted
    scales = [Scale("score", "", np.quantile(calibration.held_out, _USUAL_SHARES).tolist(), threshold)]
    if not with_parts or calibration.samples is None:
        return scales
    parts, held_out = parts_of(score, fitted), calibration.samples.conditions[0].held_out
    if fitted.conditions:  # every check has the same distribution, and a guard is silent
        surprise = -np.log(np.subtract(1, _USUAL_SHARES) * sum(isinstance(each, Check) for each in parts))
        usual = [surprise if isinstance(each, Check) else np.full(3, -AT_THE_LIMIT) for each in parts]
    else:
        usual = [np.quantile(held_out[each.name], _USUAL_SHARES) for each in parts]
    return scales + [
        Scale(part.name, part.meaning, each.tolist(), threshold) for part, each in zip(parts, usual, strict=True)
    ]


def _card(scored: _Scored, bundle: Bundle, scales: Sequence[Scale]) -> Card:
    result, steps = scored.result, bundle.description.input.preprocessing
    is_valid, evidence = result.is_valid, result.outputs.get(_EVIDENCE)
    return Card(
        name=scored.name,
        reason=result.reason,
        cause=result.cause,
        label=result.label,
        confidence=result.confidence,
        is_accepted=result.is_accepted,
        doubt=result.doubt if is_valid else None,
        favoured=None if evidence is None or not is_valid else bundle.description.classes.names[evidence.argmax()],
        error=result.errors.get(0),
        picture=thumbnail(scored.values, steps, _PICTURE_SIDE) if steps and not result.errors else None,
        boxes=outlines(result.boxes, result[names.PLACEMENT]) if result.boxes else [],
        overlay=overlay(result.heatmap) if is_valid and result.heatmap is not None else None,
        readings=list(zip(scales, [result.ood_score, *np.ravel(result.outputs.get(_PARTS, ()))], strict=False))
        if is_valid
        else [],
    )
