"""Opening any kind of model."""

import ast
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import onnx_ir as ir

from edgeood.arrays import Shape
from edgeood.batching import is_one_at_a_time, mark_one_at_a_time
from edgeood.data.labels.class_lists import read_classes
from edgeood.data.labels.classes import Classes
from edgeood.data.preprocessing import InputSpec
from edgeood.detection.further_inputs import note_further_inputs
from edgeood.errors import EdgeoodError, require_choice
from edgeood.graph.analyse.logits import Sought
from edgeood.graph.normalise.network import Network, inline_and_strip, to_network
from edgeood.names import KINDS, LOGITS
from edgeood.options import ModelOptions
from edgeood.precision.saturation import without_saturation
from edgeood.progress import log
from edgeood.sources.foreign_files import refuse_foreign_model, refuse_pickled_yolo
from edgeood.sources.further_inputs import describe_further_inputs, image_input
from edgeood.sources.inputs import resolve_input
from edgeood.sources.onnx_files import open_onnx
from edgeood.sources.onnx_statements import with_stated_pixels
from edgeood.sources.opened import Opened

_TORCH_SPEC = re.compile(r"(timm|torchvision|hf):.+|[A-Za-z_][\w.]*:[A-Za-z_]\w*")
_OPINIONS_SIDE = 224  # at most, where it has a choice
_SPECS = "timm:NAME, torchvision:NAME, hf:NAME, a .onnx or .pt2 file, or package.module:function"


@dataclass(frozen=True)
class Source:
    name: str
    network: Network
    input: InputSpec
    classes: Classes
    fingerprint: str


def load_source(
    model: Any,
    options: ModelOptions,
    ready_shape: Shape | None = None,
    saved_classes: Classes | None = None,
    *,
    cache: bool = True,
) -> Source:
    """`ready_shape` and `saved_classes` come from the data or a saved calibration, where the model does not say."""
    require_choice("--kind", options.kind or KINDS[0], KINDS)
    given = None if options.classes is None else read_classes(options.classes)
    is_spec = isinstance(model, str | PathLike)
    opened = _open(str(model) if is_spec else model, options, cache=cache)
    is_second_opinion = options.is_second_opinion
    options = with_stated_pixels(options, opened.metadata, takes_pixels=opened.takes_pixels)
    options = _as_second_opinion(opened, options) if is_second_opinion else options
    spec = resolve_input(opened.declared, opened.preprocessing, options, ready_shape, takes_pixels=opened.takes_pixels)
    graph = opened.convert(spec.shape)
    image = image_input(graph.graph, options.feed)
    further = describe_further_inputs(graph.graph, image, options.feed, spec.size)
    modules = _modules(graph)
    own = saved_classes or opened.classes
    sought = Sought(options.logits, exist=bool(given or own), past_any_tail=not options.as_version_1)
    note_further_inputs(graph.metadata_props, further)
    graph = without_saturation(inline_and_strip(graph))
    network = to_network(graph, spec.shape, options.kind or opened.kind, sought, modules)
    metadata = network.model.metadata_props
    if any(each.follows_frame and not each.has_batch_axis for each in further) and not is_one_at_a_time(metadata):
        mark_one_at_a_time(metadata, [])  # frames of several sizes could not share that input
    if network.has_classes:
        classes = _classes(given, own, max(network.probe_values[LOGITS].shape[1], 2))
    elif given or options.logits:
        raise EdgeoodError(
            f"--classes and --logits are for classifiers, and this model's kind is {network.kind}.\n"
            "Leave them out, or give --kind classifier."
        )
    else:
        classes = Classes(())
    return Source(
        _public_name(str(model)) if is_spec else type(model).__name__, network, spec, classes, opened.fingerprint
    )


def _as_second_opinion(opened: Opened, stated: ModelOptions) -> ModelOptions:
    is_fixed, own = opened.declared is not None and None not in opened.declared, opened.preprocessing
    size = None if is_fixed or (own and max(own.size) <= _OPINIONS_SIDE) else (_OPINIONS_SIDE,) * 2
    if own or opened.takes_pixels or stated.mean is not None:
        return replace(stated, size=size)
    log.info("The second opinion does not say how to normalise its input, so it gets ImageNet's mean and std.")
    is_grey = opened.declared is not None and 1 in opened.declared[::2]
    mean, std = (each[1:2] if is_grey else each for each in ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)))
    return ModelOptions(size=size, mean=mean, std=std)


def _open(model: Any, options: ModelOptions, *, cache: bool) -> Opened:
    suffix = Path(model).suffix.lower() if isinstance(model, str) else ""
    if suffix == ".onnx":
        if options.weights is not None:
            raise EdgeoodError("--weights is for a torch architecture. An ONNX file holds its own weights.")
        return open_onnx(Path(model), options)
    for path in (model if suffix == ".pt" else None, options.weights):
        if path is not None:
            refuse_pickled_yolo(Path(path))
    if isinstance(model, str) and not _TORCH_SPEC.fullmatch(model):
        refuse_foreign_model(Path(model))
    if suffix in (".pt", ".pth", ".ckpt", ".bin", ".safetensors") and not _TORCH_SPEC.fullmatch(model):
        raise EdgeoodError(f"{model} is a checkpoint. Name its architecture too: timm:NAME --weights {model}")
    if isinstance(model, str) and suffix != ".pt2" and not _TORCH_SPEC.fullmatch(model):
        raise EdgeoodError(f"{model!r} is not a model that edgeood can open. Give {_SPECS}.")
    try:
        from edgeood.sources.torch_models import open_torch

        return open_torch(model, options, cache=cache)
    except ModuleNotFoundError as error:
        extra = "hf" if error.name == "transformers" else "torch"
        raise EdgeoodError(
            f"This model needs {error.name}, which is not installed.\nInstall edgeood with its `{extra}` extra "
            f'(pip install ".[{extra}]" in its folder), or give an ONNX file.'
        ) from error


def _modules(model: ir.Model) -> dict[str, str]:
    """The tensor that each torch module ends in, from the notes of torch's exporter."""
    modules = {}
    for node in model.graph:
        with suppress(KeyError, ValueError, SyntaxError, TypeError):
            for scope in ast.literal_eval(node.metadata_props["pkg.torch.onnx.name_scopes"])[1:-1]:
                modules[str(scope).removeprefix("edgeood_wrapped.")] = node.outputs[0].name or ""
    modules.pop("edgeood_wrapped", None)
    return modules


def _classes(given: Classes | None, own: Classes | None, count: int) -> Classes:
    own = own if own and len(own.names) == count else None
    if given is None:
        return own or Classes(tuple(map(str, range(count))))
    if len(given.names) != count:
        raise EdgeoodError(
            f"--classes lists {len(given.names)} names, but the model has {count} classes.\n"
            "Give one name a line, in the order of the logits, with no heading."
        )
    return Classes(given.names, (*given.aliases, *((own.names, *own.aliases) if own else ())))


def _public_name(spec: str) -> str:
    """The spec without the folders of this machine, since it travels in the exported file."""
    scheme, _, rest = spec.partition(":")
    if scheme in ("hf", "timm") and Path(rest.removeprefix("local-dir:")).exists():
        return f"{scheme}:{Path(rest).name}"
    return Path(spec).name if Path(spec).exists() else spec
