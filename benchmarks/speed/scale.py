"""Memory and time of calibration as the data grows. Each measurement is a process of its own, on Linux.

memory: whole calibrations of a small real network with 1000 classes, on --data and on ten times as many images.
rows:   fits on synthetic features as wide as ResNet-50's, with 1000 classes. 1.28 million rows take 35 GB of disk.
"""

import argparse
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

import edgeood
from benchmarks.common import heading, row
from edgeood.calibration.features.extraction import Extracted
from edgeood.calibration.features.store import RECORD, Store
from edgeood.calibration.held_out.cross_fitting import cross_fit
from edgeood.data.datasets.folders import find_images
from edgeood.graph.analyse.head import Head
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.anatomy import Anatomy
from edgeood.scores import DEFAULT_METHOD, METHODS
from edgeood.scores.core.features import shared_features

CLASSES = 1000
SIZE = 64


def measured(function, *arguments):
    """Its seconds, and the process's peak memory in MB."""
    start = perf_counter()
    function(*arguments)
    return perf_counter() - start, int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, function, *arguments).result()


def write_network(path):
    import timm

    from edgeood.graph.core import io
    from edgeood.options import ModelOptions
    from edgeood.sources.source import load_source

    module = timm.create_model("resnet18.a1_in1k", pretrained=True)
    io.save(load_source(module, ModelOptions(size=(SIZE,))).network.model, path)


def calibrate(model, images, method):
    options = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "runtime": "cpu", "cache": False}
    edgeood.calibrate(model, images, model.with_suffix(".npz"), method=method, **options)


def memory(given, scratch):
    apart(write_network, model := scratch / "network.onnx")
    paths = find_images(Path(given.data))
    for copies in (1, 10):
        (scratch / str(copies)).mkdir()
        for index, path in enumerate(paths):
            with Image.open(path) as image:
                for turn in range(copies):
                    image.resize((SIZE, SIZE)).rotate(turn).save(scratch / str(copies) / f"{index}-{turn}.jpg")
    heading("Method", f"MB at {len(paths):,} images", f"MB at {10 * len(paths):,}", "Ratio")
    for method in given.methods or METHODS:
        few, many = (apart(calibrate, model, scratch / name, method)[1] for name in ("1", "10"))
        row(method, round(few), round(many), many / few, digits=2)


def resnet_like():
    *hidden, logits = (
        Tap(name, name, (width,), 1)
        for name, width in zip([*"1234z", "logits"], (256, 512, 1024, 2048, 2048, CLASSES), strict=True)
    )
    weights = np.random.default_rng(0).standard_normal((2048, CLASSES), np.float32)
    return Anatomy(tuple(hidden), logits, hidden[-1], Head(weights, np.zeros(CLASSES, np.float32)))


def write_rows(folder, count):
    features, random = shared_features(resnet_like()), np.random.default_rng(0)
    noise = {each: random.random((8000, each.width), np.float32) for each in features}
    with Store(folder, features) as store:
        store.check_space(count)
        for first in range(0, count, 1000):
            records = np.zeros(1000, RECORD)
            records["digest"] = np.arange(first, first + 1000)
            records["predicted"] = records["digest"] * CLASSES // count  # in class order, like a folder
            start = random.integers(7000)
            store.write(
                records["digest"],
                {each: values[start : start + 1000] + first / count for each, values in noise.items()},
                records,
            )


def fit(folder, method):
    store = Store(folder, shared_features(resnet_like()))
    extracted = Extracted(store, store.records())
    rows = extracted.rows()
    cross_fit(METHODS[method](resnet_like()), rows, extracted.records["digest"], np.arange(len(rows)), 0.05)


def rows(given, scratch):
    heading("Method", "Rows", "Seconds", "Peak MB")
    for count in given.rows:
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            write_rows(Path(folder), count)
            for method in given.methods or [DEFAULT_METHOD, "projection"]:
                row(method, f"{count:,}", *map(round, apart(fit, Path(folder), method)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["memory", "rows"])
    parser.add_argument("--data", help="images, for `memory`")
    parser.add_argument("--rows", type=int, nargs="+", default=[320_000, 1_280_000], help="in whole thousands")
    parser.add_argument("--methods", nargs="+")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        {"memory": memory, "rows": rows}[given.part](given, Path(scratch))


if __name__ == "__main__":
    main()
