"""Model files that only another tool can open, and the commands that make ONNX of them."""

import shlex
import zipfile
from contextlib import suppress
from pathlib import Path

from edgeood.errors import EdgeoodError

_TF2ONNX = "python -m tf2onnx.convert --{} {{path}} --output {{out}} --opset 17"
_KERAS = (
    "python -c 'import sys, keras; keras.saving.load_model(sys.argv[1]).export(sys.argv[2], format=\"onnx\")' "
    "{path} {out}"
)
_PADDLE = "paddle2onnx --model_dir {folder} --model_filename {name} --params_filename {weights} --save_file {out}"
_BY_SUFFIX = {
    ".tflite": ("a TensorFlow Lite model", _TF2ONNX.format("tflite")),
    ".h5": ("a Keras model", _TF2ONNX.format("keras")),
    ".hdf5": ("a Keras model", _TF2ONNX.format("keras")),
    ".keras": ("a Keras 3 model", _KERAS),
    ".pb": ("a TensorFlow graph", _TF2ONNX.format("graphdef") + " --inputs INPUT:0 --outputs OUTPUT:0"),
    ".pdmodel": ("a PaddlePaddle model", _PADDLE),
}
# By the module that a pickled model's class is in.
_YOLO_EXPORTERS = {
    b"ultralytics.nn.tasks": "yolo export {model} format=onnx",
    b"models.yolo": "python export.py --weights {path} --include onnx",
}
_START_OF_PICKLE = 1 << 20  # bytes; the model's class comes among the first


def refuse_foreign_model(path: Path) -> None:
    folder = path.parent if path.name == "saved_model.pb" else path
    if (folder / "saved_model.pb").is_file():
        raise _convert_it(folder.absolute(), "a TensorFlow SavedModel", _TF2ONNX.format("saved-model"))
    if path.suffix.lower() in _BY_SUFFIX:
        raise _convert_it(path, *_BY_SUFFIX[path.suffix.lower()])


def refuse_pickled_yolo(path: Path) -> None:
    """Such a file is a whole model, which only its own package's code can open."""
    start = b""
    with suppress(OSError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(path) as archive:
        member = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(member) as pickled:
            start = pickled.read(_START_OF_PICKLE)
    for module, command in _YOLO_EXPORTERS.items():
        if module in start:
            raise _convert_it(path, "a pickled YOLO model", command)


def _convert_it(path: Path, what: str, command: str) -> EdgeoodError:
    out, weights = path.with_suffix(".onnx"), f"{path.stem}.pdiparams"
    words = {"path": path, "out": out, "model": f"model={path}", "folder": path.parent, "name": path.name}
    command = command.format(**{name: shlex.quote(str(each)) for name, each in (words | {"weights": weights}).items()})
    return EdgeoodError(
        f"{path} is {what}, which only its own package can open. Make its ONNX file with\n"
        f"  {command}\nand give edgeood {out}."
    )
