"""Fitting a heatmap to tell normal images from made-up patches on them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import onnx_ir as ir
from PIL import Image
from scipy import linalg, special

from edgeood.arrays import Array
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import NotApplicableError
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.core.builder import Builder, name_of
from edgeood.graph.core.probe import Probe
from edgeood.graph.preprocess.layout import pixel_layout
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.heatmap.map import FLOOR, Heatmap, HeatmapStatistics, Layer, Responses, around, cues_of
from edgeood.heatmap.patches import with_patch
from edgeood.scores.core.fitting import TINY
from edgeood.threads import one_blas_thread

HEATMAP_IMAGES = 128  # no more are read

_EXAMPLES = 96  # patched pictures; where images are fewer, each is used several times
_HELD_OUT = 4  # one image in so many sets the scale
_RESPONSES = 32  # of a layer
_SHRINKAGE = 0.05  # of a channel's variance
_RIDGE = 0.1
_NEWTON_STEPS = 3  # more change little
_LEAST_PEAK = 0.1  # in log odds; for images so flat that no cell stands out


def heatmap_for(anatomy: Anatomy, spec: InputSpec) -> Heatmap:
    """For a graph that takes `spec`, which differs from the network's own input where a bundle takes bytes."""
    return Heatmap(replace(anatomy, pixels=anatomy.pixels and (pixel_layout(spec, None) or anatomy.pixels)))


@one_blas_thread()
def fit_heatmap(heatmap: Heatmap, model: ir.Model, inputs: Iterable[Array]) -> HeatmapStatistics:
    """`inputs` should be of different scenes, or those that set the scale are not really held out."""
    images = list(islice(inputs, HEATMAP_IMAGES))
    _require_images(len(images), 2)
    layers, covers = _examples(heatmap, model, [each for row, each in enumerate(images) if row % _HELD_OUT])
    filters, cues = [], []
    for layer, cells in zip(heatmap.layers, layers, strict=True):
        matrix, offsets = _fit_filters(cells, _shrunk(covers, layer.size))
        filters.append((matrix, offsets))
        cues.append(_cues(layer, cells @ matrix.T + offsets, heatmap.shape))
    weights = _regress(np.hstack(cues), _shrunk(covers, heatmap.shape).ravel())
    parts = np.split(weights, np.cumsum([each.shape[1] for each in cues])[:-1])
    responses = tuple(Responses(*each, part) for each, part in zip(filters, parts, strict=True))
    unscaled = HeatmapStatistics(responses, np.zeros(()), np.array(_LEAST_PEAK, np.float32))
    evidence = _evidence(heatmap, unscaled, model, images[::_HELD_OUT])
    _require_images(len(evidence), 1)
    return _widened(heatmap, replace(unscaled, usual_cell=np.asarray(np.median(evidence))), evidence)


def update_heatmap(
    heatmap: Heatmap, statistics: HeatmapStatistics, model: ir.Model, inputs: Iterable[Array]
) -> HeatmapStatistics:
    """Widen the scale, if need be, until the usual peak of these normal images is 1 too.

    That divides every map by one number, so no peak moves and no earlier site's map rises. A site that the map
    finds very strange makes all maps faint, and then only a new fit on images of both sites will do.
    """
    return _widened(heatmap, statistics, _evidence(heatmap, statistics, model, islice(inputs, HEATMAP_IMAGES)))


def _require_images(count: int, fewest: int) -> None:
    if count < fewest:
        raise NotApplicableError("Too few images give finite activations to fit a heatmap. Add images.")


def _widened(heatmap: Heatmap, statistics: HeatmapStatistics, evidence: Array) -> HeatmapStatistics:
    down, across = heatmap.smoothing(statistics)
    peaks = (down @ (evidence - statistics.usual_cell) @ across.T).max(axis=(1, 2))
    usual = max(np.median(peaks) if len(peaks) else 0, float(statistics.usual_peak))
    return replace(statistics, usual_peak=np.asarray(usual, np.float32))


