"""Real fixed cameras, in %: false alarms by day and by night, and simulated faults caught on their frames.

WEBCAMS holds NN/day and NN/night, with files that sort by time. Each third of a camera's days and nights is tested
after calibrating on the rest. CLIPS holds videos, of which the last third is tested. Odd-numbered webcams had no say in
any choice. The network is taken once as a classifier, and once as a model with no classes.
"""

import argparse
import logging
import multiprocessing
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np

import edgeood
from benchmarks.cases import domains, faults
from benchmarks.cases.loading import MEAN, STD, table
from edgeood.data.sharing import cores

FAULTS = [faults.covered, faults.mostly_covered, faults.fogged, faults.wet, faults.turned, faults.cropped]
RATES = (0.05, 0.01, 0.002)
FEWEST = 19  # frames that an export takes at 5%
FAULTY_FRAMES = 20


class Bench:
    def __init__(self, model, kind, out):
        logging.getLogger("edgeood").setLevel(logging.ERROR)
        self.export = partial(edgeood.export, model, out=out, kind=kind, mean=MEAN, std=STD, runtime="cpu")
        self.out, self.found = out, defaultdict(list)

    def test(self, row, frames, rates=(None,)):
        """The score is a surprise, so a rate that the frames are too few to ask for is a threshold of -log(rate)."""
        detector, some = edgeood.load(self.out, "cpu"), np.array(domains.some(frames, FAULTY_FRAMES))
        scores = [detector(each).ood_score for each in (frames, *(faults.apply(fault, some) for fault in FAULTS))]
        for rate in rates:
            threshold = detector.threshold if rate in (None, RATES[0]) else -np.log(rate)
            self.found[row + (f", at {100 * rate:g}%" if rate else "")].append([each > threshold for each in scores])

    def update(self, row, frames):
        try:
            edgeood.update(self.out, data=frames, runtime="cpu")
            self.found[row].append(False)
        except edgeood.EdgeoodError:
            self.found[row].append(True)


def webcam(bench, folder, side):
    day, night = (domains.frames(domains.files(folder / each), side) for each in ("day", "night"))
    for third in range(3):
        is_day_tested, is_night_tested = (np.arange(len(each)) * 3 // len(each) == third for each in (day, night))
        if len(both := np.concatenate([day[~is_day_tested], night[~is_night_tested]])) >= FEWEST:
            bench.export(both)
            bench.test("Days, after an export on both", day[is_day_tested], RATES)
            bench.test("Nights, after an export on both", night[is_night_tested], RATES)
    if min(len(day), len(night)) >= 11:  # every other frame, since a third would leave too few
        bench.export(day[::2], false_alarm_rate=0.2)
        bench.test("Days, after an export on days at 20%", day[1::2])
        bench.update("Refused: an update with nights", night[::2])
        bench.test("Days, after an update with nights", day[1::2])
        bench.test("Nights, after that update", night[1::2])
        bench.export(np.concatenate([day[::2], night[::2]]), false_alarm_rate=0.1)
        bench.update("Refused: an update with a wet lens", faults.apply(faults.wet, day[1::2].repeat(3, axis=0), 1))


def clip_frames(path, side):
    with av.open(str(path)) as file:
        return np.array([each.to_image().resize((side, side)) for each in file.decode(video=0)])


def clip(bench, path, side):
    frames = clip_frames(path, side)
    known, tested = np.split(frames, [2 * len(frames) // 3])
    for rate in (each for each in RATES if len(known) * each >= 1):
        bench.export(known, false_alarm_rate=rate)
        bench.test(f"Clips, at {100 * rate:g}%", tested[::3])
    bench.export(known[::2])
    bench.update("Refused: an update with a wet lens", faults.apply(faults.wet, known[1::12], 1))


def measure(model, side, job):
    source, kind = job
    with tempfile.TemporaryDirectory() as out:
        (webcam if source.is_dir() else clip)(bench := Bench(model, kind, out), source, side)
    return bench.found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an ONNX classifier with ImageNet's mean and std")
    parser.add_argument("webcams", type=Path)
    parser.add_argument("clips", type=Path)
    parser.add_argument("--size", type=int, required=True, help="the model's")
    given = parser.parse_args()
    webcams = sorted(given.webcams.iterdir())
    groups = {"Tuned on": [*webcams[::2], *sorted(given.clips.glob("*.mp4"))], "Left out": webcams[1::2]}
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        for title, sources in groups.items():
            found, jobs = defaultdict(list), [(each, kind) for each in sources for kind in ("classifier", "embedding")]
            for each in pool.map(partial(measure, given.model, given.size), jobs):
                for row, results in each.items():
                    found[row] += results
            refusals = {row: found.pop(row) for row in list(found) if row.startswith("Refused")}
            rows = [
                [row, *(100 * np.concatenate(each).mean() for each in zip(*results, strict=True))]
                for row, results in sorted(found.items())
            ]
            table([title, "False alarms", *(each.__name__.replace("_", " ").capitalize() for each in FAULTS)], rows)
            print(*(f"{row}: {sum(each)} of {len(each)}" for row, each in refusals.items()), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
