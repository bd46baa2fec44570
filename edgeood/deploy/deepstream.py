"""A graph and configurations for DeepStream's nvinfer: one for whole frames, and one for a detector's objects."""

from enum import IntEnum

from edgeood import names
from edgeood.batching import is_one_at_a_time
from edgeood.bundle.bundle import Bundle
from edgeood.detection.further_inputs import note_further_inputs
from edgeood.options import StrPath, user_path
from edgeood.progress import log
from edgeood.results import DeepStreamResult
from edgeood.runtime.base import require_tensorrt_form
from edgeood.runtime.description import Description
from edgeood.storage.files import staged_new


class _Filter(IntEnum):
    """NvBufSurfTransform_Inter, as the GPU reads it."""

    NEAREST = 0
    BILINEAR = 1
    SUPERSAMPLING = 3


_SHARED = """\
# Build {engine} first, on the device: edgeood build THIS_FOLDER
# It takes DeepStream's own version of TensorRT. nvinfer cannot load an engine from TensorRT-RTX.
[property]
model-engine-file={engine}
{labels}infer-dims={dims}
# 0 is RGB and 2 is grey. The graph normalises, since nvinfer has one scale for all channels.
model-color-format={colour}
net-scale-factor=1.0
{aspect}
# 1 is the GPU. A Jetson would otherwise scale on its VIC, where the filters' numbers mean other filters.
scaling-compute-hw=1
# 0 is nearest, 1 is bilinear, and 3 is supersampling, which is only for images larger than the network's input.
scaling-filter={scaling_filter}
# 100 leaves the outputs unparsed, and attaches them as tensors.
network-type=100
output-tensor-meta=1
"""

_PRIMARY = """\
# Whole frames.
process-mode=1
gie-unique-id=1
# Raise it to the number of streams, but not over the --max-batch of `edgeood build`.
batch-size=1
"""

_SECONDARY = """\
# The objects found by the detector whose gie-unique-id is 1.
process-mode=2
gie-unique-id=2
operate-on-gie-id=1
# Objects a run. It must not be over the --max-batch of `edgeood build`.
batch-size={objects}
# Smaller objects get no verdict.
input-object-min-width=16
input-object-min-height=16
# nvinfer keeps no tensors for tracked objects, so each is scored in every frame, before the frame moves on.
classifier-async-mode=0
secondary-reinfer-interval=0
"""


def write_deepstream(path: StrPath, out: StrPath) -> DeepStreamResult:
    """nvinfer feeds planar float pixels, so the folder gets a graph of its own that takes those."""
    bundle = Bundle.open(path).without_frames().with_pixel_input(planar=True)
    # nvinfer feeds no further input. They stay at the network's own size, in which its parsers expect the boxes.
    note_further_inputs(bundle.graph.metadata_props, [])
    require_tensorrt_form(bundle.description.target)
    steps = bundle.description.input.require_preprocessing()
    if steps.keep_ratio or steps.crops:
        log.warning(
            "nvinfer stretches whole frames and objects, and this detector was calibrated on their centres, so its "
            "false-alarm rate may not hold. Export it with --resize %d %d.",
            *steps.size,
        )
    if steps.letterbox and steps.letterbox.value:
        log.warning(
            "nvinfer pads with black, and this detector was calibrated on bars of %d, so its false-alarm rate will "
            "not hold. Export it with --pad-value 0.",
            steps.letterbox.value,
        )
    folder, objects = user_path(out), 1 if is_one_at_a_time(bundle.graph.metadata_props) else 16
    with staged_new(folder) as scratch:
        bundle.write_graph(scratch)
        bundle.write_labels(scratch / "labels.txt")
        # Pillow's filters average all the pixels that they shrink, and of nvinfer's, supersampling comes closest.
        # It is for shrinking only, though, and an object may be smaller than the network's input.
        (scratch / "nvinfer.txt").write_text(_shared(bundle.description, _Filter.SUPERSAMPLING) + _PRIMARY)
        (scratch / "nvinfer_secondary.txt").write_text(
            _shared(bundle.description, _Filter.BILINEAR) + _SECONDARY.format(objects=objects)
        )
    return DeepStreamResult(str(folder), sorted(map(str, folder.iterdir())))


def _shared(description: Description, smooth: _Filter) -> str:
    steps = description.input.require_preprocessing()
    padding = f"\nsymmetric-padding={steps.letterbox.centred:d}" if steps.letterbox else ""
    return _SHARED.format(
        labels="labelfile-path=labels.txt\n" * description.has_classes,
        aspect=f"maintain-aspect-ratio={bool(steps.letterbox):d}{padding}",
        engine=names.ENGINE_FILE,
        dims=";".join(map(str, steps.shape)),
        colour=2 if steps.depth == 1 else 0,
        scaling_filter=(_Filter.NEAREST if steps.interpolation == "nearest" else smooth).value,
    )
