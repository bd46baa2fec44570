"""The map of where an image is unfamiliar."""

import pickle
from dataclasses import replace
from itertools import count, repeat

import networks
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from networks import HALF, normalised, pictures
from scipy import ndimage

from edgeood.calibration.features.deployed import open_network
from edgeood.data.datasets.opening import open_data
from edgeood.errors import NotApplicableError
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.core.builder import Builder
from edgeood.heatmap.fit import HEATMAP_IMAGES, fit_heatmap, update_heatmap
from edgeood.heatmap.grids import Grid, find_grid
from edgeood.heatmap.map import Heatmap
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.runtime.tensorrt.builder import build_engine

WIDE = 32, 64


class Fitted:
    def __init__(self, path, frames, **recipe):
        request = Request.of(runtime="cpu", **HALF)
        self.network = open_network(path, open_data(frames), Recipe().with_options(recipe), request)
        self.heatmap = Heatmap(replace(self.network.anatomy, candidates=()))
        self.statistics = self.fit(self.inputs(frames))

    def inputs(self, frames):
        values = frames if self.network.source.input.dtype == "uint8" else np.float32(frames / 127.5 - 1)
        return values if self.heatmap.pixels.channels_last else values.transpose(0, 3, 1, 2).copy()

    def fit(self, inputs):
        return fit_heatmap(self.heatmap, self.network.model, iter(inputs))

    def graph(self, statistics=None):
        op = Builder(self.network.model.clone())
        op.output("heatmap", self.heatmap.emit(op, statistics or self.statistics), self.heatmap.shape)
        return op.model

    def maps(self, frames, statistics=None):
        return networks.run(ir.to_proto(self.graph(statistics)), self.inputs(frames))["heatmap"]

    def usual_peak(self, frames, statistics=None):
        return np.median(self.maps(frames, statistics).max(axis=(1, 2)))

    def share_found(self, frames):
        """Of chequered patches over a tenth of each frame."""
        frames, size, random = frames.copy(), np.array(frames.shape[1:3]), np.random.default_rng(3)
        side = round(np.sqrt(size.prod() / 10))
        corners = random.integers(0, size - side + 1, (len(frames), 2))
        for frame, (y, x) in zip(frames, corners, strict=True):
            frame[y : y + side, x : x + side] = random.integers(0, 256, (2, 3))[
                np.indices((side, side)).sum(0) // 2 % 2
            ]
        maps = self.maps(frames)
        peaks = np.transpose(np.unravel_index(maps.reshape(len(maps), -1).argmax(axis=1), maps.shape[1:]))
        inside = (peaks + 0.5) * size / maps.shape[1:] - corners
        return ((inside >= 0) & (inside <= side)).all(axis=1).mean()


def scenes(number, seed=0, size=WIDE):
    noise = np.random.default_rng(seed).normal(0, 300, (number, *size, 3))
    return (128 + ndimage.gaussian_filter(noise, (0, 4, 4, 0), mode="wrap")).clip(0, 255).astype(np.uint8)


def finished(g, embedding, width=24):
    g.Gemm(embedding, g.normal(width, 5, fan_in=width), name="scores")
    return g.model(scores=["N", 5])


def convolutional(size=WIDE, *, channels_last=False):
    g = networks.Graph(["N", *size, 3] if channels_last else ["N", 3, *size])
    return finished(g, networks.cnn_embedding(g, channels_last and g.Transpose(g.input, perm=[0, 3, 1, 2])))


def transformer(*, before=0, after=0, flat=True, width=24):
    """Over 8 x 16 patches, as a grid with its channels last, or as tokens with others before or after them."""
    g = networks.Graph(["N", 3, *WIDE])
    x = g.Transpose(g.Conv(g.input, g.normal(width, 3, 4, 4, fan_in=96), strides=[4, 4]), perm=[0, 2, 3, 1])
    x = g.Reshape(x, [-1, 128, width]) if flat else x
    if before or after:
        extra = g.Expand(g.normal(1, before + after, width, fan_in=1), g.Concat(g.Shape(x, end=1), [1, 1], axis=0))
        x = g.Concat(*([extra, x] if before else [x, extra]), axis=1)
    for _ in range(2):
        x = g.Add(x, g.linear(g.Relu(g.linear(g.norm(x, width), width, 48)), 48, width))
    if before or after:
        return finished(g, g.Gather(x, np.int64(0 if before else -1), axis=1), width)
    return finished(g, g.ReduceMean(x, axes=[1] if flat else [1, 2], keepdims=0), width)


