"""The other passes know one input, the image. So the rest are constants while a graph is worked on.

Each constant follows the batch, and has the input's name. It is made an input again when the graph is written.
"""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgeood.detection.further_inputs import FurtherInput, further_inputs
from edgeood.graph.core.builder import Builder, prune, redirect
from edgeood.names import PREFIX


def bind_further_inputs(model: ir.Model) -> None:
    """With what a frame of the network's own size would feed them."""
    listed = {each.name: each for each in further_inputs(model.metadata_props)}
    op, inputs = Builder(model), model.graph.inputs
    bound = [value for value in inputs if value.name in listed]
    for value in bound:
        inputs.remove(value)
    for value in bound:
        further, uses = listed[value.name or ""], list(value.uses())
        value.name = f"{PREFIX}replaced"
        rows = op.Slice(op.Shape(inputs[0]), [0], [1])
        is_batch_axis = (np.arange(len(further.shape)) == 0) * int(further.has_batch_axis)
        constant = op.typed_constant(further.fed(), further.dtype)
        stand_in = op.Expand(constant, op.Max(op.Mul(rows, is_batch_axis), 1))
        stand_in.name, stand_in.dtype = further.name, ir.DataType.from_numpy(np.dtype(further.dtype))
        redirect(uses, stand_in)
    model.graph.sort()


def with_further_inputs(model: ir.Model, inputs: Sequence[FurtherInput]) -> ir.Model:
    """A copy that takes these after the image."""
    if not inputs:
        return model
    op = Builder(model.clone())
    for each in inputs:
        shape = [op.batch, *each.shape[1:]] if each.has_batch_axis else each.shape
        value = ir.val(each.name, ir.DataType.from_numpy(np.dtype(each.dtype)), shape)
        if (stand_in := op.tensors.get(each.name)) is not None:  # or the network does not read it
            stand_in.name = f"{PREFIX}replaced {each.name}"
            redirect(list(stand_in.uses()), value)
        op.model.graph.inputs.append(value)
    return prune(op.model)
