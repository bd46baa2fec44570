"""How often the heatmap's peak lies on a foreign patch that covers a tenth of a test image, and what the map costs.

A trial is a hit if the centre of the highest cell is on the patch, so chance is about 10%. The patch is cut from an
unrelated image: a square, or a disc with a soft edge. The fixed camera sees one test image, shaken and noisy.
The second site is dimmer and bluer. With --timm, pretrained networks are tried on the images of DATA instead.
"""

import logging
import time
from functools import partial

import numpy as np
from scipy import ndimage

from benchmarks.cases import domains
from benchmarks.cases.loading import MEAN, STD, arguments, draw, table
from edgeood.calibration.features.deployed import open_network
from edgeood.data.datasets.opening import open_data
from edgeood.graph.core.builder import Builder
from edgeood.heatmap.fit import HEATMAP_IMAGES, fit_heatmap, update_heatmap
from edgeood.heatmap.map import Heatmap
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.runtime.backends import Cpu
from edgeood.timing import interleave, ratio

TRIALS, NORMAL_IMAGES, FEWEST_IMAGES = 100, 30, 19
AREA = 0.1
SITE_LIGHT = np.array([0.55, 0.62, 0.8])


def pasted(frames, donors, *, soft=False):
    """The frames with a patch each, anywhere that it fits, and where the patches are."""
    random, side = np.random.RandomState(1), frames.shape[1]
    width = round(side * (AREA * (4 / np.pi if soft else 1)) ** 0.5)
    y, x = np.mgrid[:side, :side] + 0.5 - width / 2
    covers, pieces = [], []
    for donor in donors:
        top, left, *origin = random.randint(0, side - width + 1, 4)
        reach = np.hypot(y - top, x - left) if soft else np.maximum(abs(y - top), abs(x - left))
        covers.append(((width / 2 - reach) / (0.06 * side) + 0.5).clip(0, 1) if soft else reach < width / 2)
        pieces.append(np.roll(donor, (top - origin[0], left - origin[1]), (0, 1)))
    covers = np.array(covers, np.float32)
    return rounded(frames + covers[..., None] * (np.array(pieces, np.float32) - frames)), covers >= 0.5


def rounded(frames):
    return np.rint(frames).clip(0, 255).astype(np.uint8)


def filmed(scene, count):
    random, frames = np.random.RandomState(2), []
    for _ in range(count):
        moved = ndimage.shift(scene, [*random.normal(0, 0.01 * len(scene), 2), 0], order=0, mode="nearest")
        frames.append(rounded(moved * random.uniform(0.9, 1.1) + random.normal(0, 2, scene.shape)))
    return np.array(frames)


class Trials:
    def __init__(self, model, images):
        request = Request.of(runtime="cpu") if isinstance(model, str) else Request.of(mean=MEAN, std=STD, runtime="cpu")
        self.network = open_network(model, open_data(images["test"]), Recipe(), request)
        self.heatmap = Heatmap(self.network.anatomy)
        self.donors = draw(images["unrelated"], TRIALS, 0)

    def inputs(self, frames):
        return [self.heatmap.pixels.to_input(frame / np.float32(255)).copy() for frame in frames]

    def fit(self, frames):
        return fit_heatmap(self.heatmap, self.network.model, self.inputs(frames))

    def load(self, statistics):
        op = Builder(self.network.model.clone())
        op.output("heatmap", self.heatmap.emit(op, statistics), self.heatmap.shape)
        return Cpu().open_graph(op.model, 1)

    def maps(self, graph, frames):
        return np.concatenate([graph.run(image[None])["heatmap"] for image in self.inputs(frames)])

    def usual_peak(self, graph, frames):
        return f"{np.median(self.maps(graph, frames).max(axis=(1, 2))):.2f}"

    def hits(self, graph, frames, **edge):
        frames, covers = pasted(frames, self.donors, **edge)
        peaks = np.unravel_index(self.maps(graph, frames).reshape(TRIALS, -1).argmax(axis=1), self.heatmap.shape)
        y, x = ((np.array(peaks).T + 0.5) * covers.shape[1:] / self.heatmap.shape).astype(int).T
        return 100 * covers[np.arange(TRIALS), y, x].mean()

    def overhead(self, graph):
        image = self.network.source.network.probe_inputs[:1]
        graphs = {"forward": Cpu().open_graph(self.network.model, 1), "fused": graph}
        times = interleave({name: partial(each.run, image) for name, each in graphs.items()}, 0.5, fewest=20)
        return f"{ratio(times['fused'], times['forward']).median:.2f}"


def measure(model, images):
    trials, normal, test = (
        Trials(model, images),
        draw(images["unseen"], HEATMAP_IMAGES, 0),
        draw(images["test"], TRIALS, 0),
    )
    start = time.process_time()
    statistics = trials.fit(normal)
    seconds = time.process_time() - start
    graph, site, camera = trials.load(statistics), rounded(test * SITE_LIGHT), filmed(test[0], FEWEST_IMAGES + TRIALS)
    updated = update_heatmap(trials.heatmap, statistics, trials.network.model, trials.inputs(site[-NORMAL_IMAGES:]))
    return {
        "Square": trials.hits(graph, test),
        "Soft disc": trials.hits(graph, test, soft=True),
        f"Square, {FEWEST_IMAGES} images": trials.hits(trials.load(trials.fit(normal[:FEWEST_IMAGES])), test),
        "Fixed camera": trials.hits(trials.load(trials.fit(camera[TRIALS:])), camera[:TRIALS]),
        "Second site": trials.hits(graph, site),
        "Normal peak": trials.usual_peak(graph, test[:NORMAL_IMAGES]),
        "at the second site": trials.usual_peak(graph, site[:NORMAL_IMAGES]),
        "once updated": trials.usual_peak(trials.load(updated), site[:NORMAL_IMAGES]),
        "Fit, s": seconds,
        "Time / forward": trials.overhead(graph),
    }


def full_size(root):
    folders = {"unseen": "imagenette/fit", "test": "imagenette/test", "unrelated": "ood"}
    return {part: domains.frames(domains.some(domains.files(root / each), 200), 224) for part, each in folders.items()}


def main():
    parser = arguments(__doc__)
    parser.add_argument("--timm", nargs="+", metavar="NAME", help="of 224 pixels; then give DATA in place of the cases")
    given = parser.parse_args()
    logging.getLogger("edgeood").setLevel(logging.ERROR)
    if given.timm:
        found = {name: measure(f"timm:{name}", full_size(given.cases)) for name in given.timm}
    else:
        folders = sorted(given.cases.glob(given.only))
        found = {each.name: measure(each / "network.onnx", dict(np.load(each / "images.npz"))) for each in folders}
    table(["Network", *next(iter(found.values()))], [[name, *row.values()] for name, row in found.items()])


if __name__ == "__main__":
    main()
