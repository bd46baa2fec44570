"""Networks that take a picture as a row of values, or with no axis for its one channel."""

import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.graph.core.builder import Builder


def unflattened(model: ir.Model, shape: Shape) -> ir.Model:
    """`model`, or a copy that takes the same values in a picture's `shape`."""
    declared = model.graph.inputs[0].shape
    assert declared is not None
    if len(declared[1:]) == len(shape):
        return model
    op = Builder(model.clone())
    return op.replace_input(
        shape, model.graph.inputs[0].dtype, lambda picture: op.Reshape(picture, [-1, *declared[1:]])
    )
