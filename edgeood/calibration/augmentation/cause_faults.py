"""Made-up faults of every strength and shape, from which the causes are learned.

Each takes pixels as [height, width, channels] in 0..1. The self-test has faults of its own, which are all gross.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image

from edgeood.arrays import Array
from edgeood.calibration.augmentation.alterations import blurred


def _between(random: Generator, low: float, high: float) -> float:
    """Evenly on a log scale."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _smooth_field(pixels: Array, random: Generator, most_knots: int) -> Array:
    knots = Image.fromarray(random.random((random.integers(2, most_knots + 1),) * 2, np.float32))
    return np.asarray(knots.resize(pixels.shape[1::-1], Image.Resampling.BICUBIC))[..., None]


def _area(pixels: Array, random: Generator, least: float, most: float) -> Array:
    """1 in a blob that takes such a share of the picture, with a soft edge."""
    field = _smooth_field(pixels, random, 3)
    edge = float(np.quantile(field[::8, ::8], random.uniform(least, most)))
    return np.asarray(((edge - field) * _between(random, 8, 60) + 0.5).clip(0, 1))


def _grain(shape: tuple[int, ...], random: Generator, deviation: float) -> Array:
    return (random.random(shape, np.float32) - 0.5) * (12**0.5 * deviation)


def _tint(pixels: Array, random: Generator, deviation: float) -> Array:
    return np.asarray(np.exp(random.normal(0, deviation, pixels.shape[2])).astype(np.float32))


def _cover(pixels: Array, random: Generator) -> Array:
    """From black to brightly lit, and uneven."""
    colour = _between(random, 0.015, 1) * _tint(pixels, random, random.uniform(0, 0.4))
    shade = 1 - random.uniform(0, 0.8) * _smooth_field(pixels, random, 7)
    return np.asarray(colour * shade + _grain(pixels.shape, random, random.uniform(0, 0.008)))


def _capped(pixels: Array, random: Generator) -> Array:
    """As dark as a dark picture, but with nothing left of it."""
    return _grain(pixels.shape, random, random.uniform(0, 0.01)) + random.uniform(0, 0.1)


def _partly_covered(pixels: Array, random: Generator) -> Array:
    return np.asarray(pixels + _area(pixels, random, 0.4, 0.9) * (_cover(pixels, random) - pixels))


def _dark(pixels: Array, random: Generator) -> Array:
    return pixels * _between(random, 0.03, 0.25) + _grain(pixels.shape, random, random.uniform(0, 0.006))


def _overexposed(pixels: Array, random: Generator) -> Array:
    return pixels * _between(random, 2.2, 6) + random.uniform(0, 0.2)


def _unsharp(pixels: Array, random: Generator) -> Array:
    """Out of focus, or shaken one way."""
    share = _between(random, 0.02, 0.15)
    return blurred(pixels, *[(share, share), (share, share), (0, 2 * share), (2 * share, 0)][random.integers(4)])


def _fogged(pixels: Array, random: Generator) -> Array:
    veil, mean, share = random.uniform(0.5, 0.92), float(pixels.mean()), random.uniform(0, 0.025)
    return (1 - veil) * blurred(pixels, share, share) + veil * random.uniform(mean, max(mean, 0.9))


def _wet(pixels: Array, random: Generator) -> Array:
    veil, share = random.uniform(0.15, 0.6), random.uniform(0.02, 0.08)
    misted = (1 - veil) * blurred(pixels, share, share) + veil * float(pixels.mean()) * random.uniform(1, 1.5)
    return np.asarray(pixels + _area(pixels, random, 0.5, 1) * (misted - pixels))


def _noisy(pixels: Array, random: Generator) -> Array:
    shape = *pixels.shape[:2], random.choice([1, pixels.shape[2]])
    return pixels + _grain(shape, random, _between(random, 0.05, 0.25))


def _moved(pixels: Array, random: Generator) -> Array:
    """Turned and zoomed. What comes into view is a mirror image."""
    zoom, way, angle = random.uniform(0.7, 1), random.uniform(0.05, 0.35), random.uniform(0, 2 * np.pi)
    for axis, shift in enumerate([way * np.sin(angle), way * np.cos(angle)]):
        last = pixels.shape[axis] - 1
        places = np.rint((np.arange(last + 1) - last / 2) * zoom + (0.5 + shift) * last).astype(int)
        pixels = pixels.take(last - np.abs(last - np.abs(places)), axis)
    return pixels


def _relit(pixels: Array, random: Generator) -> Array:
    return pixels * (_between(random, 0.5, 1.6) * _tint(pixels, random, 0.08))


def _passed_by(pixels: Array, random: Generator) -> Array:
    """With something before the camera that is sharp, and leaves most of the view."""
    thing = np.roll(pixels[::-1], random.integers(pixels.shape[1]), axis=1)
    thing = thing * (_between(random, 0.3, 1.5) * _tint(pixels, random, 0.25))
    return _relit(np.where(_area(pixels, random, 0.05, 0.35) > 0.5, thing, pixels), random)


FAULTS_BY_CAUSE: list[tuple[str, Callable[[Array, Generator], Array]]] = [
    ("covered", _cover),
    ("covered", _capped),
    ("covered", _partly_covered),
    ("covered", _partly_covered),
    ("dark", _dark),
    ("overexposed", _overexposed),
    ("blurred", _unsharp),
    ("hazy", _fogged),
    ("hazy", _wet),
    ("noisy", _noisy),
    ("moved", _moved),
    ("unfamiliar", _relit),
    ("unfamiliar", _passed_by),
]