@pytest.fixture(scope="module")
def wide(save):
    return Fitted(save(convolutional()), scenes(64))


def test_the_graph_computes_the_formula(wide):
    frames, statistics, total = scenes(3, seed=1), wide.statistics, 0

    def around(x):
        sums, counts = (ndimage.uniform_filter(each, (1, 1, 3, 3), mode="constant") for each in (x, np.ones_like(x)))
        return sums / counts

    taps = networks.tensors(convolutional(), normalised(frames), ["stage1", "stage2", "stage3"])
    for fitted, tap, step in zip(statistics.layers, taps, (3, 2, 1), strict=True):
        height, width = tap.shape[2:]
        x = np.lib.stride_tricks.sliding_window_view(tap, (step, step), (2, 3))[:, :, ::step, ::step].mean(axis=(4, 5))
        z = np.einsum("rc,ncyx->nryx", fitted.filters, np.hstack([x, x - around(x)]))
        z += fitted.offsets[:, None, None]
        cells = np.einsum("r,nryx->nyx", fitted.weights, np.hstack([z, np.log(around(abs(z)) + 0.1)]))
        places = np.meshgrid(
            (np.arange(11) + 0.5) / 11 * height / step - 0.5,
            (np.arange(23) + 0.5) / 23 * width / step - 0.5,
            indexing="ij",
        )
        total += np.array([ndimage.map_coordinates(each, places, order=1, mode="nearest") for each in cells])
    total -= statistics.usual_cell
    bell = np.exp(-0.5 * (np.arange(-6, 7) / 1.4) ** 2)
    kernel = np.outer(bell, bell)[None]
    lengths = np.sqrt(ndimage.convolve(np.ones_like(total), kernel**2, mode="constant"))
    expected = ndimage.convolve(total, kernel, mode="constant") / lengths / statistics.usual_peak
    found = wide.maps(frames)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=2e-3)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("model", "recipe"),
    [
        pytest.param(convolutional(), {}, id="channels first"),
        pytest.param(convolutional(channels_last=True), {}, id="input with channels last"),
        pytest.param(convolutional(), {"input": "uint8"}, id="uint8 frames"),
        pytest.param(transformer(flat=False), {}, id="taps with channels last"),
        pytest.param(transformer(), {}, id="tokens"),
        pytest.param(transformer(before=5), {}, id="class token and registers"),
        pytest.param(transformer(after=1, width=160), {}, id="class token last, many channels"),
    ],
)
def test_the_peak_lies_on_a_patch_in_a_wide_picture(save, model, recipe):
    fitted = Fitted(save(model), scenes(40), **recipe)
    assert fitted.heatmap.shape == (11, 23)
    assert fitted.share_found(scenes(50, seed=1)) >= 0.9


def test_nineteen_images_will_do(save):
    assert Fitted(save(convolutional()), scenes(19)).share_found(scenes(50, seed=1)) >= 0.9


@pytest.mark.sweep
@pytest.mark.parametrize("recipe", [{"precision": "fp16"}, {"precision": "int8", "target": "cpu"}], ids=str)
@pytest.mark.parametrize("family", ["cnn", "vit"])
def test_reduced_precision_gives_nearly_the_same_map(request, family, recipe):
    exact, reduced = (Fitted(request.getfixturevalue(family), pictures(40)[0], **each) for each in ({}, recipe))
    frames = pictures(20, seed=1)[0]
    frames[:10, 2:8, 8:14] = networks.outliers(10)[:, :6, :6]
    assert np.corrcoef(exact.maps(frames).ravel(), reduced.maps(frames).ravel())[0, 1] > 0.9


@pytest.mark.sweep
@pytest.mark.parametrize("recipe", [{}, {"precision": "fp16"}, {"precision": "int8", "target": "tensorrt"}], ids=str)
@pytest.mark.parametrize("family", ["cnn", "vit"])
def test_it_builds_in_tensorrt(request, family, recipe):
    graph = Fitted(request.getfixturevalue(family), pictures(19)[0], **recipe).graph()
    onnx.checker.check_model(ir.to_proto(graph), full_check=True)
    assert b"heatmap" in build_engine(graph, None).plan


