"""Each feature's time on a small and a large input, through the command line and in a Python that is already running.

The inputs are the first images of --in, as a folder and as a 720p video. Each cell is one run, in seconds.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import numpy as np
from PIL import Image

import edgeood
from benchmarks.common import heading, row
from benchmarks.detection.video import write
from benchmarks.footage import IMAGENET
from edgeood.data.datasets.folders import find_images

SIZES = (30, 300)
FRAME = (720, 1280)
BOXES = np.array([[0, 0, 200, 150]]) + np.arange(10)[:, None] * [100, 50, 100, 50]


def inputs(paths, folder):
    (images := folder / "images").mkdir(parents=True)
    for index, path in enumerate(paths):
        shutil.copyfile(path, images / f"{index}{Path(path).suffix}")
    frames = np.array([Image.open(path).convert("RGB").resize(FRAME[::-1]) for path in paths])
    return images, write(folder / "video.mp4", frames, 23), frames


def watch(out, video):
    detector = edgeood.load(out, "cpu")
    monitor = edgeood.Monitor(detector)
    return [monitor.update(each) for each in detector.stream(video)]


def each_frame(out, frames, **options):
    detector = edgeood.load(out, "cpu")
    return [detector(each, **options) for each in frames]


def features(model, out, images, video, frames):
    """By name, the command's words if there is one, and the call."""
    new, page = images.with_name("new"), images.with_name("page.html")
    export, update = partial(edgeood.export, model, out=new, cache=False, **IMAGENET), partial(edgeood.update, out, new)
    exporting, updating = (
        ["export", model, "-o", new, "--no-cache", "--mean", *IMAGENET["mean"], "--std", *IMAGENET["std"]],
        ["update", out, "-o", new],
    )
    return {
        "`predict`": (["predict", out, images], lambda: edgeood.load(out)(images)),
        "`predict --csv --copy-flagged`": (["predict", out, images, "--csv", "--copy-flagged", f"{new}-copies"], None),
        "`predict`, video": (["predict", out, video], lambda: edgeood.load(out)(video)),
        "`watch`, video": (["watch", out, video], partial(watch, out, video)),
        "One frame a call": (None, partial(each_frame, out, frames)),
        "Ten boxes a frame": (None, partial(each_frame, out, frames, boxes=BOXES)),
        "`evaluate`": (["evaluate", out, "--in", images], partial(edgeood.evaluate, out, images)),
        "`explain`": (["explain", out, images, "-o", page], partial(edgeood.explain, out, images, page)),
        "`update --false-alarm-rate`": ([*updating, "--false-alarm-rate", 0.1], partial(update, false_alarm_rate=0.1)),
        "`update --data`": ([*updating, "--data", images], partial(update, data=images)),
        "`update --reject`": ([*updating, "--reject", images], partial(update, reject=images)),
        "`export`": ([*exporting, "--data", images], partial(export, images)),
        "`export --frame`, video": (
            [*exporting, "--data", video, "--frame", *FRAME],
            partial(export, video, frame=FRAME),
        ),
    }


def seconds(call):
    start = perf_counter()
    call()
    return perf_counter() - start


def command(words):
    subprocess.run([sys.executable, "-m", "edgeood", *map(str, words)], check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an ONNX classifier with ImageNet's mean and std")
    parser.add_argument("--data", required=True, help="calibration images")
    parser.add_argument("--in", dest="inside", required=True, type=Path, help=f"at least {max(SIZES)} others")
    given = parser.parse_args()
    paths, times = np.random.default_rng(0).permutation(find_images(given.inside)), {}
    with tempfile.TemporaryDirectory() as folder:
        edgeood.export(given.model, given.data, out := Path(folder, "out"), **IMAGENET)
        for size in SIZES:
            for name, (words, call) in features(
                given.model, out, *inputs(paths[:size], Path(folder, str(size)))
            ).items():
                calls = (words and partial(command, words), call)
                times.setdefault(name, []).extend(seconds(each) if each else "" for each in calls)
    heading("Seconds", *(f"{size} images, {way}" for size in SIZES for way in ("command", "Python")))
    for name, taken in times.items():
        row(name, *taken, digits=2)


if __name__ == "__main__":
    main()
