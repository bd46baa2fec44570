"""What Ultralytics' files say about themselves. Its ONNX metadata holds Python literals."""

import ast
import shlex
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from edgeood.data.classes import Classes
from edgeood.data.preprocessing import Letterbox, Preprocessing
from edgeood.errors import EdgeoodError
from edgeood.names import CLASSIFIER, DETECTOR, SEGMENTER

_KINDS = {"classify": CLASSIFIER, "segment": SEGMENTER, "semantic": SEGMENTER, "depth": SEGMENTER}
_KINDS |= dict.fromkeys(["detect", "pose", "obb"], DETECTOR)
_NOT_AS_EXPECTED = KeyError, ValueError, SyntaxError, TypeError
# The module that a pickled model's class is in, and the command that exports such a file.
_EXPORTERS = {
    b"ultralytics.nn.tasks": "yolo export {model} format=onnx",
    b"models.yolo": "python export.py --weights {path} --include onnx",
}
_START_OF_PICKLE = 1 << 20  # bytes; the model's class comes among the first


def classes(metadata: Mapping[str, str]) -> Classes | None:
    with suppress(*_NOT_AS_EXPECTED):
        names = ast.literal_eval(metadata["names"])
        return Classes(tuple(str(names[index]) for index in range(len(names))))
    return None


def kind(metadata: Mapping[str, str]) -> str | None:
    return _KINDS.get(metadata.get("task", "")) if metadata.get("author") == "Ultralytics" else None


def preprocessing(metadata: Mapping[str, str]) -> Preprocessing | None:
    """As its own predictor does for that task."""
    if kind(metadata) is None:
        return None
    try:
        height, width = map(int, ast.literal_eval(metadata["imgsz"]))
        depth = int(metadata.get("channels", 3))
    except _NOT_AS_EXPECTED:
        return None
    if depth not in (1, 3):
        return None
    size, mean, std, channels = (height, width), (0.0,) * depth, (1.0,) * depth, "gray" if depth == 1 else "rgb"
    if metadata["task"] == "classify":
        return Preprocessing(size, size, height == width, mean, std, "bilinear", channels)
    architecture = f"{metadata.get('head')} {metadata.get('description')}".casefold().replace("-", "")
    stretches = metadata["task"] == "depth" or "rtdetr" in architecture
    return Preprocessing(size, size, False, mean, std, "opencv", channels, letterbox=None if stretches else Letterbox())


def refuse_checkpoint(path: Path) -> None:
    """Such a file is a whole pickled model, which only its own package's code can open."""
    start = b""
    with suppress(OSError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as archive:
        member = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(member) as pickled:
            start = pickled.read(_START_OF_PICKLE)
    for module, command in _EXPORTERS.items():
        if module in start:
            command = command.format(path=shlex.quote(str(path)), model=shlex.quote(f"model={path}"))
            raise EdgeoodError(
                f"{path} is a pickled YOLO model, which only its own package can open. Make its ONNX file with\n"
                f"  {command}\nand give edgeood {path.with_suffix('.onnx')}."
            )
