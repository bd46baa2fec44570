"""Small detectors, segmenters and embedding models, and a fixed camera's frames. They use nothing of edgeood."""

import numpy as np
import onnx
from networks import Graph, cnn_body
from onnx import helper
from scipy import ndimage

SIDE = 32
RAW = {"mean": [0], "std": [1]}


def _pyramid(g):
    """The backbone ends in `stage3`, and a neck joins that to `stage2`."""
    deep = cnn_body(g, g.input)
    larger = g.Resize(deep, "", np.array([1.0, 1, 2, 2]), mode="nearest")
    return g.Relu(g.conv(g.Concat(larger, "stage2", axis=1), 40, 16), name="neck"), deep


def _candidates(g, batch):
    """[batch, 320, 4 for a box and 3 for its classes]."""
    heads = [g.conv(level, width, 7, kernel=1) for level, width in zip(_pyramid(g), (16, 24), strict=True)]
    rows = [g.Reshape(each, [0 if batch == "N" else batch, 7, -1]) for each in heads]
    return g.Sigmoid(g.Transpose(g.Concat(*rows, axis=2), perm=[0, 2, 1]), name="candidates")


def detector(batch="N"):
    g = Graph([batch, 3, SIDE, SIDE])
    _candidates(g, batch)
    return g.model(candidates=[batch, 320, 7])


def suppressing_detector():
    """It takes one image, and gives as many rows as it finds boxes."""
    g = Graph([1, 3, SIDE, SIDE])
    found = _candidates(g, 1)
    boxes, scores = g.Slice(found, [0], [4], [2]), g.Transpose(g.Slice(found, [4], [5], [2]), perm=[0, 2, 1])
    kept = g.Gather(g.NonMaxSuppression(boxes, scores, [100], [0.3], [0.0]), np.int64(2), axis=1)
    g.Gather(g.Squeeze(boxes, [0]), kept, name="boxes")
    return g.model(boxes=["found", 4])


def segmenter():
    g = Graph(["N", 3, SIDE, SIDE])
    g.Resize(g.conv(_pyramid(g)[0], 16, 4, kernel=1), "", np.array([1.0, 1, 2, 2]), mode="linear", name="logits")
    return g.model(logits=["N", 4, SIDE, SIDE])


def embedder():
    g = Graph(["N", 3, SIDE, SIDE])
    g.LpNormalization(g.Flatten(g.GlobalAveragePool(cnn_body(g, g.input))), name="vector")
    return g.model(vector=["N", 24])


def as_ultralytics(model, task="detect"):
    stated = {"author": "Ultralytics", "task": task, "imgsz": f"[{SIDE}, {SIDE}]", "names": "{0: 'a', 1: 'b', 2: 'c'}"}
    helper.set_model_props(copy := onnx.load_from_string(model.SerializeToString()), stated)
    return copy


def frames(count, *, seed=0, shift=0, size=(SIDE, SIDE)):
    """One view, through which a small thing passes. `shift` turns the camera by so many pixels."""
    view = ndimage.gaussian_filter(np.random.default_rng(5).normal(0, 330, (size[0], 2 * size[1], 3)), (2, 2, 0))
    random, shown = np.random.default_rng(seed), np.repeat(128 + view[None, :, shift : shift + size[1]], count, 0)
    for each in shown:
        y, x = (random.integers(side - 5) for side in size)
        each[y : y + 5, x : x + 5] = random.uniform(60, 200, 3)
    shown = shown * random.uniform(0.9, 1.1, (count, 1, 1, 1)) + random.normal(0, 2, shown.shape)
    return shown.clip(0, 255).astype(np.uint8)


def planes(pictures):
    return np.ascontiguousarray(pictures.transpose(0, 3, 1, 2) / 255, np.float32)
