"""How often a flagged fault gets its right cause, in %, and how many episodes ordinary traffic raises.

A camera is calibrated on the first two thirds of its frames, and the faults are simulated on the last. Odd-numbered
webcams had no say in any choice, and neither had the PHOTOGRAPHS, which stand for a camera that is not fixed.
"""

import argparse
import logging
import multiprocessing
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import edgeood
from benchmarks.cases import domains, faults
from benchmarks.cases.loading import MEAN, STD, table
from benchmarks.detection.cameras import clip_frames
from edgeood.data.sharing import cores

RIGHT_CAUSES = {
    **dict.fromkeys([faults.covered, faults.lit_cover, faults.hand, faults.mostly_covered], ("covered",)),
    faults.dark: ("dark",),
    faults.overexposed: ("overexposed",),
    **dict.fromkeys([faults.defocused, faults.shaken], ("blurred",)),
    faults.fogged: ("hazy",),
    faults.wet: ("hazy", "blurred"),
    faults.noisy: ("noisy",),
    **dict.fromkeys([faults.turned, faults.cropped], ("moved",)),
}
FAULTY_FRAMES, CLIP_RATE = 20, 25


def split(source, side):
    """The known frames, and the tested ones."""
    if source.is_file():
        parts = [clip_frames(source, side)]
    elif (source / "day").is_dir():
        parts = [domains.frames(domains.files(source / each), side) for each in ("day", "night")]
    else:
        frames = domains.frames(domains.some(domains.files(source), 400), side)
        parts = [np.random.RandomState(0).permutation(frames)]
    return map(np.concatenate, zip(*(np.split(each, [2 * len(each) // 3]) for each in parts), strict=True))


def measure(model, side, source):
    logging.getLogger("edgeood").setLevel(logging.ERROR)
    (known, tested), found = split(source, side), {}
    with tempfile.TemporaryDirectory() as out:
        edgeood.export(model, known, out, mean=MEAN, std=STD, false_alarm_rate=max(0.05, 1 / len(known)), runtime="cpu")
        detector = edgeood.load(out, "cpu")
    is_fixed = source.is_file() or (source / "day").is_dir()
    for fault, right in RIGHT_CAUSES.items():
        if is_fixed or right != ("moved",):
            result = detector(faults.apply(fault, np.array(domains.some(tested, FAULTY_FRAMES))))
            found[fault.__name__] = result.is_ood, np.array([each in right for each in result.cause if each], bool)
    normal = detector(tested)
    found["none"] = normal.is_ood, np.array([each == "unfamiliar" for each in normal.cause if each], bool)
    episodes = []
    for health_only in (False, True) if source.is_file() else ():
        monitor = edgeood.Monitor(detector, health_only=health_only)
        for number, each in enumerate(normal):
            monitor.update(each, time=number / CLIP_RATE)
        episodes.append(monitor.episodes)
    return found, episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an ONNX model with ImageNet's mean and std")
    parser.add_argument("webcams", type=Path)
    parser.add_argument("clips", type=Path)
    parser.add_argument("photographs", type=Path, nargs="+")
    parser.add_argument("--size", type=int, required=True, help="the model's")
    given = parser.parse_args()
    webcams, clips = sorted(given.webcams.iterdir()), sorted(given.clips.glob("*.mp4"))
    groups = {"Tuned on": [*clips, *webcams[::2]], "Left out": webcams[1::2], "Photographs": given.photographs}
    pooled = defaultdict(lambda: defaultdict(list))
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        for title, sources in groups.items():
            for source, (found, episodes) in zip(
                sources, pool.map(partial(measure, given.model, given.size), sources), strict=True
            ):
                for fault, each in found.items():
                    for row in (fault, *["all faults"] * (fault != "none")):
                        pooled[row][title].append(each)
                if episodes:
                    print(f"{source.name}: {episodes[0]} episodes, and {episodes[1]} with --health-only")

    def cells(results):
        return [100 * np.concatenate(each).mean() for each in zip(*results, strict=True)] or ["", ""]

    rows = [[row, *(cell for title in groups for cell in cells(own[title]))] for row, own in pooled.items()]
    table(["Fault", *(f"{title}: {what}" for title in groups for what in ("flagged", "right"))], rows)


if __name__ == "__main__":
    main()
