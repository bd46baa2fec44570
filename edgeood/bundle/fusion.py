"""Appending the score, the verdict and the optional outputs to the network."""

from collections.abc import Collection
from dataclasses import dataclass
from math import isqrt, prod

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from edgeood import names
from edgeood.arrays import Array
from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.held_out.conformal import alarm_rank
from edgeood.errors import EdgeoodError
from edgeood.graph.core.builder import Builder, prune
from edgeood.heatmap.map import Heatmap, HeatmapStatistics
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder
from edgeood.scores.core.parts import NOT_FINITE
from edgeood.scores.verdict.combined import Fitted, emit_cause, emit_combined, emit_largest

_PRECEDENCE = 1e4  # by which each level of it weighs an excess over the threshold
_KNOTS = 2048  # held-out scores that a p-value is compared with, at most


@dataclass(frozen=True)
class Verdict:
    score: Value
    is_ood: Value
    reason: Value
    cause: Value | None
    doubt: Value | None


def fuse(
    network: ir.Model, score: Score, calibration: Calibration, outputs: Collection[str], *, gets_pixels: bool = False
) -> ir.Model:
    """A graph that `gets_pixels` from a front need not check that its input is finite."""
    description, op = calibration.description, ScoreBuilder(network.clone())
    if taken := [name for name in outputs if name in op.tensors]:
        raise EdgeoodError(
            f"The network has a tensor named {taken[0]} itself. Rename it, or leave that out of --outputs."
        )
    # A classifier's further outputs go last. Other networks' stay first, where their programs look for them.
    if calibration.second_opinion is not None:
        op.model.graph.outputs.remove(op.tensors[names.SECOND_OPINION])
    others = list(op.model.graph.outputs)[1:] if description.has_classes else []
    for each in others:
        op.model.graph.outputs.remove(each)
    verdict = emit_verdict(op, score, calibration.fitted, description.threshold, gets_pixels=gets_pixels)
    if names.P_VALUE in outputs:
        op.output(names.P_VALUE, _p_value(op, verdict.score, calibration.held_out, description.false_alarm_rate), 1)
    if names.TRAJECTORY in outputs:
        op.output(names.TRAJECTORY, score.trajectory(op, calibration.fitted.statistics), len(score.layers))
    if names.HEATMAP in outputs:
        heatmap = Heatmap(score.anatomy)
        op.output(names.HEATMAP, heatmap.emit(op, _require_heatmap(calibration)), heatmap.shape)
    op.output(names.OWN_REASON if names.REASON in op.tensors else names.REASON, verdict.reason, 1, ir.DataType.INT32)
    if verdict.cause is not None:
        op.output(names.OWN_CAUSE if names.CAUSE in op.tensors else names.CAUSE, verdict.cause, 1, ir.DataType.INT32)
    if verdict.doubt is not None and description.refusal is not None:
        is_refused = op.Or(op.Greater(verdict.doubt, description.refusal.doubt_threshold), verdict.is_ood)
        op.output(names.DOUBT, verdict.doubt, 1)
        op.output(names.IS_ACCEPTED, op.Not(is_refused), 1, ir.DataType.BOOL)
    op.model.graph.outputs.extend(others)
    return prune(op.model)