@pytest.mark.parametrize(
    ("tokens", "token", "picture", "expected"),
    [
        (197, 0, (224, 224), (14, 14)),
        (198, None, (224, 224), (14, 14)),  # with a distillation token
        (1374, 0, (518, 518), (37, 37)),  # with four registers
        (3136, None, (224, 224), (56, 56)),
        (281, 0, (320, 224), (20, 14)),
        (13, 0, (32, 64), (2, 4)),
        (169, None, (200, 200), (13, 13)),  # padded
        (730, 0, (224, 224), (27, 27)),  # overlapping
        (1500, None, (224, 224), None),
    ],
)
def test_tokens_are_laid_out_as_their_patches(tokens, token, picture, expected):
    grid = find_grid(Tap("x", "x", (tokens, 8), 2, token), picture)
    assert (grid and grid.size) == expected


@pytest.mark.parametrize(("token", "expected"), [(0, [[2, 3, 4], [5, 6, 7]]), (7, [[0, 1, 2], [3, 4, 5]])])
def test_the_other_tokens_are_dropped(token, expected):
    op = Builder.empty()
    op.tensors["x"] = op.input("x", [8, 2])
    op.output("grid", Grid(Tap("x", "x", (8, 2), 2, token), (2, 3)).read(op), (2, 2, 3))
    found = networks.run(ir.to_proto(op.model), np.arange(8, dtype=np.float32).repeat(2).reshape(1, 8, 2))["grid"]
    assert found[0, 0].tolist() == expected


def test_fresh_normal_images_peak_near_one(wide):
    assert wide.usual_peak(scenes(100, seed=1)) == pytest.approx(1, abs=0.3)


def test_an_update_accepts_a_second_site_and_raises_no_map(wide):
    first, second = scenes(30, seed=1), scenes(60, seed=2)
    second = (second + np.random.default_rng(0).normal(0, 12, second.shape)).clip(0, 255).astype(np.uint8)
    updated = update_heatmap(wide.heatmap, wide.statistics, wide.network.model, iter(wide.inputs(second[:30])))
    assert wide.usual_peak(second[30:]) > 1.5
    assert wide.usual_peak(second[30:], updated) == pytest.approx(1, abs=0.2)
    for inputs in (wide.inputs(first), []):
        again = update_heatmap(wide.heatmap, updated, wide.network.model, inputs)
        np.testing.assert_array_equal(wide.maps(first, again), wide.maps(first, updated))


def test_the_fit_is_repeatable_and_reads_a_bounded_number_of_images(wide):
    inputs, numbers = wide.inputs(scenes(HEATMAP_IMAGES)), count()
    endless = wide.fit(inputs[number % len(inputs)] for number in numbers)
    assert next(numbers) == HEATMAP_IMAGES
    np.testing.assert_array_equal(wide.maps(scenes(2), endless), wide.maps(scenes(2), wide.fit(inputs)))


def test_the_statistics_hold_nothing_for_each_place(wide, cnn):
    assert len(pickle.dumps(Fitted(cnn, pictures(19)[0]).statistics)) == len(pickle.dumps(wide.statistics))


@pytest.mark.parametrize("image", [scenes(1)[0], np.zeros((*WIDE, 3), np.uint8)], ids=["a scene", "black"])
def test_images_that_never_vary_still_give_a_map(wide, image):
    statistics = wide.fit(repeat(wide.inputs(image[None])[0], 19))
    assert (
        wide.usual_peak(image[None], statistics)
        <= 1.01
        < wide.usual_peak(255 - scenes(5, seed=1) // 8 * 40, statistics)
    )


def test_a_network_that_overflows_gives_a_finite_map(cnn):
    graph = Fitted(cnn, pictures(19)[0], precision="fp16").graph()
    found = networks.run(ir.to_proto(graph), 1e38 * networks.inputs(2))["heatmap"]
    assert np.isfinite(found).all()
    assert found.min() > 1


@pytest.mark.parametrize("inputs", [[], [np.full((3, *WIDE), np.nan, np.float32)] * 19], ids=["none", "not finite"])
def test_a_fit_without_usable_images_is_refused(wide, inputs):
    with pytest.raises(NotApplicableError, match="Too few images"):
        wide.fit(inputs)


def test_it_says_why_a_network_has_no_map(wide):
    anatomy = wide.network.anatomy
    with pytest.raises(NotApplicableError, match="needs a grey or colour picture"):
        Heatmap(replace(anatomy, pixels=None))
    with pytest.raises(NotApplicableError, match=r"laid out as the picture is.*--taps"):
        Heatmap(replace(anatomy, hidden=(anatomy.embedding,), user_chose_taps=True))
