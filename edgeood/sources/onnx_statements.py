"""What an ONNX file says of itself: its pixels, in ONNX's own metadata keys, and the names of its classes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeood.data.labels.classes import Classes
from edgeood.detection.ultralytics import stated
from edgeood.graph.core.builder import constant_of
from edgeood.graph.core.zip_maps import map_keys
from edgeood.options import ModelOptions, flag
from edgeood.progress import log

_ORDERS = {"rgb8": "rgb", "bgr8": "bgr"}
_MEANS_AND_STDS = {
    "nominalrange_0_255": (0.0, 1 / 255),
    "normalized_0_1": (0.0, 1.0),
    "normalized_1_1": (0.5, 0.5),
    "nominalrange_16_235": (-16 / 219, 1 / 219),
}
_CLASS_KEYS = ("names", "classes", "class_names", "labels", "id2label")


def with_stated_pixels(options: ModelOptions, metadata: Mapping[str, str], *, takes_pixels: bool) -> ModelOptions:
    """The file's own word, where the user gave none."""
    metadata = {key.casefold(): value.casefold() for key, value in metadata.items()}
    mean_and_std = None if takes_pixels else _MEANS_AND_STDS.get(metadata.get("image.nominalpixelrange", ""))
    own: dict[str, Any] = {"mean": mean_and_std[:1], "std": mean_and_std[1:]} if mean_and_std else {}
    order = _ORDERS.get(metadata.get("image.bitmappixelformat", ""))
    if order and (own or takes_pixels or options.mean is not None):  # or it takes arrays alone
        own["channel_order"] = order
    for name, value in own.items():
        given = getattr(options, name)
        if given is not None and not (given == value if isinstance(value, str) else np.allclose(given, value)):
            shown = value if isinstance(value, str) else f"{value[0]:.4g}"
            log.warning("The model's metadata states %s %s. Yours is used instead.", flag(name), shown)
    return replace(options, **{name: value for name, value in own.items() if getattr(options, name) is None})


def stated_classes(model: ir.Model) -> Classes | None:
    return next((Classes(names) for names in map(_in_order, _class_tables(model)) if names), None)


def _class_tables(model: ir.Model) -> Iterator[Any]:
    yield from map_keys(model.metadata_props)
    for node in model.graph:
        source = node.inputs[-1].producer() if node.inputs and node.inputs[-1] else None
        if node.op_type == "CategoryMapper":
            yield _table(node, "cats_int64s", "cats_strings")
        elif node.op_type == "LabelEncoder":
            yield _table(node, "keys_int64s", "values_strings")
        elif node.op_type in ("Gather", "ArrayFeatureExtractor") and source is not None:
            names = constant_of(node.inputs[0])
            yield names.tolist() if names is not None and names.dtype.kind in "OSU" else None
    yield from (stated(model.metadata_props, key) for key in _CLASS_KEYS)


def _table(node: ir.Node, indices: str, names: str) -> dict[int, str]:
    return dict(zip(node.attributes.get_ints(indices, ()), node.attributes.get_strings(names, ()), strict=False))


def _in_order(table: Any) -> tuple[str, ...]:
    """From a list, or a map from each index. Empty for anything else."""
    if isinstance(table, dict):
        by_index = {str(index): name for index, name in table.items()}
        table = [by_index.get(str(index)) for index in range(len(table))]
    if not (isinstance(table, list | tuple) and all(isinstance(each, str | bytes | int) for each in table)):
        return ()
    return tuple(each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in table)