def emit_verdict(
    op: ScoreBuilder, score: Score, fitted: Fitted, threshold: float, *, gets_pixels: bool = False
) -> Verdict:
    """This adds the score and `is_ood` to the outputs."""
    combined = emit_combined(op, score, fitted)
    codes: Value | Array = np.array([each.reason for each in combined.parts], np.float32)
    largest = combined.values
    if len(combined.parts) > 1:
        combined.values.name = names.PARTS
        weights = _PRECEDENCE ** np.array([each.precedence for each in combined.parts])
        largest, excess = emit_largest(op, combined), op.Gemm(combined.values, np.diag(weights), -threshold * weights)
        codes = op.Gather(codes, op.ArgMax(excess, axis=1))
    doubt = fitted.doubt.emit(op, score.anatomy, combined.nearest) if fitted.doubt else None
    watched = combined.watched | ({} if doubt is None else {doubt: 1})
    is_finite = _is_finite(op, watched | op.read | ({} if gets_pixels else _input_means(op)))
    cause = emit_cause(op, score, fitted, combined)  # which has no say in the verdict, and so is not watched
    value = op.output(names.OOD_SCORE, op.Where(is_finite, largest, names.WORST_SCORE), 1)
    verdict = op.output(names.IS_OOD, op.Greater(value, threshold), 1, ir.DataType.BOOL)

    def if_flagged(code: Value | Array, if_not_finite: int) -> Value:
        return op.Cast(op.Where(verdict, op.Where(is_finite, code, float(if_not_finite)), 0.0), to=ir.DataType.INT32)

    cause = None if cause is None else if_flagged(op.float32(cause), names.CAUSES.index(names.UNFAMILIAR))
    doubt = None if doubt is None else op.Where(is_finite, doubt, names.WORST_SCORE)
    return Verdict(value, verdict, if_flagged(codes, NOT_FINITE), cause, doubt)


def require_outputs(score: Score, method: str, outputs: Collection[str]) -> None:
    if names.TRAJECTORY in outputs and not score.layers:
        raise EdgeoodError(
            f"{method} gives no number for each layer here, so it has no trajectory. Leave that out of --outputs."
        )
    if names.HEATMAP in outputs:
        Heatmap(score.anatomy)  # which says why, if the network cannot have one


def _require_heatmap(calibration: Calibration) -> HeatmapStatistics:
    if calibration.heatmap is None:
        raise EdgeoodError("No heatmap could be fitted, since too few of the images give finite activations.")
    return calibration.heatmap


def _is_finite(op: Builder, widths: dict[Value, int]) -> Value:
    """[N, 1]. TensorRT's Min, Max and Clip, and any choice of a class, can drop a NaN, so all that was read is watched.

    A comparison does it, since every one with NaN is false. TensorRT 8.5 has no IsInf, and later ones fold x - x to 0.
    """
    count = sum(widths.values())
    return op.Less(op.MatMul(op.Abs(op.join(list(widths))), _averaging(count)), names.WORST_SCORE / count)


def _input_means(op: Builder) -> dict[Value, int]:
    """Means that are finite only if all the input is, and how many they are. The network itself may swallow a NaN."""
    image = op.model.graph.inputs[0]
    if image.dtype == ir.DataType.UINT8:
        return {}
    assert image.shape is not None
    count = prod(ir.Shape(image.shape[1:]).numpy())
    rows = next(each for each in range(isqrt(count), 0, -1) if count % each == 0)  # which keeps the constants small
    return {op.Flatten(op.MatMul(_averaging(rows).T, op.Reshape(image, [-1, rows, count // rows]))): count // rows}


def _averaging(count: int) -> Array:
    """Weights whose product with a row is its mean.

    No partial sum then passes the largest value. A plain sum would overflow wherever a runtime chose float16 for it.
    """
    return np.full((count, 1), 1 / count)


def _p_value(op: Builder, value: Value, held_out: Array, rate: float) -> Value:
    """(1 + held-out scores at least as high) / (n + 1). Past 2048 of them it is rounded up by under 1%."""
    count = len(held_out)
    ranks = np.arange(1, count + 1) if count <= _KNOTS else np.geomspace(1, count, _KNOTS).round().astype(int)
    ranks = np.union1d(ranks, [alarm_rank(count, rate)])  # so that is_ood is exactly p <= rate
    reached = op.float32(op.LessOrEqual(value, held_out[ranks - 1]))
    higher = op.MatMul(reached, np.diff(ranks, append=count + 1)[:, None].astype(np.float32))
    return op.Div(op.Add(higher, 1.0), float(count + 1))
