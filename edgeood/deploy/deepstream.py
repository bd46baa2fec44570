"""A graph and a configuration for DeepStream's nvinfer."""

from pathlib import Path
from typing import Any

from edgeood import names
from edgeood.files import staged_new
from edgeood.graph import io
from edgeood.options import StrPath
from edgeood.pipelines.bundle import labels_text, open_bundle, with_pixel_input
from edgeood.progress import log
from edgeood.runtime.base import require_tensorrt_form

_CONFIGURATION = """\
# Build {engine} first, on the device: edgeood build THIS_FOLDER
[property]
gie-unique-id=1
model-engine-file={engine}
labelfile-path=labels.txt
batch-size=1
infer-dims={dims}
# 0 is RGB and 2 is grey. The graph normalises, since nvinfer has one scale for all channels.
model-color-format={colour}
net-scale-factor=1.0
maintain-aspect-ratio=0
# 100 leaves the outputs unparsed, and attaches them to each frame.
network-type=100
output-tensor-meta=1
process-mode=1
"""


def write_deepstream(bundle: StrPath, out: StrPath) -> dict[str, Any]:
    """nvinfer feeds planar float pixels, so the folder gets a graph of its own that takes those."""
    model, description = open_bundle(Path(bundle))
    require_tensorrt_form(description.target)
    model, description = with_pixel_input(model, description, planar=True)
    model.metadata_props.update(description.to_metadata())
    steps = description.input.require_preprocessing()
    if steps.keep_ratio or steps.resize != steps.size:
        log.warning(
            "nvinfer stretches whole frames, and this detector was calibrated on crops, so its false-alarm rate may "
            "not hold. Export it with --resize %d %d.",
            *steps.size,
        )
    dims, colour = ";".join(map(str, steps.shape)), 2 if steps.depth == 1 else 0
    folder = Path(out)
    with staged_new(folder) as scratch:
        io.save(model, scratch / names.MODEL_FILE)
        (scratch / "labels.txt").write_text(labels_text(description), "utf-8")
        (scratch / "nvinfer.txt").write_text(_CONFIGURATION.format(engine=names.ENGINE_FILE, dims=dims, colour=colour))
    return {"folder": str(folder), "files": sorted(map(str, folder.iterdir()))}
