"""Speed on the CPU, as ratios taken side by side. --only runs some of the parts.

--data and --in are a few ImageNet classes in WordNet-id folders, and --thin-data covers all 1000.
The parts `peer` and `calibration` need the libraries that agreement/libraries.py names.
"""

import subprocess
import sys
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch

import edgeood
from benchmarks.common import (
    DENSENET,
    MOBILENET,
    RESNET,
    VIT,
    arguments,
    cut_to_classes,
    heading,
    median_ratio,
    peer_projection,
    row,
    thousand_class_peer,
    timm_images,
)
from edgeood.bundle.bundle import Bundle
from edgeood.graph.core import io
from edgeood.graph.core.probe import probe_inputs
from edgeood.scores import METHODS
from edgeood.timing import interleave, ratio

SCRATCH = tempfile.TemporaryDirectory()
SHARED = {}  # options of every export
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "crop": 0.875, "runtime": "cpu"}


@cache
def bundle(model, data, **options):
    out = tempfile.mkdtemp(dir=SCRATCH.name)
    edgeood.export(f"timm:{model}", data, out, runtime="cpu", **SHARED, **options)
    return Path(out)


@cache
def plain_onnx(model, data):
    network = Bundle.open(bundle(model, data)).network()
    network.metadata_props.clear()
    io.save(network, path := Path(SCRATCH.name, f"{model}.onnx"))
    return path


def batch_of(size):
    return probe_inputs((3, 224, 224), np.float32, size)


def overhead(given):
    heading("Fused / forward", "Batch 1", "Batch 16")
    outs = {model: bundle(model, given.thin_data) for model in (RESNET, DENSENET, VIT, MOBILENET)}
    outs["MobileNetV3, 21,000 classes"] = out = Path(SCRATCH.name, "wide")
    wide = timm.create_model(MOBILENET, pretrained=True, num_classes=21_000)
    torch.nn.init.normal_(wide.classifier.weight, std=0.05)
    edgeood.export(wide, given.thin_data, out, labels="pred", runtime="cpu", **SHARED)
    for name, out in outs.items():
        results = edgeood.bench(out, batch_sizes=(1, 16), seconds=10, runtime="cpu")["results"]
        row(name, *("{median:.3f} ({low:.3f}-{high:.3f})".format(**each["ratio"]) for each in results))


@torch.no_grad()
def peer(given):
    heading("detectors' time / ours", "Batch 1", "Batch 16")
    speed_ups = []
    for model in (RESNET, DENSENET, MOBILENET, VIT):
        theirs = thousand_class_peer(model)
        for precision in ("fp32", "int8") if model in (RESNET, VIT) else ("fp32",):
            out = bundle(model, given.thin_data) if precision == "fp32" else bundle(model, given.data, precision="int8")
            ours = edgeood.load(out, "cpu")
            found = [
                median_ratio(partial(theirs, torch.from_numpy(x)), partial(ours, x), 4, warm_up=1)
                for x in map(batch_of, (1, 16))
            ]
            speed_ups += found if precision == "fp32" and model != VIT else []
            row(f"{model}, {precision}", *found, digits=2)
    row("geometric mean of the three CNNs in fp32", float(np.exp(np.mean(np.log(speed_ups)))), "", digits=2)


def api(given):
    heading("detector(array) / InferenceSession.run", "Batch 1", "Batch 16")
    for model in (MOBILENET, RESNET):
        detector = edgeood.load(bundle(model, given.thin_data), "cpu")
        session = detector._runtime._session  # the very same one, so that only the wrapper differs
        assert isinstance(session, onnxruntime.InferenceSession)
        pairs = ((partial(detector, x), partial(session.run, None, {"input": x})) for x in map(batch_of, (1, 16)))
        row(model, *(median_ratio(*pair) for pair in pairs), digits=3)


@torch.no_grad()
def calibration(given):
    heading("detectors' fit / calibrate", "From an ONNX file", "From a torch module")
    for name in (RESNET, MOBILENET):
        model = timm.create_model(name, pretrained=True)
        images = timm_images(model, given.data)
        model = cut_to_classes(model, images.classes)
        calibrate = partial(edgeood.calibrate, out=Path(SCRATCH.name, "saved.npz"), data=given.data, cache=False)
        calls = {
            "peer": partial(peer_projection, name, model, torch.utils.data.DataLoader(images, 16)),
            "onnx": partial(calibrate, plain_onnx(name, given.thin_data), **IMAGENET),
            "torch": partial(calibrate, model, runtime="cpu"),
        }
        times = interleave(calls, 0, fewest=1, warm_up=0)
        row(name, *(ratio(times["peer"], times[each])["median"] for each in ("onnx", "torch")), digits=2)


def compare(given):
    model, out = plain_onnx(RESNET, given.thin_data), bundle(RESNET, given.thin_data)
    ranking = partial(edgeood.compare, model, given.data, given.inside, given.ood, cache=False, **IMAGENET)
    calls = {
        "calibrate": partial(
            edgeood.calibrate, model, given.data, Path(SCRATCH.name, "saved.npz"), cache=False, **IMAGENET
        ),
        "evaluate": partial(edgeood.evaluate, out, given.inside, given.ood, runtime="cpu"),
        "all methods": ranking,
        "all, with --gram-reduce sum": partial(ranking, gram_reduce="sum"),
        "all but gram": partial(ranking, methods=[each for each in METHODS if each != "gram"]),
    }
    times = {name: taken[0] for name, taken in interleave(calls, 0, fewest=1, warm_up=0).items()}
    heading("compare on ResNet-50", "Time / (calibrate + evaluate)")
    for name in list(calls)[2:]:
        row(name, times[name] / (times["calibrate"] + times["evaluate"]), digits=2)


def start_up(_):
    def python(*words):
        return partial(subprocess.run, [sys.executable, *words], check=True, capture_output=True)

    heading("Start-up", "Time / import numpy")
    for name, words in (("edgeood --help", ("-m", "edgeood", "--help")), ("import edgeood", ("-c", "import edgeood"))):
        row(name, median_ratio(python(*words), python("-c", "import numpy"), 2), digits=2)


PARTS = {each.__name__: each for each in (overhead, peer, api, calibration, compare, start_up)}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--thin-data", required=True)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--method", help="of the graphs that are timed")
    given = parser.parse_args()
    SHARED["method"] = given.method
    for part in given.only:
        PARTS[part](given)
        print()


if __name__ == "__main__":
    main()
