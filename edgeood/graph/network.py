"""Turning anyone's ONNX classifier into the one form that the other passes expect."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgeood.arrays import Array, Shape
from edgeood.errors import EdgeoodError, explained
from edgeood.graph import probe
from edgeood.graph.batch import declare_input, free_batch
from edgeood.graph.builder import BATCH, Builder, name_of, prune, redirect
from edgeood.graph.flow import is_reduced
from edgeood.graph.head import find_logits
from edgeood.graph.opset import lower_opset, raise_opset
from edgeood.graph.pooling import dequantised
from edgeood.graph.portability import make_portable
from edgeood.graph.probe import GraphRunError, Probe, probe_inputs, relative_difference
from edgeood.graph.speed import speed_up
from edgeood.graph.squeezing import is_bare_squeeze, name_squeezed_axes
from edgeood.names import HEATMAP, LOGITS, OUTPUTS, REASON

FLOAT = ir.DataType.FLOAT
# How far two runs may differ, relative to the largest value. Rounding to few bits amplifies the last one.
TOLERANCE, REDUCED_TOLERANCE = 2e-3, 0.1
_CANNOT_RUN = "ONNX Runtime cannot run this model"
_CHECK_SIZE = "If the message is about shapes, check --size."


@dataclass(frozen=True)
class Network:
    """A graph with one input, a free batch axis, and float32 [batch, classes] `logits` as its first output."""

    model: ir.Model
    probe_inputs: Array
    probe_logits: Array  # from the model as it came, before any rewriting
    reduced: bool  # whether it computes in float16 or integers
    modules: Mapping[str, str] = field(default_factory=dict)  # a module's name, and the tensor that it ends in

    @property
    def tolerance(self) -> float:
        return REDUCED_TOLERANCE if self.reduced else TOLERANCE


def inline_and_strip(model: ir.Model) -> ir.Model:
    """Inline functions, make weights plain initializers, and drop notes such as the exporting machine's paths."""
    with explained("The model's graph is malformed", "Export it again."):
        ir.passes.Sequential(
            passes.InlinePass(),
            passes.RemoveInitializersFromInputsPass(),
            passes.TopologicalSortPass(),
            passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
            passes.NameFixPass(),
            passes.ClearMetadataAndDocStringPass(),
        )(model)
    for value in ir.convenience.create_value_mapping(model.graph).values():
        value.metadata_props.clear()
    model.ir_version = max(model.ir_version, 4)  # below 4, initializers had to be inputs
    if len(model.graph.inputs) != 1:
        names = ", ".join(name_of(value) for value in model.graph.inputs)
        raise EdgeoodError(
            f"The model has {len(model.graph.inputs)} inputs ({names}).\nExport it with the image alone."
        )
    if model.graph.inputs[0].dtype not in (FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE, ir.DataType.UINT8):
        raise EdgeoodError(
            f"The model's input is {model.graph.inputs[0].dtype}.\nExport it with a float or uint8 input."
        )
    return model


def to_network(
    model: ir.Model, shape: Shape, *, logits: str | None, has_class_names: bool, modules: Mapping[str, str]
) -> Network:
    """Rewrite a model from `inline_and_strip`, and check on the way that its logits do not change."""
    declared = model.graph.inputs[0].shape
    fixed = declared[0] if declared and isinstance(declared[0], int) and declared[0] > 0 else None
    if fixed not in (None, 1) or not any(map(is_bare_squeeze, model.graph.all_nodes())):
        return _rewrite(model, shape, fixed or 1, logits, has_class_names, modules)
    try:
        return _rewrite(model.clone(), shape, 1, logits, has_class_names, modules)
    except EdgeoodError:
        declare_input(model, shape)
        with suppress(EdgeoodError):  # a graph that squeezes its batch axis away may work only with several images
            return _rewrite(model, shape, 2, logits, has_class_names, modules)
        raise


def _rewrite(
    model: ir.Model, shape: Shape, batch: int, logits: str | None, has_class_names: bool, modules: Mapping[str, str]
) -> Network:
    """`batch` is a size at which the model works as it came."""
    source = model.graph.inputs[0]
    assert source.dtype is not None
    inputs = probe_inputs(shape, np.uint8 if source.dtype == ir.DataType.UINT8 else np.float32)
    filled = [np.repeat(row[None], batch, axis=0).astype(source.dtype.numpy()) for row in inputs]

    with explained(_CANNOT_RUN, _CHECK_SIZE, catching=GraphRunError):
        (shapes,) = probe.shapes(model, filled[:1])
        scores = name_of(find_logits(model.graph, shapes, batch, logits, trusted=has_class_names))
        original = Probe(model, [scores])
        expected = np.stack([original(rows)[scores].reshape(batch, -1)[0] for rows in filled])
    del original
    reduced = is_reduced(model.graph)

    model = lower_opset(raise_opset(model), shapes, filled[0])
    speed_up(model, shapes)
    make_portable(model)
    declare_input(model, shape)
    _take_float32(model)
    _expose_logits(model, scores, shapes[scores], batch)
    modules = {module: LOGITS if tensor == scores else tensor for module, tensor in {scores: scores, **modules}.items()}
    network = Network(prune(model), inputs, expected, reduced, modules)
    if not _keeps_logits(network):
        free_batch(model, {**shapes, LOGITS: (batch, expected.shape[1])}, batch)
        model.graph.outputs[0].shape = ir.Shape([BATCH, expected.shape[1]])
        if not _keeps_logits(network):
            raise EdgeoodError(
                "The model gives other logits, or none that are finite, when images come several at a time. Its batch "
                "size is built into the graph, or a layer mixes the images.\nExport it in evaluation mode with a "
                "dynamic batch axis."
            )
    name_squeezed_axes(model, inputs)
    return network


def _keeps_logits(network: Network) -> bool:
    try:
        logits = Probe(network.model)(network.probe_inputs)[LOGITS]
    except GraphRunError:
        return False
    same_shape = logits.shape == network.probe_logits.shape
    return same_shape and relative_difference(logits, network.probe_logits) <= network.tolerance


def _take_float32(model: ir.Model) -> None:
    source = model.graph.inputs[0]
    if source.dtype in (ir.DataType.FLOAT16, ir.DataType.DOUBLE):
        uses = source.uses()
        redirect(list(uses), Builder(model).Cast(source, to=source.dtype))
        source.dtype = FLOAT
        model.graph.sort()


def _expose_logits(model: ir.Model, tensor: str, shape: Shape, batch: int) -> None:
    """Make the logits the first output. The network's other outputs stay, renamed if they took one of our names."""
    op = Builder(model)
    scores = op.tensors[tensor]
    for name in set(OUTPUTS) - {REASON, HEATMAP}:  # those two clash only if they are asked for
        if name in op.tensors:
            renamed = f"{name}_network"
            while renamed in op.tensors:
                renamed += "_"
            op.tensors[name].name = renamed
    classes = prod(shape) // batch
    if scores.is_graph_output():
        model.graph.outputs.remove(scores)
    if scores.dtype != FLOAT:
        scores = op.float32(dequantised(op, scores))
    if shape != (batch, classes):
        scores = op.Reshape(scores, [-1, classes])
    scores.name, scores.dtype, scores.shape = LOGITS, FLOAT, ir.Shape([BATCH, classes])
    model.graph.outputs.insert(0, scores)
