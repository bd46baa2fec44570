"""What FP16 and INT8 do to accuracy, detection, the false-alarm rate and speed on the CPU."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import MOBILENET, RESNET, arguments, heading, row

import edgeood
from edgeood.evaluation.timing import interleave, ratio
from edgeood.graph.probe import probe_inputs

MODELS = [RESNET, MOBILENET, "vit_small_patch16_224.augreg_in21k_ft_in1k", "convnext_tiny.fb_in1k"]
FORMS = {
    "fp32": {},
    "fp16": {"precision": "fp16"},
    "int8": {"precision": "int8"},
    "int8-tensorrt": {"precision": "int8", "target": "tensorrt"},
}


def main():
    parser = arguments(__doc__, models=MODELS)
    parser.add_argument("--forms", nargs="+", default=["fp16", "int8"], choices=list(FORMS)[1:])
    given = parser.parse_args()
    heading(
        "Model", "Precision", "Top-1", "AUROC", "False alarms", "Speed-up at batch 1, 16", "Fused / forward at batch 1"
    )
    for model in given.models:
        with tempfile.TemporaryDirectory() as folder:
            for form in ["fp32", *given.forms]:
                out = Path(folder, form)
                try:
                    edgeood.export(f"timm:{model}", given.data, out, runtime="cpu", **FORMS[form])
                except edgeood.EdgeoodError as refusal:
                    row(model, form, str(refusal).splitlines()[0])
                    continue
                found = edgeood.evaluate(out, given.inside, given.ood, runtime="cpu")
                pair = {
                    name: edgeood.load(Path(folder, each), "cpu")
                    for name, each in (("full", "fp32"), ("reduced", form))
                }
                speed_ups = []
                for size in (1, 16):
                    batch = probe_inputs(pair["full"].description.input.shape, np.float32, size)
                    times = interleave({name: partial(each, batch) for name, each in pair.items()}, 1.5, warm_up=1)
                    speed_ups.append(ratio(times["full"], times["reduced"])["median"])
                overheads = [
                    each["ratio"]["median"]
                    for each in edgeood.bench(out, batch_sizes=(1,), seconds=4, runtime="cpu")["results"]
                ]
                shares = (
                    found["in"]["accuracy"],
                    np.mean([each["auroc"] for each in found["ood"]]),
                    found["in"]["false_alarm_rate"],
                )
                row(
                    model,
                    form,
                    *(100 * float(each) for each in shares),
                    ", ".join(f"{each:.2f}" for each in speed_ups),
                    f"{overheads[0]:.3f}",
                )


if __name__ == "__main__":
    main()
