import networks
import numpy as np
import onnx
import pytest
from PIL import Image, ImageFilter
from places import RELEASED

import edgeood

SIDE = 64


def camera(count, seed):
    """One view, with light that sways and a sensor's noise."""
    random, view = np.random.default_rng(seed), np.zeros((SIDE + 24, SIDE + 24, 3))
    shapes = np.random.default_rng(0)
    for _ in range(300):
        (top, left), (height, width) = shapes.integers(0, len(view), 2), shapes.integers(3, 14, 2)
        view[max(top - height, 0) : top, max(left - width, 0) : left] = shapes.uniform(30, 200) + shapes.normal(
            0, 10, 3
        )
    frames = np.maximum(view, 40) * random.uniform(0.85, 1.15, (count, 1, 1, 1))
    return pixels(frames + random.normal(0, 2, frames.shape))


def pixels(values):
    return np.clip(values, 0, 255).round().astype(np.uint8)


def view(frames):
    return frames[:, :SIDE, :SIDE]


def sheet(frames):
    """Lit from one side, and over two thirds of the picture."""
    covered = view(frames).copy()
    covered[:, :, : 2 * SIDE // 3] = np.linspace(120, 200, SIDE)[:, None, None] * [1, 0.9, 0.7]
    return covered


FAULTS = [
    ("covered", lambda frames: view(frames) * 0 + np.uint8([30, 12, 10])),
    ("covered", sheet),
    ("dark", lambda frames: view(frames) // 10),
    ("overexposed", lambda frames: pixels(view(frames) * 3.5 + 20)),
    (
        "blurred",
        lambda frames: np.array([Image.fromarray(each).filter(ImageFilter.GaussianBlur(2.5)) for each in view(frames)]),
    ),
    ("hazy", lambda frames: pixels(view(frames) * 0.15 + 170)),
    ("noisy", lambda frames: pixels(view(frames) + np.random.default_rng(0).normal(0, 35, view(frames).shape))),
    ("moved", lambda frames: frames[:, 20 : 20 + SIDE, 13 : 13 + SIDE]),
]


@pytest.fixture(scope="module")
def fixed(export, save):
    return export(save(networks.classifier(size=SIDE)), view(camera(60, 1)), unseen=True, **networks.HALF)


@pytest.mark.parametrize(("cause", "fault"), FAULTS)
def test_a_fault_gets_its_cause(fixed, cause, fault):
    assert edgeood.load(fixed, "cpu")(fault(camera(10, 2))).cause == [cause] * 10


def test_the_graph_gives_a_code_and_none_for_what_it_accepts(fixed):
    frames = view(camera(20, 2))
    inputs = (np.concatenate([frames, frames // 10]).transpose(0, 3, 1, 2) / 127.5 - 1).astype(np.float32)
    inputs[-1, 0, 0, 0] = np.nan
    found = networks.run(networks.session(onnx.load(fixed / "model.onnx")), inputs)
    assert (found["cause"].dtype, found["cause"][20:, 0].tolist()) == (np.int32, [2] * 19 + [8])
    np.testing.assert_array_equal(found["cause"] > 0, found["is_ood"])


def test_health_only_ignores_what_passes_by_and_not_a_cover(fixed):
    detector, passing = edgeood.load(fixed, "cpu"), view(camera(10, 2)).copy()
    passing[:, 20:, 10:28] = passing[:, :44, :18][:, ::-1] * [1, 0.4, 0.4]
    episodes = {}
    for health_only in (False, True):
        monitor = edgeood.Monitor(detector, health_only=health_only)
        for frames in (passing, sheet(camera(10, 2))):
            episodes.setdefault(health_only, []).extend(each.cause for each in monitor.update(detector(frames)))
            monitor.finish()
    assert episodes == {False: ["unfamiliar", "covered"], True: ["covered"]}


def test_a_night_that_an_update_adds_has_causes_of_its_own(fixed, tmp_path):
    def night(count, seed):
        return pixels(camera(count, seed) * [0.3, 0.3, 0.4])

    edgeood.update(fixed, tmp_path, data=view(night(30, 3)), runtime="cpu")
    detector = edgeood.load(tmp_path, "cpu")
    assert detector(night(10, 4)[:, 20 : 20 + SIDE, 13 : 13 + SIDE]).cause == ["moved"] * 10
    assert detector(view(night(10, 4))).cause.count(None) >= 8


def test_a_bundle_of_an_earlier_release_has_no_cause_and_no_health_only():
    detector = edgeood.load(RELEASED / "v2/composite", "cpu")
    result = detector(np.zeros((32, 32, 3), np.uint8))
    assert (result.is_ood, result.cause) == (True, None)
    with pytest.raises(edgeood.EdgeoodError, match="gives none"):
        edgeood.Monitor(detector, health_only=True)
