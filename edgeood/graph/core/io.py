"""Reading and writing ONNX files, on either side of protobuf's 2 GB limit."""

import hashlib
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import onnx
import onnx_ir as ir

from edgeood.errors import EdgeoodError, explained
from edgeood.graph.core.zip_maps import has_maps, put_maps_back, set_maps_aside
from edgeood.storage.scratch import scratch_folder

SINGLE_FILE_LIMIT = 2_000_000_000  # of weights; protobuf stops at 2 GiB, and the nodes need some room
WEIGHTS_FILE = re.compile(r"\w+\.[0-9a-f]{8}\.data")  # as `save` names one
_SMALL = 50_000_000  # bytes, of which a further copy does not matter


def load(path: Path) -> ir.Model:
    """Read a model with all its weights. onnx_ir refuses external data that lies outside the model's folder."""
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Check the path.")
    with explained(f"{path} is not a whole ONNX model", "Copy or export it again."):
        model = _read(path)
    if len(model.graph) == 0 or not model.graph.outputs or "" not in model.opset_imports:
        raise EdgeoodError(f"{path} is not a whole ONNX model: parts of it are missing.\nCopy or export it again.")
    with explained(f"Cannot read the external weights of {path}", "They must be plain files in the model's folder."):
        return ir.external_data.load_to_model(model)


def load_structure(path: Path) -> ir.Model | None:
    """Without external weights. None if it is no ONNX file."""
    with suppress(EdgeoodError), explained("not ONNX"):
        return _read(path) if path.is_file() else None
    return None


def _read(path: Path) -> ir.Model:
    set_maps_aside(proto := onnx.load(path, format="protobuf", load_external_data=False))
    model = ir.from_proto(proto)
    ir.external_data.set_base_dir(model.graph, path.absolute().parent)
    return model


def weight_bytes(model: ir.Model) -> int:
    return sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None)


def save(model: ir.Model, path: Path, *, with_maps: bool = False) -> None:
    """`with_maps` puts back the ZipMaps that `load` set aside."""
    # A fresh name for the weights lets a new model replace an old one by a single rename.
    large = weight_bytes(model) > SINGLE_FILE_LIMIT
    weights_file = f"{path.stem}.{uuid.uuid4().hex[:8]}.data" if large else None
    ir.save(model, path, external_data=weights_file, size_threshold_bytes=1024)
    if with_maps and has_maps(model.metadata_props):
        put_maps_back(path)


def own_weight_files(path: Path) -> set[str]:
    """Names of the weight files that `save` wrote for the model at `path`."""
    model = load_structure(path)
    tensors = (value.const_value for value in model.graph.initializers.values()) if model else ()
    locations = {str(tensor.location) for tensor in tensors if isinstance(tensor, ir.ExternalTensor)}
    return {name for name in locations if WEIGHTS_FILE.fullmatch(name)}


@contextmanager
def on_disk(model: ir.Model, *, with_maps: bool = False) -> Iterator[Path]:
    """The model as a temporary file, the one form that every runtime loads at any size."""
    with scratch_folder() as folder:
        path = folder / "model.onnx"
        save(model, path, with_maps=with_maps)
        yield path


@contextmanager
def loadable(model: ir.Model) -> Iterator[Path | bytes]:
    """For ONNX Runtime: a small model's bytes, which spare it the disk, or else a file."""
    with (
        nullcontext(ir.to_proto(model).SerializeToString()) if weight_bytes(model) < _SMALL else on_disk(model) as found
    ):
        yield found


def bytes_of(tensor: ir.TensorProtocol) -> bytes:
    """A table of class names may be a tensor too."""
    return repr(tensor.numpy().tolist()).encode() if tensor.dtype == ir.DataType.STRING else tensor.tobytes()


def digest(model: ir.Model) -> str:
    """Changes whenever a node, a name or a weight does."""
    found = hashlib.sha256(repr(model.opset_imports).encode())
    for node in model.graph:
        found.update(ir.to_proto(node).SerializeToString())
    for name, value in model.graph.initializers.items():
        assert value.const_value is not None
        found.update(f"{name}{value.const_value.shape}".encode())
        found.update(bytes_of(value.const_value))
    return found.hexdigest()
