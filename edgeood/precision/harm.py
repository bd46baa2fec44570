"""Which tensors bear rounding badly.

Rounding a tensor changes nothing before it. So the network is cut into stages, and each trial starts at its own.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.batching import is_one_at_a_time
from edgeood.graph.core.builder import Builder, name_of, redirect
from edgeood.graph.core.flow import data_operands, data_values
from edgeood.graph.core.probe import Probe
from edgeood.precision.comparison import Comparison, Outputs

_STAGES = 12  # more make the trials shorter, but each costs two sessions
_MOST_SINGLY = 3  # images, for a graph that takes one at a time; each costs all those sessions again

Ranges = Mapping[str, Sequence[float]]


@dataclass(frozen=True)
class _Stage:
    model: ir.Model
    plain: Probe
    given: Outputs  # all that it and the later stages need of the earlier ones, with nothing rounded


def rounding_harm(model: ir.Model, ranges: Ranges, samples: Array, comparison: Comparison) -> dict[str, float]:
    """How far the network's outputs diverge when one tensor at a time is quantised."""
    if len(samples) > 1 and is_one_at_a_time(model.metadata_props):
        each = [rounding_harm(model, ranges, sample[None], comparison) for sample in samples[:_MOST_SINGLY]]
        return {name: float(np.mean([one[name] for one in each])) for name in ranges}
    stages, exact = _stages(model, _cuts(model, ranges, comparison.tensors), samples)
    harm = dict.fromkeys(ranges, 0.0)  # no compared output depends on those that are in no stage
    waiting = dict(ranges)
    while stages:
        stage = stages.pop(0)
        values = ir.convenience.create_value_mapping(stage.model.graph)
        own = {name: waiting.pop(name) for name in list(waiting) if name in values}
        # The switches are slow even when off, which is why the later stages run without them.
        switched = Probe(_with_switches(stage.model, own), optimise=True)
        for index, name in enumerate(own):
            found = switched(*stage.given.values(), np.array(index))
            for later in stages:
                found = later.plain(*found.values())
            outputs = dict(zip(exact, found.values(), strict=True))
            harm[name] = float(comparison.divergences(exact, outputs).mean())
    return harm


def _cuts(model: ir.Model, tensors: Collection[str], outputs: Sequence[str]) -> Iterator[Sequence[str]]:
    """All that is still needed at each of some places, with about as many of `tensors` between any two."""
    varying = data_values(model.graph, or_shape=True)
    last_reader = {value: node for node in model.graph for value in data_operands(node, varying)}
    needed, passed = list(model.graph.inputs), 0
    for node in model.graph:
        needed = [
            value
            for value in (*needed, *node.outputs)
            if value.name in outputs or last_reader.get(value, node) is not node
        ]
        passed += sum(value.name in tensors for value in node.outputs)
        if passed * _STAGES > len(tensors):
            yield [name_of(value) for value in needed]
            passed = 0
    yield outputs


def _stages(model: ir.Model, cuts: Iterator[Sequence[str]], samples: Array) -> tuple[list[_Stage], Outputs]:
    """Parts of the network that each feed the next, and what the last one gives."""
    stages = []
    given = {name_of(model.graph.inputs[0]): samples}
    for wanted in cuts:
        part = _between(model, given, wanted)
        plain = Probe(part, optimise=True)
        found = dict(zip(wanted, plain(*given.values()).values(), strict=True))
        if all(isinstance(each, np.ndarray) for each in found.values()):  # a sequence stays within one stage
            stages.append(_Stage(part, plain, given))
            given = found
    return stages, given


def _between(model: ir.Model, given: Outputs, wanted: Sequence[str]) -> ir.Model:
    """The part of the network that computes copies of the `wanted` tensors from arrays like those `given`."""
    graph = ir.convenience.extract(model.graph, list(given), wanted)
    for value, array in zip(graph.inputs, given.values(), strict=True):
        value.dtype, value.shape = ir.DataType.from_numpy(array.dtype), ir.Shape(array.shape)
    op = Builder(ir.Model(graph, ir_version=model.ir_version))
    # For an input that is an output too, ONNX Runtime 1.23 returns memory that it does not keep alive.
    for index, value in enumerate(list(graph.outputs)):
        graph.outputs[index] = op.Identity(value)
    return op.model


def _with_switches(model: ir.Model, ranges: Ranges) -> ir.Model:
    """A copy with one more input: the index of the tensor to round."""
    op = Builder(model.clone())
    switch = ir.val("edgeood/switch", ir.DataType.INT64, [])
    graph = op.model.graph
    graph.inputs.append(switch)
    for index, (name, (low, high)) in enumerate(ranges.items()):
        value = op.tensors[name]
        uses = list(value.uses())
        step = max(high - low, 1e-30) / 255
        rounded = op.Mul(op.Round(op.Div(op.Clip(value, low, high), step)), step)
        redirect(uses, op.Where(op.Equal(switch, index), rounded, value))
    graph.sort()
    return op.model
