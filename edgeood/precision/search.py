"""Choosing which layers get reduced precision, and refusing a network that it wrecks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array, spread
from edgeood.errors import EdgeoodError
from edgeood.graph.analyse.selection import last_layers
from edgeood.graph.core.builder import name_of
from edgeood.graph.core.flow import data_values, downstream, operands
from edgeood.graph.core.probe import Probe, shapes
from edgeood.graph.normalise.network import Network
from edgeood.precision import ranges
from edgeood.precision.comparison import Comparison, NoiseComparison
from edgeood.precision.conversion import Plan, convert
from edgeood.precision.equalising import channel_scales, equalise
from edgeood.precision.harm import rounding_harm
from edgeood.precision.integer_layers import quantised_nodes, quantised_tensors, residual_inputs
from edgeood.precision.judging import Judge, Verdict
from edgeood.precision.saturation import SAFE_STEPS
from edgeood.precision.weights import RememberedRounding, with_stored_weights
from edgeood.progress import log
from edgeood.timing import interleave, ratio

SAMPLES = 256  # half set the ranges, and half judge them
FLOAT16_LIMIT = 65504 / 4  # leaves room for images that are wilder than the samples
_FEWEST_TO_SPLIT = 64  # with fewer, half of them would set poor ranges
_HARM_SAMPLES = 8  # each tensor costs a run on all of them
_HALVINGS = 7  # of the harm that is allowed, before the search gives up
_LEAST_QUANTISED = 0.2  # of the layers; with fewer there would be no speed to show for the loss


def plan_precision(
    network: Network, precision: str, target: str | None, taps: Sequence[str], samples: Array
) -> tuple[Plan, ir.Model]:
    """The first plan that is good, or else the best that is acceptable, and what `convert` makes of it."""
    fitted, judged = split(samples)
    comparison = Comparison() if network.has_classes else NoiseComparison(network)
    plans = (
        [_float16_plan(network.model, fitted, has_classes=network.has_classes)]
        if precision == "fp16"
        else _int8_plans(network.model, target, taps, fitted, judged, comparison)
    )
    judge, rounding = Judge(network.model, judged, comparison), RememberedRounding()
    best: tuple[Verdict, Plan, ir.Model] | None = None
    for plan in plans:
        converted = convert(network.model, plan, rounding)
        verdict = judge(converted)
        log.info("%s with %d tensors kept in float32 %s", precision, len(plan.keep_float), verdict)
        if best is None or verdict.badness < best[0].badness:
            best = verdict, plan, converted
        if verdict.is_good:
            break
    assert best is not None
    verdict, plan, converted = best
    if not verdict.is_acceptable:
        raise EdgeoodError(
            f"{precision} wrecks this network, even with its worst layers spared: it {verdict}.\n"
            f"Use --precision {'fp16' if precision == 'int8' else 'fp32'}."
        )
    return replace(plan, agreement=verdict.agreement if network.has_classes else None), converted


def split(samples: Array) -> tuple[Array, Array]:
    """Images to fit a plan to, and others to judge it on, since only others show what its ranges clip."""
    if len(samples) < _FEWEST_TO_SPLIT:
        return samples, samples
    # Shuffled in place, since files may alternate between two cameras.
    np.random.RandomState(0).shuffle(samples)
    fitted, judged = np.array_split(samples, 2)
    return fitted, judged


def warn_if_no_faster(network: Network, quantised: ir.Model) -> None:
    """Converting around every layer that stays in float32 can cost the CPU more than the integers save."""
    image = network.probe_inputs[:1]
    graphs = {"fp32": network.model, "int8": quantised}
    calls = {name: partial(Probe(model, optimise=True), image) for name, model in graphs.items()}
    times = interleave(calls, 0, fewest=9)
    if (slowdown := ratio(times["int8"], times["fp32"]).median) >= 1:
        log.warning(
            "On this CPU the INT8 network takes %.2f times as long as float32. Leave out --precision.", slowdown
        )


def _float16_plan(model: ir.Model, samples: Array, *, has_classes: bool) -> Plan:
    """The CPU runs most float16 layers in float32, so overflow has to be foreseen from the ranges."""
    (tensors,) = shapes(model, [samples[:1]])
    largest = ranges.largest_magnitudes(model, [name for name, shape in tensors.items() if all(shape)], samples)
    weights = {name: value.const_value for name, value in model.graph.initializers.items()}
    for name, tensor in weights.items():
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT and tensor.size:
            largest[name] = float(np.abs(tensor.numpy()).max())
    # Suppression has no float16 form, and float16 cannot tell neighbouring pixels apart in a large box's corners.
    picked = [] if has_classes else _after_last_layers(model.graph)
    return Plan("fp16", keep_float=[*(name for name, size in largest.items() if size > FLOAT16_LIMIT), *picked])


def _after_last_layers(graph: ir.Graph) -> list[str]:
    ends = {node.outputs[0] for node in last_layers(graph)}
    later = downstream(graph, lambda node: not ends.isdisjoint(operands(node)))
    return [value.name for value in later if value.name]


def _int8_plans(
    model: ir.Model, target: str | None, taps: Sequence[str], fitted: Array, judged: Array, comparison: Comparison
) -> Iterator[Plan]:
    """Everything first, then with more and more of the tensors that do the most harm left in float32."""
    model = with_stored_weights(model)
    if not quantised_nodes(model, target):
        raise EdgeoodError("This network has no layer to quantise but its classifier. Use --precision fp32.")
    scales = channel_scales(model, fitted, taps)
    model = equalise(model, scales, taps)
    data, nodes = data_values(model.graph), quantised_nodes(model, target)
    touched = [name_of(value) for node in nodes for value in (*node.inputs, *node.outputs) if value in data]
    residuals = residual_inputs(model) if target == "tensorrt" else []
    rounded = dict.fromkeys([*(name for node in nodes for name in quantised_tensors(node, target, data)), *residuals])
    found = ranges.quantisation_ranges(model, dict.fromkeys([*touched, *rounded]), fitted, symmetric=target != "cpu")
    whole = Plan("int8", target, ranges=found, scales=scales, taps=taps, weight_steps=SAFE_STEPS, residuals=residuals)
    yield whole

    log.info("Finding the layers that bear INT8 badly")
    few = judged[spread(len(judged), _HARM_SAMPLES)]
    harm = rounding_harm(model, {name: found[name] for name in rounded}, few, comparison)
    mildest_first = sorted(harm, key=harm.__getitem__)
    total = np.cumsum([harm[name] for name in mildest_first])
    budget = min(2 * comparison.good, total[-1] / 2)
    counts = np.searchsorted(total, budget / 2 ** np.arange(_HALVINGS), side="right")  # of tensors within each budget
    for count in dict.fromkeys(counts.tolist()):
        if len(quantised_nodes(model, target, mildest_first[count:])) >= max(1, int(_LEAST_QUANTISED * len(nodes))):
            yield replace(whole, keep_float=mildest_first[count:])
