"""Made-up footage of real pictures, for the benchmarks that need a camera."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from edgeood.data.datasets.folders import find_images

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
NOISE = 2.0  # levels, of the sensor


def arguments(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an ONNX classifier with ImageNet's mean and std")
    parser.add_argument("--data", required=True, help="pictures to calibrate on, which the model has not seen")
    parser.add_argument("--in", dest="inside", required=True, help="fresh ones")
    parser.add_argument("--size", type=int, default=32, help="the model's")
    return parser


def pictures(folder, size):
    found = (Image.open(path).convert("RGB").resize((size, size)) for path in find_images(Path(folder)))
    return np.random.default_rng(0).permutation(np.array(list(found), np.float32))


def exposed(frames, random):
    """With a sensor's noise."""
    return (frames + NOISE * random.standard_normal(frames.shape, np.float32)).round().clip(0, 255).astype(np.uint8)


def panned(stills, steps):
    """The pictures side by side, passing the camera in `steps` frames each."""
    size, strip = stills.shape[2], np.concatenate([*stills, stills[0]], axis=1)
    return np.array([strip[:, left : left + size] for left in np.arange(len(stills) * steps) * size // steps])


def faded(stills, steps):
    """Each picture turning into the next in `steps` frames."""
    shares = np.arange(steps, dtype=np.float32).reshape(-1, 1, 1, 1) / steps
    pairs = zip(stills, np.roll(stills, -1, axis=0), strict=True)
    return np.concatenate([(1 - shares) * one + shares * other for one, other in pairs])
