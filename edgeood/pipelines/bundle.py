"""Reading and reshaping an exported graph, for the commands that start from one."""

from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from edgeood import names
from edgeood.graph import io
from edgeood.graph.builder import with_outputs
from edgeood.graph.inputs import take_pixels
from edgeood.progress import printable
from edgeood.runtime.metadata import Description, model_path


def open_bundle(bundle: Path) -> tuple[ir.Model, Description]:
    path = model_path(bundle)
    model = io.load(path)
    return model, Description.from_metadata(model.metadata_props, path)


def is_bundle_graph(path: Path) -> bool:
    try:
        return names.METADATA_KEY in ir.load(path, format="protobuf").metadata_props
    except Exception:  # whatever keeps it from being read, it is not known to be ours
        return False


def bare_network(model: ir.Model) -> ir.Model:
    """The exported graph without its taps and score."""
    return with_outputs(model, lambda name: name == names.LOGITS or name not in names.OUTPUTS)


def with_pixel_input(
    model: ir.Model, description: Description, *, planar: bool = False
) -> tuple[ir.Model, Description]:
    """The graph taking 0..255 RGB: uint8 [N, H, W, C] or, if `planar`, float32 [N, C, H, W]."""
    steps = description.input.require_preprocessing()
    bgr = steps.channels == "bgr"
    changed = take_pixels(model, *steps.affine, channels_last=steps.channels_last, bgr=bgr, planar=planar)
    raw = {"mean": (0.0,) * steps.depth, "std": (1 / 255,) * steps.depth}
    steps = replace(steps, **raw, channels="rgb" if bgr else steps.channels, channels_last=not planar)  # type: ignore[arg-type]
    spec = replace(description.input, shape=steps.shape, dtype="float32" if planar else "uint8", preprocessing=steps)
    return changed, replace(description, input=spec)


def labels_text(description: Description) -> str:
    return "".join(f"{printable(name)}\n" for name in description.classes.names)
