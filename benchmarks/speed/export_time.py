"""How long commands take beside their yardsticks, each as a whole process on the CPU.

The INT8 and float32 exports each start from an empty cache. The second export repeats the float32 one with the cache
that it left, and is measured for `timm:` models only. Each cell is the median ratio within a round, by the clock and
then by CPU time, followed by the two median times by the clock.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks.common import heading, row
from benchmarks.processor import describe_cpu
from edgeood.arrays import spread
from edgeood.data.datasets.folders import find_images
from edgeood.timing import ratio

UPDATE_IMAGES = 30
RATIOS = {
    "INT8 ÷ float32 export": ("int8", "float32"),
    "Second export ÷ importing torch and timm": ("again", "import"),
    f"`update` ÷ `predict`, {UPDATE_IMAGES} images": ("update", "predict"),
}


def commands(model, data, site, folder):
    """In the order in which they must run: the arguments for Python, and the cache to use."""

    def edgeood(*words, cache="shared"):
        return ["-m", "edgeood", *words, "--runtime", "cpu"], folder / f"{cache} cache"

    export, out = ("export", *model, "--data", data), folder / "float32"
    found = {
        "int8": edgeood(*export, "-o", folder / "int8", "--precision", "int8", cache="own"),
        "float32": edgeood(*export, "-o", out),
        "update": edgeood("update", out, "--data", site, "-o", folder / "updated"),
        "predict": edgeood("predict", out, site),
    }
    if model[0].startswith("timm:"):
        found |= {"again": edgeood(*export, "-o", folder / "again"), "import": (["-c", "import torch, timm"], folder)}
    return found


def seconds(words, cache):
    """By the clock, and of CPU time."""
    start, before = perf_counter(), os.times()
    environment = os.environ | {"EDGEOOD_CACHE": str(cache)}
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"python {shlex.join(map(str, words))} failed:\n{done.stderr}")
    spent = np.subtract(os.times(), before)
    return perf_counter() - start, spent[2:4].sum()  # the children's user and system time


def cell(times, baseline):
    if not times:
        return ""
    clock, cpu = (ratio(*pair).median for pair in zip(np.transpose(times), np.transpose(baseline), strict=True))
    ours, theirs = (np.median(each, axis=0)[0] for each in (times, baseline))
    return f"{clock:.2f}, {cpu:.2f} ({ours:.1f} s, {theirs:.1f} s)"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", help="as `edgeood export` takes them; quote one together with its options")
    parser.add_argument("--data", required=True, help="calibration images")
    parser.add_argument(
        "--in", dest="inside", required=True, type=Path, help="fresh images, for `update` and `predict`"
    )
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    fresh = find_images(given.inside)
    print(describe_cpu(), end="\n\n")
    heading("Model", *RATIOS)
    for model in map(shlex.split, given.models):
        times = defaultdict(list)
        for _ in range(given.rounds):
            with tempfile.TemporaryDirectory() as folder:
                (site := Path(folder, "site")).mkdir()
                for index in spread(len(fresh), UPDATE_IMAGES):
                    shutil.copyfile(fresh[index], site / f"{index}{Path(fresh[index]).suffix}")
                for name, command in commands(model, given.data, site, Path(folder)).items():
                    times[name].append(seconds(*command))
        row(Path(model[0]).name, *(cell(times[ours], times[theirs]) for ours, theirs in RATIOS.values()))


if __name__ == "__main__":
    main()
