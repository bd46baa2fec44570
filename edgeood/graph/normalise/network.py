"""Turning anyone's ONNX model into the one form that the other passes expect."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgeood.arrays import Array, Shape
from edgeood.batching import is_one_at_a_time, mark_one_at_a_time
from edgeood.errors import EdgeoodError, explained
from edgeood.graph.analyse.kinds import gives_boxes, kind_without_logits
from edgeood.graph.analyse.logits import Sought, find_logits
from edgeood.graph.analyse.pooling import dequantised
from edgeood.graph.analyse.selection import dense_outputs, varying_values, witnesses
from edgeood.graph.core import probe
from edgeood.graph.core.builder import BATCH, Builder, name_of, prune, redirect
from edgeood.graph.core.flow import data_values, is_reduced, quantises_dynamically
from edgeood.graph.core.probe import GraphRunError, Probe, probe_inputs, relative_difference
from edgeood.graph.normalise.batch import declare_input, free_batch
from edgeood.graph.normalise.further_inputs import bind_further_inputs
from edgeood.graph.normalise.opset import lower_opset, raise_opset
from edgeood.graph.normalise.portability import make_portable
from edgeood.graph.normalise.speed import speed_up
from edgeood.graph.normalise.squeezing import is_bare_squeeze, name_squeezed_axes
from edgeood.names import CAUSE, CLASSIFIER, HEATMAP, LOGITS, MULTI_LABEL, OUTPUTS, REASON, WITH_CLASSES

FLOAT, DOUBLE = ir.DataType.FLOAT, ir.DataType.DOUBLE
# How far two runs may differ, relative to the largest value. Rounding to few bits amplifies the last one.
TOLERANCE, REDUCED_TOLERANCE = 2e-3, 0.1
_CANNOT_RUN = "ONNX Runtime cannot run this model"
_CHECK_SIZE = "If the message is about shapes, check --size."


@dataclass(frozen=True)
class Network:
    """A graph with one input, and a free batch axis unless it is marked as taking one image at a time.

    A classifier has float32 [batch, classes] `logits` as its first output. Any other network's outputs are its own.
    """

    model: ir.Model
    kind: str
    probe_inputs: Array
    probe_values: Mapping[str, Array]  # of the logits or other witnesses, from the model before any rewriting
    reduced: bool  # whether it computes in float16 or integers
    modules: Mapping[str, str] = field(default_factory=dict)  # a module's name, and the tensor that it ends in

    @property
    def has_classes(self) -> bool:
        return self.kind in WITH_CLASSES

    @property
    def tolerance(self) -> float:
        return REDUCED_TOLERANCE if self.reduced else TOLERANCE

    def agrees_with(self, found: Mapping[str, Array]) -> bool:
        return all(relative_difference(found[name], each) <= self.tolerance for name, each in self.probe_values.items())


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
    bind_further_inputs(model)
    if model.graph.inputs[0].dtype not in (FLOAT, ir.DataType.FLOAT16, DOUBLE, ir.DataType.UINT8):
        raise EdgeoodError(
            f"The model's input is {model.graph.inputs[0].dtype}.\nExport it with a float or uint8 input."
        )
    return model


def to_network(model: ir.Model, shape: Shape, kind: str | None, sought: Sought, modules: Mapping[str, str]) -> Network:
    """Rewrite a model from `inline_and_strip`, and check on the way that its results do not change."""
    declared = model.graph.inputs[0].shape
    fixed = declared[0] if declared and isinstance(declared[0], int) and declared[0] > 0 else None
    if fixed not in (None, 1) or not any(map(is_bare_squeeze, model.graph.all_nodes())):
        return _rewrite(model, shape, fixed or 1, kind, sought, modules)
    try:
        singly = _rewrite(model.clone(), shape, 1, kind, sought, modules)
    except EdgeoodError:
        declare_input(model, shape)
        with suppress(EdgeoodError):  # a graph that squeezes its batch axis away may work only with several images
            return _rewrite(model, shape, 2, kind, sought, modules)
        raise
    if singly.has_classes and is_one_at_a_time(singly.model.metadata_props):
        declare_input(model, shape)
        with suppress(EdgeoodError):
            return _rewrite(model, shape, 2, kind, sought, modules)
    return singly


def _rewrite(
    model: ir.Model, shape: Shape, batch: int, kind: str | None, sought: Sought, modules: Mapping[str, str]
) -> Network:
    """`batch` is a size at which the model works as it came."""
    source = model.graph.inputs[0]
    assert source.dtype is not None
    came_single = bool(source.shape) and source.shape is not None and source.shape[0] == 1
    inputs = probe_inputs(shape, np.uint8 if source.dtype == ir.DataType.UINT8 else np.float32)
    filled = [np.repeat(row[None], batch, axis=0).astype(source.dtype.numpy()) for row in inputs]
    with explained(_CANNOT_RUN, _CHECK_SIZE, catching=GraphRunError):
        (shapes,) = probe.shapes(model, filled[:1])
        kind, scores = _find_kind(model, shapes, filled[0], kind, sought)
        _note_doubles(model, shapes, filled[0])
        if scores is None:
            shapes |= {new: shapes[old] for old, new in _free_our_names(model, kind).items() if old in shapes}
        # A witness must have a row an image. Those of an unusual network may all be inside it.
        watched = [scores] if scores else [each for each in witnesses(model.graph) if shapes[each][:1] == (batch,)]
        expected = _first_rows(model, watched or [name_of(source)], filled)

    ragged = _ragged(model.graph)  # with the shapes that they declare
    reduced, mixes = is_reduced(model.graph), quantises_dynamically(model.graph)
    model = lower_opset(raise_opset(model), shapes, filled[0])
    speed_up(model, shapes)
    make_portable(model)
    declare_input(model, shape)
    _take_float32(model)
    if scores is not None:
        _expose_logits(model, scores, shapes[scores], batch)
        named = {scores: scores, **modules}
        modules = {module: LOGITS if tensor == scores else tensor for module, tensor in named.items()}
        expected, shapes = {LOGITS: expected[scores]}, {**shapes, LOGITS: (batch, expected[scores].shape[1])}
    network = Network(prune(model), kind, inputs, expected, reduced, modules)
    if (ragged and scores is None) or (freed := _with_free_batch(network, shapes, batch)) is None:
        # A classifier that claims to take batches and then mixes them was exported in training mode.
        is_allowed = batch == 1 and (came_single or scores is None or mixes)
        return _one_at_a_time(network, shapes, ragged, is_allowed=is_allowed)
    name_squeezed_axes(freed.model, inputs)
    if mixes:
        mark_one_at_a_time(freed.model.metadata_props, [])
    return freed


def _find_kind(
    model: ir.Model, shapes: Mapping[str, Shape], sample: Array, kind: str | None, sought: Sought
) -> tuple[str, str | None]:
    """The kind, and the tensor of the logits if it has any."""
    if kind is not None and kind not in WITH_CLASSES:
        return kind, None
    is_detector = kind is None and sought.output is None and gives_boxes(model.graph, shapes)
    sought = replace(sought, exist=sought.exist or kind is not None)
    if not is_detector and (scores := find_logits(model, shapes, sample, sought)):
        has_several = prod(shapes[scores.tensor]) > len(sample)
        return kind or (MULTI_LABEL if scores.are_independent and has_several else CLASSIFIER), scores.tensor
    if kind is not None:
        listing = ", ".join(f"{name} {list(shapes.get(name, ()))}" for name in map(name_of, model.graph.outputs))
        raise EdgeoodError(f"No output comes from one score per class and image: {listing}.\nLeave out --kind.")
    return kind_without_logits(model.graph, shapes), None


def _note_doubles(model: ir.Model, shapes: Mapping[str, Shape], sample: Array) -> None:
    """Later passes must know which tensors are float64, since few operators take that."""
    casts = (node.attributes.get_int("to") for node in model.graph if node.op_type == "Cast")
    if DOUBLE in (model.graph.inputs[0].dtype, *casts):
        probe.note_types(model, [value for value in data_values(model.graph) if value.name in shapes], sample)


def _first_rows(model: ir.Model, tensors: Sequence[str], batches: Sequence[Array]) -> dict[str, Array]:
    """For each tensor, [batches, values]."""
    found = list(map(Probe(model, tensors), batches))
    return {name: np.stack([each[name].reshape(len(batches[0]), -1)[0] for each in found]) for name in tensors}


def _with_free_batch(network: Network, shapes: Mapping[str, Shape], batch: int) -> Network | None:
    if not _takes_batches(network):
        graph = network.model.graph
        # Probes seldom make a detector find anything, so they could not vouch for a change to what follows its picking.
        if not network.has_classes and len(dense_outputs(graph)) < len(graph.outputs):
            return None
        network = replace(network, model=network.model.clone())
        free_batch(network.model, shapes, batch)
        if not _takes_batches(network):
            return None
    for value in network.model.graph.outputs[: 1 if network.has_classes else None]:
        value.shape = ir.Shape([BATCH, *shapes[name_of(value)][1:]])
    return network


def _takes_batches(network: Network) -> bool:
    graph, count = network.model.graph, len(network.probe_inputs)
    try:
        found = Probe(network.model, [*map(name_of, graph.outputs), *network.probe_values])(network.probe_inputs)
    except GraphRunError:
        return False
    in_rows = [LOGITS] if network.has_classes else found
    return all(np.shape(found[name])[:1] == (count,) for name in in_rows) and network.agrees_with(found)


def _one_at_a_time(
    network: Network, shapes: Mapping[str, Shape], ragged: Mapping[str, ir.Shape | None], *, is_allowed: bool
) -> Network:
    graph = network.model.graph
    batchless = {name for name in map(name_of, graph.outputs) if shapes.get(name, ())[:1] != (1,)}
    mark_one_at_a_time(network.model.metadata_props, sorted(batchless | ragged.keys()))
    graph.inputs[0].shape = ir.Shape([1, *network.probe_inputs.shape[1:]])
    for value in graph.outputs:
        if value.name in shapes:
            value.shape = ragged.get(name_of(value), ir.Shape(shapes[name_of(value)]))
    if is_allowed:
        with explained(_CANNOT_RUN, catching=GraphRunError):
            is_allowed = network.agrees_with(Probe(network.model, network.probe_values)(network.probe_inputs))
    if not is_allowed:
        raise EdgeoodError(
            "The model gives other results, or none that are finite, when images come several at a time. Its batch "
            "size is built into the graph, or a layer mixes the images.\nExport it in evaluation mode, with a "
            "dynamic batch axis or a batch of 1."
        )
    return network


def _ragged(graph: ir.Graph) -> dict[str, ir.Shape | None]:
    """The outputs whose size depends on what the image shows, unless they declare that they are padded to one size."""
    varying = varying_values(graph)
    return {
        name_of(each): each.shape
        for each in graph.outputs
        if each in varying and (len(each.shape or ()) < 3 or not ir.Shape(list(each.shape or ())[1:]).is_static())
    }


def _take_float32(model: ir.Model) -> None:
    source = model.graph.inputs[0]
    if source.dtype in (ir.DataType.FLOAT16, DOUBLE):
        uses = source.uses()
        redirect(list(uses), Builder(model).Cast(source, to=source.dtype))
        source.dtype = FLOAT
        model.graph.sort()


def _free_our_names(model: ir.Model, kind: str) -> dict[str, str]:
    """Rename the network's tensors that have a name of ours, and return the new names by the old."""
    tensors, renamed = ir.convenience.create_value_mapping(model.graph), {}
    # The first two clash only if they are asked for.
    for name in set(OUTPUTS) - {REASON, CAUSE, HEATMAP, None if kind in WITH_CLASSES else LOGITS}:
        if name in tensors:
            renamed[name] = f"{name}_network"
            while renamed[name] in tensors:
                renamed[name] += "_"
            tensors[name].name = renamed[name]
    return renamed


def _expose_logits(model: ir.Model, tensor: str, shape: Shape, batch: int) -> None:
    """Make the logits the first output. The network's other outputs stay."""
    op = Builder(model)
    scores = op.tensors[tensor]
    _free_our_names(model, CLASSIFIER)
    classes = prod(shape) // batch
    if scores.is_graph_output():
        model.graph.outputs.remove(scores)
    if scores.dtype != FLOAT:
        scores = op.float32(dequantised(op, scores))
    if shape != (batch, classes):
        scores = op.Reshape(scores, [-1, classes])
    scores.name, scores.dtype, scores.shape = LOGITS, FLOAT, ir.Shape([BATCH, classes])
    model.graph.outputs.insert(0, scores)