def _evidence(heatmap: Heatmap, statistics: HeatmapStatistics, model: ir.Model, images: Iterable[Array]) -> Array:
    """Of those images for which it is finite."""
    op = Builder(model.clone())
    name = name_of(heatmap.evidence(op, statistics))
    probe = Probe(op.model, [name], optimise=True)
    found = np.array([probe(image[None])[name] for image in images], np.float32).reshape(-1, *heatmap.shape)
    return np.asarray(found[np.isfinite(found).all(axis=(1, 2))])


def _examples(heatmap: Heatmap, model: ir.Model, images: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    """For patched images: each layer's [N, rows, columns, channels then contrasts], and where the patches are."""
    op = Builder(model.clone())
    read = [layer.read(op) for layer in heatmap.layers]
    names = [name_of(op.Transpose(op.join([x, op.Sub(x, around(op, x))]), perm=[0, 2, 3, 1])) for x in read]
    probe = Probe(op.model, names, optimise=True)
    found, covers = [], []
    for image, cover in _patched(heatmap.pixels, images):
        layers = list(probe(image[None]).values())
        if all(np.isfinite(each).all() for each in layers):
            found.append(layers)
            covers.append(cover)
    _require_images(len(found), 1)
    return [np.concatenate(each) for each in zip(*found, strict=True)], covers


def _patched(layout: PixelLayout, images: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
    random = np.random.RandomState(0)
    for index in range(_EXAMPLES):
        image, donor = images[index % len(images)], images[random.randint(len(images))]
        pixels, cover = with_patch(layout.to_pixels(image), layout.to_pixels(donor), random)
        yield layout.to_input(pixels, image.dtype), cover


def _shrunk(covers: Sequence[Array], size: tuple[int, int]) -> Array:
    return np.array([Image.fromarray(each).resize(size[::-1], Image.Resampling.BOX) for each in covers])


def _fit_filters(cells: Array, covered: Array) -> tuple[Array, Array]:
    """Whiten the normal cells, and keep the way to the patches' mean and the directions in which they vary most."""
    normal, foreign = cells[covered < 0.01], cells[covered > 0.25 * covered.max()]
    centre = normal.mean(axis=0, dtype=np.float64).astype(np.float32)
    normal, foreign = normal - centre, foreign - centre
    deviation = normal.std(axis=0)
    deviation += 0.1 * deviation.mean() + 1e-3 * np.abs(foreign).mean() + TINY
    normal, foreign = normal / deviation, foreign / deviation
    usual = normal.T @ normal / len(normal) + _SHRINKAGE * np.eye(len(centre))
    moved = foreign.T @ foreign / len(foreign)
    shift = linalg.solve(usual, foreign.mean(axis=0), assume_a="pos")
    directions = linalg.eigh(moved, usual)[1][:, 1 - _RESPONSES :]
    filters = np.vstack([shift / np.sqrt(shift @ usual @ shift + TINY), directions.T]) / deviation
    return filters.astype(np.float32), (-filters @ centre).astype(np.float32)


def _cues(layer: Layer, responses: Array, shape: tuple[int, int]) -> Array:
    """What the weights apply to, with a row for each cell of each example's map."""
    op = Builder.empty()
    value = op.Transpose(op.input("responses", responses.shape[1:]), perm=[0, 3, 1, 2])
    value = op.Transpose(layer.resample(op, cues_of(op, value, FLOOR), shape), perm=[0, 2, 3, 1])
    [cues] = Probe(op.model, [name_of(value)])(responses).values()
    return np.asarray(cues.reshape(-1, cues.shape[-1]))


def _regress(cues: Array, covered: Array) -> Array:
    """The weights of a logistic regression with a ridge. The usual cell stands in for its intercept."""
    cues = cues - cues.mean(axis=0)
    deviation = cues.std(axis=0) + 1e-3
    design = np.hstack([cues / deviation, np.ones((len(cues), 1), np.float32)])
    ridge, weights = np.append(np.full(len(deviation), _RIDGE), 0), np.zeros(design.shape[1], np.float32)
    for _ in range(_NEWTON_STEPS):
        chances = special.expit(design @ weights)
        weighted = design * np.sqrt(chances * (1 - chances))[:, None]
        gradient = design.T @ (chances - covered) / len(design) + ridge * weights
        weights -= np.linalg.solve(weighted.T @ weighted / len(design) + np.diag(ridge), gradient)
    return np.asarray(weights[:-1] / deviation)
