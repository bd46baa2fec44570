"""The front end for ONNX files."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir

from edgeood.data.classes import Classes
from edgeood.errors import EdgeoodError
from edgeood.graph import io
from edgeood.names import METADATA_KEY
from edgeood.sources.opened import Opened, fingerprint


def open_onnx(path: Path) -> Opened:
    model = io.load(path)
    if METADATA_KEY in model.metadata_props:
        raise EdgeoodError(f"{path} already holds a detector. Export from the model that it was made from.")
    inputs = [value for value in model.graph.inputs if value.const_value is None]
    shape = inputs[0].shape if inputs else None
    declared = (
        None if shape is None else tuple(size if isinstance(size, int) and size > 0 else None for size in shape[1:])
    )
    constants = [value.const_value for value in model.graph.initializers.values()]
    constants += [
        ir.convenience.get_const_tensor(node.outputs[0]) for node in model.graph if node.op_type == "Constant"
    ]
    return Opened(
        convert=lambda _: model,
        fingerprint=fingerprint(tensor.tobytes() for tensor in constants if tensor is not None),
        declared=declared,
        classes=_names_in_metadata(model.metadata_props),
        takes_pixels=bool(inputs) and inputs[0].dtype == ir.DataType.UINT8,
    )


def _names_in_metadata(metadata: Mapping[str, str]) -> Classes | None:
    """Ultralytics stores `names` as a Python literal."""
    with suppress(KeyError, ValueError, SyntaxError, TypeError):
        names = ast.literal_eval(metadata["names"])
        return Classes(tuple(str(names[index]) for index in range(len(names))))
    return None
