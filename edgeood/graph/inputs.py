"""Putting layout and normalisation in front of the network, so that it takes pixels as they come."""

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array, Shape
from edgeood.graph.builder import Builder, name_of, prune, redirect
from edgeood.names import PREFIX

_NETWORK_INPUT, _NETWORK_BYTES = f"{PREFIX}network_input", f"{PREFIX}network_bytes"


def network_input(op: Builder) -> ir.Value:
    """What the network itself takes, whether or not `take_pixels` has put a front on it."""
    return op.tensors.get(_NETWORK_INPUT) or op.model.graph.inputs[0]


def take_pixels(
    model: ir.Model, scale: Array, shift: Array, *, channels_last: bool, bgr: bool, planar: bool
) -> ir.Model:
    """A copy whose input is 0..255 RGB: uint8 [N, H, W, C] or, if `planar`, float32 [N, C, H, W].

    `channels_last` and `bgr` describe what the network itself takes. `scale` and `shift` are in R, G, B order.
    """
    op = Builder(model.clone())
    batch, old = op.batch, op.model.graph.inputs.pop()
    assert old.shape is not None
    assert old.dtype is not None
    uses, name, old.name = list(old.uses()), name_of(old), f"{PREFIX}replaced"
    sizes = ir.Shape(old.shape[1:]).numpy()
    height, width, depth = sizes if channels_last else (*sizes[1:], sizes[0])
    dtype = ir.DataType.FLOAT if planar else ir.DataType.UINT8
    pixels = ir.val(name, dtype, [batch, depth, height, width] if planar else [batch, height, width, depth])
    op.model.graph.inputs.append(pixels)

    value = pixels if planar else op.float32(pixels)  # a cast is all that TensorRT does with uint8
    if planar == channels_last:
        value = op.Transpose(value, perm=[0, 2, 3, 1] if planar else [0, 3, 1, 2])
    per_channel = (-1,) if channels_last else (-1, 1, 1)
    value = op.Add(op.Mul(value, scale.reshape(per_channel)), shift.reshape(per_channel))
    if bgr:
        value = op.Gather(value, [2, 1, 0], axis=3 if channels_last else 1)
    if _NETWORK_INPUT not in op.tensors:
        value.name, value.dtype = _NETWORK_INPUT, ir.DataType.FLOAT
    # TensorRT allows no uint8 inside a graph, and a network that begins with a cast needs none.
    takes_floats = old.dtype == ir.DataType.FLOAT or all(node.op_type == "Cast" for node, _ in uses)
    if not takes_floats:
        value = op.Cast(op.Round(value), to=old.dtype)
        value.name = value.name if _NETWORK_BYTES in op.tensors else _NETWORK_BYTES
    redirect(uses, value)
    op.model.graph.sort()
    return op.model


def without_front(model: ir.Model, shape: Shape, dtype: str) -> ir.Model:
    """A copy without what `take_pixels` and `take_frames` put before a network that took inputs like these."""
    op = Builder(model.clone())
    own = ir.val(name_of(op.model.graph.inputs[0]), ir.DataType.from_numpy(np.dtype(dtype)), [op.batch, *shape])
    redirect(list((op.tensors.get(_NETWORK_BYTES) or op.tensors[_NETWORK_INPUT]).uses()), own)
    redirect(list(prune(op.model).graph.inputs[0].uses()), own)  # what is left reads only the size of the batch
    op.model.graph.inputs[0] = own
    return op.model
