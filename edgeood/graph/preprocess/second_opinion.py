"""Setting a second network beside the first, in one graph, where it reads the same input."""

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from edgeood.arrays import Array
from edgeood.batching import is_one_at_a_time
from edgeood.data.preprocessing import Preprocessing
from edgeood.data.resize.filters import Axis, filter_weights
from edgeood.errors import EdgeoodError
from edgeood.graph.core.builder import Builder, name_of, redirect
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.names import SECOND_OPINION

_OWN = "second_opinion/"  # before each of its names


def emit_input(op: Builder, layout: PixelLayout, is_bgr: bool, steps: Preprocessing) -> Value:
    """What the second network takes, from the first's input. The whole picture is stretched to its size."""
    value, depth = layout.planes(op), len(layout.scale)
    if layout.size != steps.size:  # as products, since TensorRT has no antialiased Resize
        down, across = (_resizing(*sizes) for sizes in zip(layout.size, steps.size, strict=True))
        value = op.MatMul(op.MatMul(down, value), across.T)
    # One matrix undoes the first's normalisation and channel order, and applies the second's.
    to_rgb = np.ones((3, 1)) if depth == 1 else np.eye(3)[:: -1 if is_bgr else 1]
    from_rgb = np.full((1, 3), 1 / 3) if steps.depth == 1 else np.eye(3)
    order = slice(None, None, -1 if steps.channels == "bgr" else 1)
    scale, shift = (each[order] for each in steps.affine)
    matrix = 255 * scale[:, None] * (from_rgb @ to_rgb)[order] / np.array(layout.scale)
    value = op.Conv(value, matrix[..., None, None], shift - matrix @ layout.shift, kernel_shape=[1, 1])
    return op.Transpose(value, perm=[0, 2, 3, 1]) if steps.channels_last else value


def with_second_opinion(
    model: ir.Model, second: ir.Model, layout: PixelLayout, is_bgr: bool, steps: Preprocessing
) -> ir.Model:
    """A copy of `model` with one more output, the only one of `second`."""
    op, second = Builder(model.clone()), second.clone()
    if is_one_at_a_time(second.metadata_props) and op.batch != 1:
        raise EdgeoodError("The second opinion takes one image at a time. Export it with a free batch axis.")
    for domain, version in second.opset_imports.items():
        if op.model.opset_imports.setdefault(domain, version) != version:
            raise EdgeoodError(
                f"The model needs opset {op.model.opset_imports[domain]}, and the second opinion {version}.\n"
                "Export both at opset 17."
            )
    (source,), (features,), nodes = second.graph.inputs, second.graph.outputs, list(second.graph)
    value = emit_input(op, layout, is_bgr, steps)
    redirect(
        list(source.uses()), value if source.dtype == ir.DataType.FLOAT else op.Cast(op.Round(value), to=source.dtype)
    )
    second.graph.outputs.clear()
    constants = [second.graph.initializers.pop(name) for name in list(second.graph.initializers)]
    for node in second.graph.all_nodes():
        node.name = f"{_OWN}{node.name}"
        for each in node.outputs:
            each.name = each.name and f"{_OWN}{each.name}"
    second.graph.remove(nodes)
    op.model.graph.extend(nodes)
    for each in constants:
        each.name = f"{_OWN}{name_of(each)}"
        op.model.graph.register_initializer(each)
    assert features.shape is not None
    features.name, features.shape = SECOND_OPINION, ir.Shape([op.batch, features.shape[1]])
    op.model.graph.outputs.append(features)
    op.model.ir_version = max(model.ir_version, second.ir_version)
    return op.model


def _resizing(source: int, size: int) -> Array:
    """[size, source], for an antialiased linear filter."""
    places, weights = filter_weights("bilinear", Axis(source, size, 0, size))
    matrix = np.zeros((size, source))
    np.add.at(matrix, (np.arange(size)[:, None], places), weights)
    return matrix
