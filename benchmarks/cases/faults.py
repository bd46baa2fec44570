"""Camera faults and near copies. They share no code with the versions that an export tests itself on."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter


def _noisy(pixels, random, deviation):
    return pixels + random.normal(0, deviation, np.shape(pixels))


def _smooth_field(image, random):
    return np.asarray(Image.fromarray(random.rand(3, 3).astype(np.float32)).resize(image.size))[..., None]


def covered(image, random):
    """A thumb or tape: a little tinted light comes through."""
    tint = random.uniform(5, 70) * np.array([1, random.uniform(0.3, 1), random.uniform(0.3, 1)])
    return _noisy(tint * (0.6 + 0.4 * _smooth_field(image, random)), random, 1.5)


def dark(image, random):
    return _noisy(np.asarray(image) * random.uniform(0.04, 0.15), random, 1)


def fogged(image, random):
    haze = random.uniform(0.75, 0.9)
    return np.asarray(image.filter(ImageFilter.GaussianBlur(image.width / 150))) * (1 - haze) + 205 * haze


def defocused(image, random):
    return image.filter(ImageFilter.GaussianBlur(image.width * random.uniform(0.03, 0.06)))


def shaken(image, random):
    return np.mean(
        [np.roll(image, shift, axis=1) for shift in range(round(image.width * random.uniform(0.15, 0.3)))], 0
    )


def overexposed(image, random):
    return np.asarray(image) * random.uniform(3, 5) + 40


def noisy(image, random):
    return _noisy(np.asarray(image), random, random.uniform(25, 50))


def colour_lost(image, random):
    return np.asarray(image) * (np.arange(3) != random.randint(3))


def half_blocked(image, random):
    return np.where(_smooth_field(image, random) > 0.5, random.uniform(0, 40), image)


def mostly_covered(image, random):
    """Three quarters, from one side, with a soft edge."""
    way = np.rot90(np.linspace(0, 1, image.height)[:, None] * np.ones(image.width), random.randint(4))
    cover = np.clip((0.75 - way) * 15 + 0.5, 0, 1)[..., None]
    return cover * covered(image, random) + (1 - cover) * np.asarray(image)


def lit_cover(image, random):
    """A sheet of paper or a bag, with the light behind it: bright, uneven and creased."""
    creases = Image.fromarray(random.rand(9, 9).astype(np.float32)).resize(image.size, Image.Resampling.BICUBIC)
    shade = 0.45 + 0.4 * _smooth_field(image, random) + 0.15 * np.asarray(creases)[..., None]
    return _noisy(random.uniform(90, 250) * random.uniform(0.6, 1, 3) * shade, random, 1.5)


def hand(image, random):
    """A lit, round thing over half of the view or more, out of focus."""
    y, x = np.mgrid[0 : 1 : image.height * 1j, 0 : 1 : image.width * 1j]
    way = np.hypot(y - random.rand(), x - random.rand())
    cover = np.clip((np.quantile(way, random.uniform(0.5, 0.85)) - way) * 12 + 0.5, 0, 1)[..., None]
    return cover * lit_cover(image, random) * [0.9, 0.6, 0.5] + (1 - cover) * np.asarray(image)


def cropped(image, random):
    """A zoom, which takes a sixth off the width and the height."""
    left, top = random.uniform(0, 1 / 6, 2) * image.size
    return image.resize(image.size, box=(left, top, left + image.width * 5 / 6, top + image.height * 5 / 6))


def wet(image, random):
    """Condensation over much of the lens, which scatters the light where it lies."""
    film = np.clip(2.5 * _smooth_field(image, random) - random.uniform(0, 0.8), 0, 1)
    scattered = np.asarray(image.filter(ImageFilter.GaussianBlur(image.width * random.uniform(0.015, 0.04))))
    return film * (0.75 * scattered + 0.3 * np.mean(image)) + (1 - film) * np.asarray(image)


def turned(image, random):
    """By a tenth to a fifth of the view. What comes into it is a mirror image."""
    way = round(image.width * random.uniform(0.1, 0.2))
    start = random.choice([0, 2 * way])
    return np.pad(image, [(0, 0), (way, way), (0, 0)], mode="reflect")[:, start : start + image.width]


def torn(image, random):
    """A transfer that broke off: the last row is repeated."""
    return np.asarray(image)[np.minimum(np.arange(image.height), round(image.height * random.uniform(0.2, 0.5)))]


GROSS = [covered, dark, fogged]
FAULTS = [*GROSS, defocused, shaken, overexposed, noisy, colour_lost, half_blocked, torn]


def near_copy(image, random):
    """The next frame of a hand-held camera."""
    shift = tuple(random.uniform(-0.03, 0.03, 2) * image.width)
    padded = Image.fromarray(np.pad(image, [(8, 8), (8, 8), (0, 0)], mode="edge"))
    moved = padded.rotate(random.uniform(-2, 2), Image.Resampling.BICUBIC, translate=shift)
    lit = ImageEnhance.Brightness(moved.crop((8, 8, 8 + image.width, 8 + image.height))).enhance(
        random.uniform(0.95, 1.05)
    )
    lit.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return _noisy(np.asarray(Image.open(buffer)), random, 1)


def apply(change, frames, seed=0):
    random = np.random.RandomState(seed)
    return (
        np.stack([np.clip(change(Image.fromarray(each), random), 0, 255) for each in frames]).round().astype(np.uint8)
    )
