"""The demo's images, all from data that ships with scikit-learn."""

import numpy as np
from sklearn import datasets

from edgeood.arrays import Array

KNOWN_DIGITS = 7  # the model is trained on 0 to 6
SIZE = 32
PREPROCESSING = {"mean": [0.5], "std": [0.5], "interpolation": "bilinear"}


def digits() -> dict[str, tuple[Array, Array]]:
    """uint8 [N, 8, 8] images and their labels, split into train, calibration, test and unknown digits."""
    data = datasets.load_digits()
    order = np.random.RandomState(0).permutation(len(data.target))
    images, labels = (data.images[order] * (255 / 16)).round().astype(np.uint8), data.target[order]
    known = np.flatnonzero(labels < KNOWN_DIGITS)
    parts = [*np.split(known, [600, 950]), np.flatnonzero(labels >= KNOWN_DIGITS)]
    names = ("train", "calibration", "test", "unknown")
    return {name: (images[part], labels[part]) for name, part in zip(names, parts, strict=True)}


def unfamiliar(parts: dict[str, tuple[Array, Array]]) -> dict[str, Array]:
    photograph = datasets.load_sample_image("china.jpg")[:400, :640, 1]
    return {
        "digits 7, 8 and 9": parts["unknown"][0],
        "inverted digits": 255 - parts["test"][0],
        "patches of a photograph": photograph.reshape(10, 40, 16, 40).swapaxes(1, 2).reshape(-1, 40, 40),
        "noise": np.random.RandomState(1).randint(0, 256, (200, 8, 8)).astype(np.uint8),
    }
