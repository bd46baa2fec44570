"""`edgeood inspect`."""

from dataclasses import asdict
from os import PathLike
from typing import Any

from edgeood.bundle.bundle import Bundle, is_bundle_graph
from edgeood.bundle.engine_files import describe_engine
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.anatomy import find_anatomy
from edgeood.graph.core.builder import name_of
from edgeood.options import ModelOptions, user_path
from edgeood.results import BundleInfo, InputInfo, ModelInfo, TapInfo
from edgeood.sources.source import load_source


def inspect(model: Any, options: ModelOptions) -> ModelInfo | BundleInfo:
    if isinstance(model, str | PathLike) and (user_path(model).is_dir() or is_bundle_graph(user_path(model))):
        return _inspect_bundle(Bundle.open(model))
    source = load_source(model, options)
    anatomy = find_anatomy(source.network, options.taps)
    chosen = {tap.tensor: tap for tap in anatomy.taps}
    listed = {tap.tensor: tap for tap in anatomy.candidates} | chosen

    def describe(tap: Tap) -> TapInfo:
        return TapInfo(tap.name, tap.tensor, list(tap.shape), tap.pooling, tap.channels, tap.tensor in chosen)

    return ModelInfo(
        model=source.name,
        kind=source.network.kind,
        input=InputInfo.of(asdict(source.input)),
        classes=len(source.classes.names),
        opset=source.network.model.opset_imports[""],
        linear_head=anatomy.head is not None,
        taps=list(map(describe, anatomy.taps)),
        candidates=list(map(describe, listed.values())),
    )


def _inspect_bundle(bundle: Bundle) -> BundleInfo:
    outputs: dict[str, list[int | str]] = {
        name_of(value): [size if isinstance(size, int) else "N" for size in value.shape or ()]
        for value in bundle.graph.graph.outputs
    }
    opset = bundle.graph.opset_imports[""]
    return BundleInfo(**bundle.description.summary(), opset=opset, outputs=outputs, engine=describe_engine(bundle))
