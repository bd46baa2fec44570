"""Evening out the channels of a layer's input before it is quantised: x W = (x / s) (s W).

One scale serves all channels of a quantised tensor, so a few large ones leave the rest almost no steps. Weights have a
scale for each output, and can take over part of the unevenness (Xiao et al., SmoothQuant, 2023). A depthwise
convolution can take all of it.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from edgeood.arrays import Array
from edgeood.graph.core.builder import Builder, constant_of, name_of, prune
from edgeood.graph.core.flow import PRODUCTS
from edgeood.graph.core.probe import Probe
from edgeood.precision.integer_layers import integer_tensors, quantised_nodes
from edgeood.precision.saturation import FULL_STEPS, SAFE_STEPS
from edgeood.precision.weights import has_weights, set_weights, weights_of

SUFFIX = "/equalised"
_STRENGTHS = (0.0, 0.25, 0.5, 0.75, 1.0)  # s is each channel's size to one of these powers
# By what factor a layer's rounding noise must fall: when s folds into the layer before, and when it costs a node.
_FREE_GAIN, _PAID_GAIN = 1.5, 4.0
_USUAL = 0.75  # the quantile, over images, of a channel's largest value


def channel_scales(model: ir.Model, samples: Array, taps: Collection[str]) -> dict[str, list[float]]:
    """s for each tensor that gains from one."""
    fused = integer_tensors(model)
    readers = {
        value: layers
        for value, layers in _readers(model).items()
        # A node between two integer layers would keep the runtime from joining them.
        if _maker(value, layers, taps) or not (value in fused or value.is_graph_input())
    }
    scales = {}
    for value, (peaks, powers) in _channel_statistics(model, readers, samples).items():
        # Many channels wake for one class only, so only those that are usually large shrink, and none grows.
        # Scales fitted to each channel's very largest value would clip every class that the samples lack.
        usual = np.quantile(peaks, _USUAL, axis=0)
        if not (np.isfinite(powers).all() and usual.any()):
            continue
        sizes = np.maximum(usual / np.median(usual[usual > 0]), 1)
        choices = [np.round(sizes**strength, 2) for strength in _STRENGTHS]
        noise = np.sum([_noise(weights_of(layer), peaks, powers, choices) for layer in readers[value]], axis=0)
        if noise.min() * (_FREE_GAIN if _maker(value, readers[value], taps) else _PAID_GAIN) < noise[0]:
            scales[name_of(value)] = choices[noise.argmin()].tolist()
    return scales


def equalise(model: ir.Model, scales: Mapping[str, Sequence[float]], taps: Collection[str]) -> ir.Model:
    """A copy with the same logits and `taps`. Where a node does the dividing, its output's name ends in SUFFIX."""
    op = Builder(model.clone())
    for value, layers in _readers(op.model).items():
        if value.name not in scales:
            continue
        scale = np.array(scales[name_of(value)], np.float32)
        for layer in layers:
            weights = weights_of(layer)
            set_weights(op, layer, weights * scale.reshape(len(weights), 1, -1, 1))
        if maker := _maker(value, layers, taps):
            _divide_outputs(op, maker, scale)
            continue
        spatial = constant_of(layers[0].inputs[1]).ndim - 2
        divided = op.Mul(value, 1 / scale.reshape(-1, *[1] * spatial))
        divided.name = f"{value.name}{SUFFIX}"
        for layer in layers:
            layer.replace_input_with(0, divided)
    op.model.graph.sort()
    return prune(op.model)


def _readers(model: ir.Model) -> dict[Value, list[Node]]:
    """The layers to be quantised, by their input, where they agree on which of its axes holds the channels."""
    found: dict[Value, list[Node]] = {}
    for node in filter(has_weights, quantised_nodes(model, "cpu")):
        assert node.inputs[0] is not None
        found.setdefault(node.inputs[0], []).append(node)
    return {value: layers for value, layers in found.items() if len({each.op_type for each in layers}) == 1}


def _maker(value: Value, layers: Sequence[Node], taps: Collection[str]) -> Node | None:
    """The layer whose own weights can divide `value` by s, if nothing but `layers` would notice."""
    node = value.producer()
    if node is None or value.name in taps or value.is_graph_output() or set(value.consumers()) != set(layers):
        return None
    channels_first = layers[0].op_type not in PRODUCTS
    if node.op_type in ("Relu", "MaxPool") and node.inputs[0] is not None:  # f(x) / s = f(x / s)
        return _maker(node.inputs[0], [node], taps) if channels_first else None
    parameters = [constant_of(each) for each in node.inputs[1:] if each is not None]
    if any(each is None for each in parameters):
        return None
    if channels_first:
        return node if node.op_type == "Conv" else None
    return node if node.op_type == "LayerNormalization" and all(each.ndim == 1 for each in parameters) else None


def _divide_outputs(op: Builder, node: Node, scale: Array) -> None:
    for index, value in list(enumerate(node.inputs))[1:]:
        if (stored := constant_of(value)) is not None:
            node.replace_input_with(index, op.constant(stored / scale.reshape(-1, *[1] * (stored.ndim - 1))))


def _channel_statistics(
    model: ir.Model, readers: Mapping[Value, Sequence[Node]], samples: Array
) -> dict[Value, tuple[Array, Array]]:
    """Each channel's largest magnitude in each image, and its mean square over all."""
    if not readers:
        return {}
    op = Builder(model.clone())
    watched = {}
    for value, (layer, *_) in readers.items():
        groups, _outputs, inputs, _kernel = weights_of(layer).shape
        shape = [0, groups * inputs, -1] if layer.op_type == "Conv" else [-1, groups * inputs]
        x, axes = op.Reshape(op.tensors[name_of(value)], shape), [0, 2][: len(shape) - 1]
        both = op.ReduceMax(op.Abs(x), axes=axes, keepdims=0), op.ReduceMean(op.Mul(x, x), axes=axes, keepdims=0)
        watched[value] = name_of(op.Concat(*both, axis=0))
    found = list(map(Probe(op.model, watched.values(), optimise=True), samples[:, None]))
    stacked = {value: np.array([each[name].reshape(2, -1) for each in found], float) for value, name in watched.items()}
    return {value: (rows[:, 0], rows[:, 1].mean(axis=0)) for value, rows in stacked.items()}


def _noise(weights: Array, peaks: Array, powers: Array, choices: Sequence[Array]) -> Array:
    """For each s, the variance that rounding adds to the layer's outputs, up to one factor."""
    groups, _, _, kernel = weights.shape
    gains, largest = np.square(weights).sum(axis=(1, 3)).ravel(), np.abs(weights).max(axis=3)
    noise = []
    for scale in choices:
        from_inputs = np.max(peaks / scale) ** 2 * np.sum(gains * scale**2)
        steps = (largest * scale.astype(np.float32).reshape(groups, 1, -1)).max(axis=2)
        from_weights = kernel * np.square(steps).sum(axis=1) @ (powers / scale**2).reshape(groups, -1).sum(axis=1)
        noise.append(from_inputs + from_weights * (FULL_STEPS / SAFE_STEPS) ** 2)
    return np.array(noise)
