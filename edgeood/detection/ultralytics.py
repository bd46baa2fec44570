"""What Ultralytics' ONNX files say about themselves. Their metadata holds Python literals."""

import ast
from collections.abc import Mapping
from typing import Any

from edgeood.data.preprocessing import Letterbox, Preprocessing
from edgeood.names import CLASSIFIER, DETECTOR, SEGMENTER

_KINDS = {"classify": CLASSIFIER, "segment": SEGMENTER, "semantic": SEGMENTER, "depth": SEGMENTER}
_KINDS |= dict.fromkeys(["detect", "pose", "obb"], DETECTOR)
_NOT_AS_EXPECTED = KeyError, ValueError, SyntaxError, TypeError


def kind(metadata: Mapping[str, str]) -> str | None:
    """None for anyone else's file."""
    return _KINDS.get(metadata.get("task", "")) if metadata.get("author") == "Ultralytics" else None


def stated(metadata: Mapping[str, str], key: str) -> Any:
    """None if it is missing, or no literal."""
    try:
        return ast.literal_eval(metadata[key])
    except _NOT_AS_EXPECTED:
        return None


def is_rtdetr(metadata: Mapping[str, str]) -> bool:
    return "rtdetr" in f"{metadata.get('head')} {metadata.get('description')}".casefold().replace("-", "")


def preprocessing(metadata: Mapping[str, str]) -> Preprocessing | None:
    """As its own predictor does for that task."""
    if kind(metadata) is None:
        return None
    try:
        height, width = map(int, stated(metadata, "imgsz"))
        depth = int(metadata.get("channels", 3))
    except _NOT_AS_EXPECTED:
        return None
    if depth not in (1, 3):
        return None
    size, mean, std, channels = (height, width), (0.0,) * depth, (1.0,) * depth, "gray" if depth == 1 else "rgb"
    if metadata["task"] == "classify":
        return Preprocessing(size, size, height == width, mean, std, "bilinear", channels)
    stretches = metadata["task"] == "depth" or is_rtdetr(metadata)
    return Preprocessing(size, size, False, mean, std, "opencv", channels, letterbox=None if stretches else Letterbox())
