"""From torch to ONNX, with a check that the two agree."""

import copy
import hashlib
import io
import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import torch

from edgeood.arrays import Shape
from edgeood.errors import EdgeoodError, explained
from edgeood.graph.core.builder import OPSET
from edgeood.graph.core.io import SINGLE_FILE_LIMIT
from edgeood.graph.core.probe import GraphRunError, Probe, probe_inputs, relative_difference
from edgeood.graph.normalise.network import TOLERANCE
from edgeood.progress import log
from edgeood.sources.programs import traced_input
from edgeood.storage.cache import kept

_EXPORTER_OPSET = 18  # the lowest that torch's exporter writes
_CANNOT_EXPORT = "torch cannot export this model to ONNX"
_CURE = "Run torch.onnx.export on it for the full report, or give edgeood an ONNX file."


class _Flattened(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.edgeood_wrapped = module

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(_named_tensors(self.edgeood_wrapped(image)).values())


def export_module(module: torch.nn.Module, shape: Shape, origin: object = None) -> ir.Model:
    """With an `origin` that says whose code the module is, the graph is kept for later runs."""
    # A batch of 1 would be traced as a constant. torchvision's detectors give a list, with an entry an image.
    is_listed = type(module).__module__.startswith("torchvision.models.detection.")
    example = torch.from_numpy(probe_inputs(shape, np.float32, 1 if is_listed else 2))
    with _evaluating(module) as ready:
        with (
            explained(f"The model does not run on inputs of shape {list(shape)}", "Check --size."),
            torch.no_grad(),
            _quiet(),
        ):
            returned = ready(example)
        outputs = _named_tensors(returned[0] if is_listed else returned)
        if not outputs:
            raise EdgeoodError("The model returns no tensor. Give one that returns its results.")

        def convert() -> ir.Model:
            log.info("Converting the model to ONNX")
            with _quiet():
                return (_trace if is_listed else _convert)(_Flattened(ready).eval(), example, list(outputs))

        if origin is None or sum(each.nbytes for each in ready.state_dict().values()) > SINGLE_FILE_LIMIT:
            model = convert()
        else:
            content = kept(lambda: ir.to_proto(convert()).SerializeToString(), "graph", origin, shape, _identity(ready))
            model = ir.from_proto(onnx.load_from_string(content))
    return _checked(model, example, {} if is_listed else outputs)


def _convert(module: torch.nn.Module, example: torch.Tensor, outputs: list[str]) -> ir.Model:
    try:
        return _export(module, example, outputs, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    except torch.onnx.OnnxExporterError:
        with explained(_CANNOT_EXPORT, _CURE):  # the batch axis is freed later, in the graph
            return _export(module, example, outputs)


def _trace(module: torch.nn.Module, example: torch.Tensor, outputs: list[str]) -> ir.Model:
    """torchvision's detectors are written for the older exporter. The newer cannot follow their choice of boxes."""
    with explained(_CANNOT_EXPORT, _CURE):
        torch.onnx.export(
            module,
            (example,),
            file := io.BytesIO(),  # type: ignore[arg-type]
            dynamo=False,
            opset_version=OPSET,
            input_names=["input"],
            output_names=outputs,
            dynamic_axes={name: {0: "detections"} for name in outputs},
        )
    return ir.from_proto(onnx.load_from_string(file.getvalue()))


def _identity(module: torch.nn.Module) -> str:
    """Changes with its layers, its settings, its weights or the exporter."""
    settings = repr(module), repr(getattr(module, "config", None)), torch.__version__, version("onnxscript")
    found = hashlib.sha256(repr(settings).encode())
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        found.update(name.encode())
        found.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return found.hexdigest()


def export_program(program: torch.export.ExportedProgram, shape: Shape) -> ir.Model:
    traced = traced_input(program)
    batch = traced.shape[0] if isinstance(traced.shape[0], int) else 2
    example = torch.from_numpy(probe_inputs(shape, np.float32, batch)).to(traced.dtype)
    with _quiet():
        with explained("The program does not run on its own input", _CURE), torch.no_grad():
            returned = program.module()(example)
        outputs = _named_tensors(returned)
        with explained(_CANNOT_EXPORT, _CURE):
            model = _export(program, example, list(outputs))
    return _checked(model, example, outputs)


def _export(model: Any, example: torch.Tensor, outputs: list[str], **options: Any) -> ir.Model:
    names: dict[str, Any] = {"input_names": ["input"], "output_names": outputs}
    program = torch.onnx.export(model, (example,), opset_version=_EXPORTER_OPSET, verbose=False, **names, **options)
    assert program is not None
    return program.model


def _checked(model: ir.Model, example: torch.Tensor, expected: Mapping[str, torch.Tensor]) -> ir.Model:
    with explained("ONNX Runtime cannot run what torch exported", _CURE, catching=GraphRunError):
        actual = Probe(model)(example.numpy())
    for (name, tensor), found in zip(expected.items(), actual.values(), strict=False):
        if (difference := relative_difference(found, tensor.float().numpy())) > TOLERANCE:
            raise EdgeoodError(
                f"The ONNX graph's output {name!r} differs from torch's by {difference:.2g} of its range.\n"
                "Check the model for weights that are not finite, and for layers that stay random in evaluation mode."
            )
    return model


def _named_tensors(output: Any, name: str = "") -> dict[str, torch.Tensor]:
    """The tensors in any nest of tuples and dicts, named after their keys."""
    if isinstance(output, torch.Tensor):
        return {re.sub(r"\W", "_", name or "output"): output}
    if hasattr(output, "_asdict"):
        output = output._asdict()
    if isinstance(output, Mapping):
        parts = [(f"{name}_{key}" if name else str(key), value) for key, value in output.items()]
    elif isinstance(output, list | tuple):
        parts = [(f"{name or 'output'}_{index}", value) for index, value in enumerate(output)]
    else:
        return {}
    return {key: tensor for part, value in parts for key, tensor in _named_tensors(value, part).items()}


@contextmanager
def _evaluating(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """The module in evaluation mode, in float32, on the CPU. The user's own comes back as it was."""
    if any(each.device.type != "cpu" or each.dtype != torch.float32 for each in module.parameters()):
        module = copy.deepcopy(module).cpu().float()
    modes = {each: each.training for each in module.modules()}
    try:
        yield module.eval()
    finally:
        for each, training in modes.items():
            each.training = training


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's notices are about its own internals."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)
