"""What FP16 and INT8 do to accuracy, detection, the false-alarm rate and speed on the CPU."""

import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

import edgeood
from benchmarks.common import MOBILENET, RESNET, arguments, heading, row
from benchmarks.processor import describe_cpu
from edgeood.bundle.bundle import Bundle
from edgeood.graph.core.builder import Builder, redirect, set_attributes
from edgeood.graph.core.probe import probe_inputs
from edgeood.timing import interleave, ratio

MODELS = [RESNET, MOBILENET, "vit_small_patch16_224.augreg_in21k_ft_in1k", "convnext_tiny.fb_in1k"]
FORMS = {
    "fp32": {},
    "fp16": {"precision": "fp16"},
    "int8-cpu": {"precision": "int8"},
    "int8-tensorrt": {"precision": "int8", "target": "tensorrt"},
}
HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT


def with_real_rounding(bundle):
    """A copy that rounds every float16 tensor, as a GPU must. The CPU would carry float32 from layer to layer."""
    copy = shutil.copytree(bundle, Path(f"{bundle}-rounded"))
    op = Builder(ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(f"{copy}/model.onnx"))))
    for value in [value for value in op.tensors.values() if value.dtype == HALF]:
        value.dtype = FLOAT
        if value.const_value is not None:
            value.const_value = ir.tensor(value.const_value.numpy().astype(np.float32), name=value.name)
            continue
        if value.producer().op_type == "Cast":
            set_attributes(value.producer(), {"to": FLOAT})
        redirect(list(value.uses()), op.float32(op.Cast(value, to=HALF)))
    op.model.graph.sort()
    replace(Bundle.open(copy), graph=op.model).write_graph(copy)
    return copy


def speed_up(full, reduced, batch_size):
    """The median over five loads, since where the weights land in memory moves the ratio."""
    ratios = []
    for _ in range(5):
        pair = {"full": edgeood.load(full, "cpu"), "reduced": edgeood.load(reduced, "cpu")}
        batch = probe_inputs(pair["full"].description.input.shape, np.float32, batch_size)
        times = interleave({name: partial(each, batch) for name, each in pair.items()}, 1, fewest=2, warm_up=1)
        ratios.append(ratio(times["full"], times["reduced"])["median"])
    return f"{np.median(ratios):.2f}"


def main():
    parser = arguments(__doc__, models=MODELS)
    parser.add_argument("--forms", nargs="+", default=list(FORMS)[1:], choices=list(FORMS)[1:])
    given = parser.parse_args()
    print(describe_cpu(), end="\n\n")
    heading("Model", "Precision", "Top-1", "Same top-1", "AUROC", "False alarms", "Speed-up at batch 1, 16")
    for model in given.models:
        with tempfile.TemporaryDirectory() as folder:
            predicted = {}
            for form in ["fp32", *given.forms]:
                out = Path(folder, form)
                try:
                    edgeood.export(f"timm:{model}", given.data, out, runtime="cpu", **FORMS[form])
                except edgeood.EdgeoodError as refusal:
                    row(model, form, str(refusal).splitlines()[0])
                    continue
                judged = with_real_rounding(out) if form == "fp16" else out
                found = edgeood.evaluate(judged, given.inside, given.ood, runtime="cpu")
                predicted[form] = edgeood.load(judged, "cpu")(given.inside).class_index
                shares = (
                    found["in"]["accuracy"],
                    np.mean(predicted[form] == predicted["fp32"]),
                    np.mean([each["auroc"] for each in found["ood"]]),
                    found["in"]["false_alarm_rate"],
                )
                sizes = (1, 16) if form == "int8-cpu" else ()  # the other forms are for GPUs
                speed_ups = ", ".join(speed_up(Path(folder, "fp32"), out, size) for size in sizes)
                row(model, form, *(100 * float(each) for each in shares), speed_ups)


if __name__ == "__main__":
    main()
