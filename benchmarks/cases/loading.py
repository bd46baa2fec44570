"""The trained networks, opened once each. Their features go to edgeood's cache, so a second trial takes seconds."""

import argparse
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cases import faults
from edgeood.calibration.features.deployed import open_network
from edgeood.calibration.threshold.selection import select
from edgeood.data.datasets.opening import open_data
from edgeood.data.sharing import cores
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.scores import METHODS

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
IMAGES_A_FAULT = 30
LEFT_OUT = ("signs", "vegetables")  # domains that had no say in any choice


class Case:
    def __init__(self, folder, methods):
        logging.getLogger("edgeood").setLevel(logging.ERROR)
        self.name, self.domain = folder.name, folder.name.partition("-")[0]
        self.images = dict(np.load(folder / "images.npz"))
        test = self.images["test"]
        self.images["faults"] = np.concatenate(
            [faults.apply(each, draw(test, IMAGES_A_FAULT, seed), seed) for seed, each in enumerate(faults.FAULTS)]
        )
        self.images["mostly covered"] = faults.apply(faults.mostly_covered, draw(test, IMAGES_A_FAULT, 0))
        request = Request.of(mean=MEAN, std=STD, runtime="cpu")
        self.model = folder / "network.onnx"
        self.network = open_network(self.model, open_data(test), Recipe(), request)
        anatomy = self.network.anatomy
        self.scores = {name: METHODS[name](anatomy) for name in methods if anatomy.head or not METHODS[name].needs_head}
        self.extractor = self.network.extractor(list(self.scores.values()), request)

    def labelled(self, part):
        part = part if part in self.images else "train"  # of a domain that has no unseen images to spare
        return self.images[part], self.images[f"{part}_labels"]

    def selected(self, data, **options):
        """What an export makes of these calibration images."""
        return select(
            self.network.anatomy, self.network.source.classes, self.extractor, open_data(data), Recipe(**options)
        )

    @contextmanager
    def rows(self, part):
        with self.extractor.extract(open_data(self.images[part])) as extracted:
            yield extracted.rows()


def draw(images, count, seed):
    return images[np.random.RandomState(seed).permutation(len(images))[:count]]


def arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path, help="the folder that train.py wrote")
    parser.add_argument("--only", nargs="+", default=["*"], metavar="GLOB", help="of the cases' names")
    return parser


def _on_case(function, methods, folder):
    case = Case(folder, methods)
    return case.name, function(case)


def over_cases(function, given, methods):
    """What the function gives for each case, by the case's name."""
    folders = sorted({folder for pattern in given.only for folder in given.cases.glob(pattern)})
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        return dict(pool.map(partial(_on_case, function, methods), folders))


def table(heading, rows):
    for cells in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells), "|")
    print()
