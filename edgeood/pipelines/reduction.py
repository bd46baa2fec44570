"""Choosing which layers get reduced precision, and refusing a network that it wrecks."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.graph import ranges
from edgeood.graph.builder import name_of
from edgeood.graph.flow import data_values
from edgeood.graph.head import class_logits
from edgeood.graph.network import Network
from edgeood.graph.precision import Plan, convert, quantised_nodes, quantised_tensors
from edgeood.graph.probe import Probe, shapes
from edgeood.names import LOGITS
from edgeood.progress import log

SAMPLES = 128
FLOAT16_LIMIT = 65504 / 4  # leaves room for images that are wilder than the samples
GOOD_DIVERGENCE = 0.02  # of the softmax, as mean KL
LEAST_AGREEMENT = 0.85


def plan_precision(network: Network, precision: str, target: str | None, samples: Array) -> Plan:
    exact = _logits(network.model, samples)
    for plan in (_float16_plans if precision == "fp16" else _int8_plans)(network, target, samples):
        logits = _logits(convert(network.model, plan), samples)
        same = class_logits(logits).argmax(axis=1) == class_logits(exact).argmax(axis=1)
        agreement = float(np.mean(same & np.isfinite(logits).all(axis=1)))
        divergence = ranges.divergence(exact, logits)
        log.info(
            "%s with %d tensors kept in float32: %.1f%% top-1 agreement, divergence %.3f",
            precision,
            len(plan.keep_float),
            100 * agreement,
            divergence,
        )
        if divergence <= GOOD_DIVERGENCE and agreement >= LEAST_AGREEMENT:
            return replace(plan, agreement=agreement)
    raise EdgeoodError(
        f"{precision} wrecks this network, even with its worst layers spared: it agrees with float32 on "
        f"{agreement:.0%} of the images, with a softmax divergence of {divergence:.2g}.\n"
        f"Use --precision {'fp16' if precision == 'int8' else 'fp32'}."
    )


def _float16_plans(network: Network, _: str | None, samples: Array) -> Iterator[Plan]:
    """The CPU runs most float16 layers in float32, so overflow has to be foreseen from the ranges."""
    (tensors,) = shapes(network.model, [samples[:1]])
    largest = ranges.largest_magnitudes(network.model, [name for name, shape in tensors.items() if all(shape)], samples)
    weights = {name: value.const_value for name, value in network.model.graph.initializers.items()}
    for name, tensor in weights.items():
        if tensor is not None and tensor.dtype == ir.DataType.FLOAT and tensor.size:
            largest[name] = float(np.abs(tensor.numpy()).max())
    yield Plan("fp16", keep_float=[name for name, size in largest.items() if size > FLOAT16_LIMIT])


def _int8_plans(network: Network, target: str | None, samples: Array) -> Iterator[Plan]:
    """Everything first, then with more and more of the tensors that do the most harm left in float32."""
    model, data = network.model, data_values(network.model.graph)
    nodes = quantised_nodes(model, target)
    touched = [name_of(value) for node in nodes for value in (*node.inputs, *node.outputs) if value in data]
    rounded = dict.fromkeys(name for node in nodes for name in quantised_tensors(node, target, data))
    if not nodes:
        raise EdgeoodError("This network has no layer to quantise but its classifier. Use --precision fp32.")
    found = ranges.quantisation_ranges(model, dict.fromkeys([*touched, *rounded]), samples, symmetric=target != "cpu")
    yield Plan("int8", target, ranges=found)

    log.info("Finding the layers that bear INT8 badly")
    harm = ranges.rounding_harm(model, {name: found[name] for name in rounded}, samples[:: max(1, len(samples) // 8)])
    mildest_first = sorted(harm, key=harm.__getitem__)
    total = np.cumsum([harm[name] for name in mildest_first])
    budget = min(GOOD_DIVERGENCE, total[-1] / 2)
    for count in dict.fromkeys(int(np.searchsorted(total, budget / 2**step, side="right")) for step in range(6)):
        # With most layers in float32 there would be no speed to show for the loss.
        if len(quantised_nodes(model, target, mildest_first[count:])) >= max(1, len(nodes) // 5):
            yield Plan("int8", target, mildest_first[count:], found)


def _logits(model: ir.Model, samples: Array) -> Array:
    probe = Probe(model, [LOGITS], optimise=True)
    return np.concatenate([probe(samples[first : first + 8])[LOGITS] for first in range(0, len(samples), 8)])
