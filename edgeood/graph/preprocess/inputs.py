"""Putting layout and normalisation in front of the network, so that it takes pixels as they come."""

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array, Shape
from edgeood.graph.core.builder import Builder, prune, redirect
from edgeood.names import NETWORK_BYTES, NETWORK_INPUT


def network_input(op: Builder) -> ir.Value:
    """What the network itself takes, whether or not `take_pixels` has put a front on it."""
    return op.tensors.get(NETWORK_INPUT) or op.model.graph.inputs[0]


def take_pixels(
    model: ir.Model, scale: Array, shift: Array, *, channels_last: bool, bgr: bool, planar: bool
) -> ir.Model:
    """A copy whose input is 0..255 RGB: uint8 [N, H, W, C] or, if `planar`, float32 [N, C, H, W].

    `channels_last` and `bgr` describe what the network itself takes. `scale` and `shift` are in R, G, B order.
    """
    op = Builder(model.clone())
    old = op.model.graph.inputs[0]
    assert old.shape is not None
    sizes = ir.Shape(old.shape[1:]).numpy()
    height, width, depth = sizes if channels_last else (*sizes[1:], sizes[0])
    # TensorRT allows no uint8 inside a graph, and a network that begins with a cast needs none.
    takes_floats = old.dtype == ir.DataType.FLOAT or all(node.op_type == "Cast" for node in old.consumers())

    def front(pixels: ir.Value) -> ir.Value:
        value = pixels if planar else op.float32(pixels)  # a cast is all that TensorRT does with uint8
        if planar == channels_last:
            value = op.Transpose(value, perm=[0, 2, 3, 1] if planar else [0, 3, 1, 2])
        per_channel = (-1,) if channels_last else (-1, 1, 1)
        value = op.Add(op.Mul(value, scale.reshape(per_channel)), shift.reshape(per_channel))
        if bgr:
            value = op.Gather(value, [2, 1, 0], axis=3 if channels_last else 1)
        if NETWORK_INPUT not in op.tensors:
            value.name, value.dtype = NETWORK_INPUT, ir.DataType.FLOAT
        if not takes_floats:
            value = op.Cast(op.Round(value), to=old.dtype)
            value.name = value.name if NETWORK_BYTES in op.tensors else NETWORK_BYTES
        return value

    if planar:
        return op.replace_input([depth, height, width], ir.DataType.FLOAT, front)
    return op.replace_input([height, width, depth], ir.DataType.UINT8, front)


def without_front(model: ir.Model, shape: Shape, dtype: str) -> ir.Model:
    """A copy without what `take_pixels` and `take_frames` put before a network that took inputs like these."""
    op = Builder(model.clone())
    # What is left of the old input's readers needs only the size of the batch.
    op.replace_input(shape, ir.DataType.from_numpy(np.dtype(dtype)), lambda own: own)
    redirect(list((op.tensors.get(NETWORK_BYTES) or op.tensors[NETWORK_INPUT]).uses()), op.model.graph.inputs[0])
    return prune(op.model)
