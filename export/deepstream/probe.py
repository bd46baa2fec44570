"""A pad probe that reads the score and the verdict of each frame."""

import ctypes
from collections.abc import Iterator
from typing import Any

import pyds
from gi.repository import Gst

TYPES = {"ood_score": ctypes.c_float, "is_ood": ctypes.c_int32}


def entries(node: Any, kind: Any) -> Iterator[Any]:
    """The items of a GLib list. pyds ends one with None or by raising StopIteration."""
    try:
        while node is not None:
            yield kind.cast(node.data)
            node = node.next
    except StopIteration:
        return


def read_outputs(tensors: Any) -> dict[str, float]:
    layers = (pyds.get_nvds_LayerInfo(tensors, index) for index in range(tensors.num_output_layers))
    return {
        layer.layerName: TYPES[layer.layerName].from_address(pyds.get_ptr(layer.buffer)).value
        for layer in layers
        if layer.layerName in TYPES
    }


def print_verdicts(_pad: Any, info: Any) -> Any:
    batch = pyds.gst_buffer_get_nvds_batch_meta(hash(info.get_buffer()))
    for frame in entries(batch.frame_meta_list, pyds.NvDsFrameMeta):
        for meta in entries(frame.frame_user_meta_list, pyds.NvDsUserMeta):
            if meta.base_meta.meta_type == pyds.NvDsMetaType.NVDSINFER_TENSOR_OUTPUT_META:
                outputs = read_outputs(pyds.NvDsInferTensorMeta.cast(meta.user_meta_data))
                print(frame.source_id, frame.frame_num, outputs["ood_score"], bool(outputs["is_ood"]))
    return Gst.PadProbeReturn.OK
