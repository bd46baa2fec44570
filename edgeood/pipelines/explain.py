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
from edgeood.bundle.fusion import PARTS, fuse
from edgeood.calibration.artifact import Calibration
from edgeood.data.datasets import BATCH_SIZE, Dataset
from edgeood.data.opening import open_data
from edgeood.errors import EdgeoodError
from edgeood.evaluation.explanation import Card, Scale, overlay
from edgeood.evaluation.pages import page_path, thumbnail, write_page
from edgeood.options import StrPath
from edgeood.progress import bar
from edgeood.results import ExplainResult
from edgeood.runtime.backends import Cpu
from edgeood.runtime.detector import Detector
from edgeood.runtime.result import Result
from edgeood.scores.base import Score
from edgeood.scores.whole import USUAL_PARTS, USUAL_SHARES, parts_of

MOST_SHOWN = 200
_PICTURE_SIDE = 320


@dataclass(frozen=True)
class _Scored:
    name: str
    values: Array  # the network's input
    result: Result


def explain(path: StrPath, images: Any, out: StrPath) -> ExplainResult:
    page, bundle = page_path(out), Bundle.open(path)
    description, calibration = bundle.description, bundle.require_calibration()
    data, score = open_data(images, description.input.shape), bundle.score(calibration)
    # The deployed graph may lack these outputs, so a copy has them.
    outputs = [PARTS, names.REASON, *([names.HEATMAP] if calibration.heatmap else [])]
    graph = fuse(_without_names(bundle.network(), outputs), score, calibration, outputs)
    detector = Detector(Cpu().open_graph(graph, BATCH_SIZE), description)

    verdicts: list[bool] = []
    shown = heapq.nlargest(MOST_SHOWN, _score(detector, data, verdicts), key=lambda each: each.result.ood_score)
    if not shown:
        raise EdgeoodError("There is no image to explain. Give at least one.")
    notes = [f"{sum(verdicts):,} of {len(verdicts):,} images are flagged. The highest scores come first."]
    if len(shown) < len(verdicts):
        notes.append(f"Only the first {len(shown)} are shown.")
    if calibration.heatmap:
        notes.append("The map is coloured where the image is less familiar than a normal one usually is anywhere.")
    else:
        notes.append("There is no map: that takes a network that reads pictures, exported by a version after 0.1.")
    scales = _scales(score, calibration)
    cards = [_card(each, bundle, scales) for each in shown]
    title = f"Verdicts of {description.model} with {description.method}"
    write_page(page, "explanation.html", title=title, notes=notes, scales=scales, cards=cards)
    return ExplainResult(len(verdicts), sum(verdicts), len(shown), str(page))


def _without_names(network: ir.Model, wanted: Sequence[str]) -> ir.Model:
    for name, value in ir.convenience.create_value_mapping(network.graph).items():
        if name in wanted:
            value.name = f"{names.PREFIX}the network's {name}"
    return network


def _score(detector: Detector, data: Dataset, verdicts: list[bool]) -> Iterator[_Scored]:
    with bar("Scoring", data.count) as progress:
        for batch, results in detector.batches(data):
            for values, result in zip(batch.inputs, results, strict=True):
                yield _Scored(data.name_of(len(verdicts)), values.copy(), result)
                verdicts.append(result.is_ood)
            progress.update(len(results))


def _scales(score: Score, calibration: Calibration) -> list[Scale]:
    """The score's, then those of its parts if it has several and their usual values are known."""
    threshold, usual = calibration.description.threshold, calibration.statistics.get(USUAL_PARTS, ())
    scales = [Scale("score", "", np.quantile(calibration.held_out, USUAL_SHARES).tolist(), threshold)]
    parts = zip(parts_of(score, calibration.statistics), usual if len(usual) > 1 else (), strict=False)
    return scales + [Scale(part.name, part.meaning, each.tolist(), part.needed_for(threshold)) for part, each in parts]


def _card(scored: _Scored, bundle: Bundle, scales: Sequence[Scale]) -> Card:
    result, steps = scored.result, bundle.description.input.preprocessing
    is_valid = result.is_valid
    return Card(
        name=scored.name,
        reason=result.reason,
        label=result.label,
        confidence=result.confidence,
        error=result.errors.get(0),
        picture=thumbnail(scored.values, steps, _PICTURE_SIDE) if steps and not result.errors else None,
        overlay=overlay(result.heatmap) if is_valid and result.heatmap is not None else None,
        readings=list(zip(scales, [result.ood_score, *result.outputs[PARTS][0]], strict=False)) if is_valid else [],
    )
