"""The front end for ONNX files."""

from pathlib import Path

import onnx_ir as ir

from edgeood.detection import ultralytics
from edgeood.errors import EdgeoodError
from edgeood.graph.core import io
from edgeood.names import METADATA_KEY
from edgeood.options import ModelOptions
from edgeood.sources.further_inputs import image_input
from edgeood.sources.onnx_statements import stated_classes
from edgeood.sources.opened import Opened, fingerprint


def open_onnx(path: Path, options: ModelOptions) -> Opened:
    model = io.load(path)
    if METADATA_KEY in model.metadata_props:
        raise EdgeoodError(f"{path} already holds a detector. Export from the model that it was made from.")
    image = image_input(model.graph, options.feed)
    shape = image.shape
    declared = (
        None if shape is None else tuple(size if isinstance(size, int) and size > 0 else None for size in shape[1:])
    )
    constants = [value.const_value for value in model.graph.initializers.values()]
    constants += [
        ir.convenience.get_const_tensor(node.outputs[0]) for node in model.graph if node.op_type == "Constant"
    ]
    return Opened(
        convert=lambda _: model,
        fingerprint=fingerprint(io.bytes_of(tensor) for tensor in constants if tensor is not None),
        declared=declared,
        preprocessing=None if options.as_version_1 else ultralytics.preprocessing(model.metadata_props),
        classes=stated_classes(model),
        kind=ultralytics.kind(model.metadata_props),
        takes_pixels=image.dtype == ir.DataType.UINT8,
        metadata={} if options.as_version_1 else dict(model.metadata_props),
    )
