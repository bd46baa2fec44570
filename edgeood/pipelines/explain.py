"""`edgeood explain`."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeood import names
from edgeood.arrays import Array
from edgeood.bundle.bundle import Bundle
from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.update.heatmaps import with_heatmap
from edgeood.data.datasets.batches import Dataset
from edgeood.data.datasets.opening import open_data
from edgeood.errors import EdgeoodError, NotApplicableError
from edgeood.evaluation.explanation import Card, Scale, outlines, overlay
from edgeood.evaluation.pages import page_path, thumbnail, write_page
from edgeood.graph.core import io
from edgeood.graph.core.builder import name_of
from edgeood.graph.core.probe import Probe
from edgeood.heatmap.fit import heatmap_for
from edgeood.options import StrPath
from edgeood.progress import bar, log
from edgeood.results import ExplainResult
from edgeood.runtime.backends import Cpu
from edgeood.runtime.detector import Detector
from edgeood.runtime.result import Result
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.parts import Check
from edgeood.scores.verdict.combined import parts_of
from edgeood.scores.verdict.guards import AT_THE_LIMIT

MOST_SHOWN = 200
_PICTURE_SIDE = 320
_USUAL_SHARES = (0.05, 0.5, 0.95)
_PARTS, _EVIDENCE = "score_parts", "class_evidence"


@dataclass(frozen=True)
class _Scored:
    name: str
    values: Array  # the network's input
    result: Result


def explain(path: StrPath, images: Any, out: StrPath, normal: Any) -> ExplainResult:
    page, bundle = page_path(out), Bundle.open(path)
    description, calibration = bundle.description, bundle.require_calibration()
    data, score = open_data(images, description.input.shape), bundle.score(calibration)
    # The deployed graph gives the verdicts, with further outputs.
    op = ScoreBuilder(bundle.without_frames().graph.clone())
    scales = _scales(score, calibration, with_parts=names.PARTS in op.tensors)
    if len(scales) > 1:
        op.output(_PARTS, op.Identity(op.tensors[names.PARTS]), len(scales) - 1)
    if (doubt := calibration.fitted.doubt) is not None:
        op.output(_EVIDENCE, doubt.emit_evidence(op, score.anatomy), score.anatomy.classes)
    with io.on_disk(op.model) as graph:
        detector = Detector(Cpu().open_file(graph), description)

    verdicts: list[bool] = []
    shown = heapq.nlargest(MOST_SHOWN, _score(detector, data, verdicts), key=_suspicion)
    if not shown:
        raise EdgeoodError("There is no image to explain. Give at least one.")
    notes = [f"{sum(verdicts):,} of {len(verdicts):,} images are flagged. Those come first, then any that are refused."]
    if len(shown) < len(verdicts):
        notes.append(f"Only the first {len(shown)} are shown.")
    maps, note = _heatmaps(bundle, score, shown, normal)
    notes.append(note)
    cards = [_card(each, heat, bundle, scales) for each, heat in zip(shown, maps, strict=True)]
    title = f"Verdicts of {description.model} with {description.method}"
    write_page(page, "explanation.html", title=title, notes=notes, scales=scales, cards=cards)
    return ExplainResult(len(verdicts), sum(verdicts), len(shown), str(page))


def _heatmaps(bundle: Bundle, score: Score, shown: Sequence[_Scored], normal: Any) -> tuple[list[Array | None], str]:
    """Also a sentence on them. A bundle that has no map gets one for this page alone."""
    calibration, spec, network = bundle.require_calibration(), bundle.description.input, bundle.network()
    try:
        if normal is not None or calibration.heatmap is None:
            data = None if normal is None else open_data(normal, spec.shape)
            calibration = with_heatmap(calibration, score.anatomy, network, spec, data)
    except NotApplicableError as reason:
        log.warning("The page has no map. %s", reason)
        return [None] * len(shown), f"There is no map. {reason}"
    assert calibration.heatmap is not None
    op = ScoreBuilder(network)
    name = name_of(heatmap_for(score.anatomy, spec).emit(op, calibration.heatmap))
    probe = Probe(op.model, [name], optimise=True)
    maps = [probe(each.values[None])[name][0] if each.result.is_valid else None for each in shown]
    return maps, "The map is coloured where the image is less familiar than a normal one usually is anywhere."


def _suspicion(scored: _Scored) -> tuple[bool, float]:
    return not scored.result.is_accepted, scored.result.ood_score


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


def _card(scored: _Scored, heatmap: Array | None, bundle: Bundle, scales: Sequence[Scale]) -> Card:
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
        overlay=None if heatmap is None else overlay(heatmap),
        readings=list(zip(scales, [result.ood_score, *np.ravel(result.outputs.get(_PARTS, ()))], strict=False))
        if is_valid
        else [],
    )
