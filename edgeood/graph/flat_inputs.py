"""Networks that take a picture as a row of values, or with no axis for its one channel."""

import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.graph.builder import Builder, name_of, redirect
from edgeood.names import PREFIX


def unflattened(model: ir.Model, shape: Shape) -> ir.Model:
    """`model`, or a copy that takes the same values in a picture's `shape`."""
    declared = model.graph.inputs[0].shape
    assert declared is not None
    if len(declared[1:]) == len(shape):
        return model
    op = Builder(model.clone())
    flat, batch = op.model.graph.inputs[0], op.batch
    name, flat.name = name_of(flat), f"{PREFIX}flat"
    op.model.graph.inputs[0] = picture = ir.val(name, flat.dtype, [batch, *shape])
    redirect(list(flat.uses()), op.Reshape(picture, [-1, *declared[1:]]))
    op.model.graph.sort()
    return op.model
