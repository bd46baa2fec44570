"""`edgeood inspect`."""

from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any

from edgeood import names
from edgeood.errors import EdgeoodError
from edgeood.graph.anatomy import examine
from edgeood.graph.taps import Tap
from edgeood.options import ModelOptions
from edgeood.pipelines.bundle import is_bundle_graph, open_bundle
from edgeood.runtime.engine_record import EngineRecord
from edgeood.runtime.metadata import model_path
from edgeood.sources.source import load_source


def inspect(model: Any, **options: Any) -> dict[str, Any]:
    """For a model, its candidate and chosen taps. For an exported folder, how it was made."""
    if isinstance(model, str | PathLike) and (Path(model).is_dir() or is_bundle_graph(Path(model))):
        return _inspect_bundle(model_path(Path(model)))
    settings = ModelOptions(**options)
    source = load_source(model, settings)
    anatomy = examine(source.network, settings.taps)
    chosen = {tap.tensor: tap for tap in anatomy.taps}
    listed = {tap.tensor: tap for tap in anatomy.candidates} | chosen
    return {
        "model": source.name,
        "input": asdict(source.input),
        "classes": anatomy.classes,
        "opset": source.network.model.opset_imports[""],
        "linear_head": anatomy.head is not None,
        "taps": [_describe(tap) for tap in anatomy.taps],
        "candidates": [{**_describe(tap), "chosen": tensor in chosen} for tensor, tap in listed.items()],
    }


def _describe(tap: Tap) -> dict[str, Any]:
    return {
        "name": tap.name,
        "tensor": tap.tensor,
        "shape": list(tap.shape),
        "pooling": tap.pooling,
        "width": tap.channels,
    }


def _inspect_bundle(path: Path) -> dict[str, Any]:
    graph, description = open_bundle(path)
    engine: dict[str, Any] | None = None
    if path.with_name(names.ENGINE_FILE).exists():
        try:
            record = EngineRecord.load(path)
            engine = {"tensorrt": record.tensorrt, "gpu": record.gpu, "max_batch": record.max_batch}
        except EdgeoodError as error:
            engine = {"problem": str(error)}
    outputs = {
        value.name: [size if isinstance(size, int) else "N" for size in value.shape or ()]
        for value in graph.graph.outputs
    }
    return {**description.summary(), "opset": graph.opset_imports[""], "outputs": outputs, "engine": engine}
