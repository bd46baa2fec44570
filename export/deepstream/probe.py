"""A pad probe that reads the class and the verdict of each frame, or of each object that a detector found."""

from __future__ import annotations  # DeepStream 6.3 has Python 3.8

import ctypes
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyds
from gi.repository import Gst

TYPES = {"logits": ctypes.c_float, "ood_score": ctypes.c_float, "is_ood": ctypes.c_int32, "cause": ctypes.c_int32}
TYPES.update(doubt=ctypes.c_float, is_accepted=ctypes.c_int32)  # a classifier's
CAUSES = (None, "covered", "dark", "overexposed", "blurred", "hazy", "noisy", "moved", "unfamiliar")
WORST_SCORE = ctypes.c_float(1e38).value  # what the graph gives when the network's values are not finite


@dataclass(frozen=True)
class Verdict:
    class_index: int  # -1 if there is no class
    ood_score: float
    is_ood: bool
    is_accepted: bool  # whether to act on the class
    doubt: float | None
    cause: str | None  # of a flag


def print_verdicts(_pad: Any, info: Any, labels: Sequence[str] = ()) -> Any:
    for frame, detected, verdict in verdicts(info.get_buffer()):
        subject = "whole" if detected is None else f"object {detected.object_id}"
        print(
            f"source {frame.source_id}, frame {frame.frame_num}, {subject}:",
            "unfamiliar" if verdict.is_ood else "familiar" if verdict.is_accepted else "refused",
            f"{verdict.ood_score:.4g}",
            class_name(verdict.class_index, labels),
        )
    return Gst.PadProbeReturn.OK


def read_labels(path: str) -> list[str]:
    return Path(path).read_text("utf-8").splitlines()


def class_name(index: int, labels: Sequence[str]) -> str:
    if index < 0:
        return "no class"
    return labels[index] if labels else f"class {index}"


def verdicts(buffer: Any) -> Iterator[tuple[Any, Any, Verdict]]:
    """Each verdict with its frame and its object, which is None for a whole frame. What nvinfer skipped has none."""
    batch = pyds.gst_buffer_get_nvds_batch_meta(hash(buffer))
    if batch is None:
        return
    for frame in entries(batch.frame_meta_list, pyds.NvDsFrameMeta):
        for verdict in attached_verdicts(frame.frame_user_meta_list):
            yield frame, None, verdict
        for detected in entries(frame.obj_meta_list, pyds.NvDsObjectMeta):
            for verdict in attached_verdicts(detected.obj_user_meta_list):
                yield frame, detected, verdict


def attached_verdicts(user_meta_list: Any) -> Iterator[Verdict]:
    for meta in entries(user_meta_list, pyds.NvDsUserMeta):
        if meta.base_meta.meta_type != pyds.NvDsMetaType.NVDSINFER_TENSOR_OUTPUT_META:
            continue
        outputs = read_outputs(pyds.NvDsInferTensorMeta.cast(meta.user_meta_data))
        if outputs is not None:
            score, is_ood = outputs["ood_score"][0], bool(outputs["is_ood"][0])
            is_accepted, doubt = outputs.get("is_accepted", [not is_ood])[0], outputs.get("doubt", [None])[0]
            chosen, cause = class_index(outputs.get("logits", []), score), CAUSES[int(outputs.get("cause", [0])[0])]
            yield Verdict(chosen, score, is_ood, bool(is_accepted), doubt, cause)


def read_outputs(tensors: Any) -> dict[str, list[float]] | None:
    """None for the tensors of another model in the pipeline, such as the object detector."""
    layers = [pyds.get_nvds_LayerInfo(tensors, index) for index in range(tensors.num_output_layers)]
    ours = {layer.layerName: layer for layer in layers if layer.layerName in TYPES}
    if "logits" in ours and not is_vector(ours["logits"].inferDims):  # a detector's or a segmenter's own
        del ours["logits"]
    if not {"ood_score", "is_ood"} <= ours.keys():
        return None
    return {
        name: list((TYPES[name] * layer.inferDims.numElements).from_address(pyds.get_ptr(layer.buffer)))
        for name, layer in ours.items()
    }


def is_vector(dims: Any) -> bool:
    return bool(dims.numElements == max(dims.d[: dims.numDims]))


def class_index(logits: list[float], ood_score: float) -> int:
    if not (logits and ood_score < WORST_SCORE and all(map(math.isfinite, logits))):
        return -1
    if len(logits) == 1:  # the log-odds of the second of two classes
        return int(logits[0] > 0)
    return logits.index(max(logits))


def entries(node: Any, kind: Any) -> Iterator[Any]:
    """The items of a GLib list. pyds ends one with None or by raising StopIteration."""
    try:
        while node is not None:
            yield kind.cast(node.data)
            node = node.next
    except StopIteration:
        return
