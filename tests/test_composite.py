"""The default method, its guards and the export's self-test."""

import json

import networks
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from networks import HALF, inputs, normalised, pictures
from onnx import numpy_helper
from scipy.spatial.distance import cdist
from scipy.special import softmax

import edgeood
from edgeood.bundle.bundle import Bundle
from edgeood.calibration.alterations import CHANGES
from edgeood.calibration.extraction import tapped
from edgeood.calibration.layout import pixel_layout
from edgeood.calibration.store import Store
from edgeood.data.preprocessing import InputSpec, Preprocessing
from edgeood.graph.builder import Builder
from edgeood.scores.features import ScoreBuilder, picture_statistics
from edgeood.scores.gross_faults import fit_limits


def gross_faults(frames):
    noise = np.random.default_rng(0).normal(0, 1.5, frames.shape)
    faults = {"covered": np.add([40, 15, 10], noise), "dark": 0.08 * frames + noise, "fogged": 0.12 * frames + 180}
    return {name: each.clip(0, 255).astype(np.uint8) for name, each in faults.items()}


def reference_statistics(frames):
    """Over 4 x 4 patches at a stride of 2."""
    patches = np.lib.stride_tricks.sliding_window_view(frames / 255, (4, 4), (1, 2))[:, ::2, ::2]
    colours, grey = np.moveaxis(patches.mean(axis=(4, 5)), 3, 0), patches.mean(axis=3)
    edges = [each[..., :2].mean(axis=(3, 4)) - each[..., 2:].mean(axis=(3, 4)) for each in (grey, grey.swapaxes(3, 4))]
    edges += [each[..., 1, :3] @ [0.5, -1, 0.5] for each in (grey, grey.swapaxes(3, 4))]
    varying = np.stack([colours.mean(axis=0), colours[0] - colours[1], colours[2] - colours[1], *edges], axis=1)
    deviations = np.abs(varying - varying.mean(axis=(2, 3), keepdims=True)).mean(axis=(2, 3))
    return np.log(np.hstack([colours.mean(axis=(2, 3)).T, deviations]) + np.repeat([0.002, 0.008, 0.002], [4, 2, 4]))


@pytest.mark.parametrize("channels_last", [False, True])
def test_the_pictures_statistics_do_not_depend_on_its_normalisation(channels_last):
    steps = Preprocessing((16, 16), (16, 16), False, (0.4, 0.5, 0.6), (0.2, 0.5, 0.9), channels_last=channels_last)
    spec, frames = InputSpec(steps.shape, "float32", steps), pictures(4)[0]
    op = Builder.empty()
    op.input("image", spec.shape)
    op.output("statistics", pixel_layout(spec, None).statistics(op), 10)
    found = networks.run(ir.to_proto(op.model), spec.from_frames(frames))["statistics"]
    np.testing.assert_allclose(found, reference_statistics(frames), atol=1e-4)


def test_a_uint8_bundles_bare_network_gives_the_same_statistics(export, cnn, photos):
    bundle, frames = Bundle.open(export(cnn, photos, input="uint8", **HALF)), pictures(4)[0]
    feature = picture_statistics(bundle.score(bundle.calibration).anatomy.pixels)
    (found,) = networks.run(ir.to_proto(tapped(bundle.network(), [feature])), frames).values()
    np.testing.assert_allclose(found, reference_statistics(frames), atol=1e-4)


def test_margin_and_texture_follow_their_definitions(export, cnn, monkeypatch):
    monkeypatch.setattr("edgeood.calibration.alterations.CHANGES", CHANGES | {"retaken": lambda pixels, _: pixels})
    bundle, fresh = Bundle.open(export(cnn, inputs(200), keep_strangers=True, **HALF)), inputs(9, seed=1)
    score, statistics = bundle.score(bundle.calibration), bundle.calibration.statistics
    op = ScoreBuilder(bundle.network())
    op.output("measures", score.emit(op, statistics), 13)
    found = networks.run(ir.to_proto(op.model), fresh)["measures"]

    logits = networks.run(cnn, fresh)["scores"]
    np.testing.assert_allclose(found[:, 2], logits.mean(axis=1) - logits.max(axis=1), atol=1e-4)
    np.testing.assert_allclose(found[:, 8:], softmax(logits, axis=1), atol=1e-5)
    known, means = (
        [each.mean(axis=(2, 3)) for each in networks.tensors(cnn, x, ["stage1", "stage2"])]
        for x in (inputs(200), fresh)
    )
    spread = np.hstack([each.std(axis=0) + 0.1 * each.std(axis=0).mean() for each in known])
    known, means = np.hstack(known) / spread, np.hstack(means) / spread
    covariance = np.cov(known, rowvar=False, bias=True)
    covariance = 0.7 * covariance + 0.3 * np.trace(covariance) / 24 * np.eye(24)
    distance = cdist(means, known.mean(axis=0)[None], "mahalanobis", VI=np.linalg.inv(covariance))[:, 0]
    np.testing.assert_allclose(found[:, 4], np.log(distance / np.sqrt(24)), atol=1e-3)


def test_a_steady_camera_is_not_flagged_for_a_little_more_light(export, cnn, monkeypatch):
    def frames(seed, gain):
        scene = np.random.default_rng(seed).normal(gain * pictures(1)[0], 1, (200, 16, 16, 3))
        return normalised(scene.clip(0, 255).round().astype(np.uint8))

    def texture_rise():
        bundle = Bundle.open(export(cnn, frames(0, 1), cache=False, **HALF))
        op = ScoreBuilder(bundle.network())
        op.output("measures", bundle.score(bundle.calibration).emit(op, bundle.calibration.statistics), 13)
        usual, lit = (networks.run(ir.to_proto(op.model), frames(1, gain))["measures"][:, 4] for gain in (1, 1.04))
        return np.median(lit) - np.median(usual)

    with_retakes = texture_rise()
    monkeypatch.setattr("edgeood.calibration.alterations.CHANGES", CHANGES | {"retaken": lambda pixels, _: pixels})
    assert with_retakes < 0.25 * texture_rise()


@pytest.fixture(scope="module")
def saturated(cnn, save):
    """As sure of itself as a fine-tuned network."""
    model = onnx.load(cnn)
    for each in model.graph.initializer:
        if each.name in model.graph.node[-1].input:
            each.CopyFrom(numpy_helper.from_array(8 * numpy_helper.to_array(each), each.name))
    return save(model)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("folder", ["30 images", "1%", "faulty strangers"])
def test_gross_faults_are_caught_from_a_poor_folder(detector, saturated, folder, seed):
    frames = pictures(30 if folder == "30 images" else 200, seed=seed)[0]
    frames[0] = frames[0] // 2 + frames[1] // 2  # the network is unsure of this one
    if folder == "faulty strangers":
        frames = np.concatenate([frames, *(each[:4] for each in gross_faults(frames).values())])
    found = detector(saturated, frames, false_alarm_rate=0.01 if folder == "1%" else 0.05, **HALF)
    fresh = pictures(100, seed=9)[0]
    assert found(fresh).is_ood.mean() < 0.15
    assert all(found(each).is_ood.mean() >= 0.95 for each in gross_faults(fresh).values())


@pytest.mark.parametrize("classes", [99, 100])
def test_with_many_classes_the_picture_counts_for_quality_alone(export, save, classes):
    g = networks.Graph(["N", 3, 16, 16])
    g.Gemm(g.Flatten(g.GlobalAveragePool(networks.cnn_body(g, g.input))), g.normal(24, classes, fan_in=24), name="out")
    out = export(save(g.model(out=["N", classes])), pictures(200)[0], **HALF)
    _, in_content, in_quality = Bundle.open(out).calibration.statistics["mixing"][5, :3]
    assert (in_content > 0, in_quality > 0) == (classes < 100, True)
    assert all(edgeood.load(out)(each).is_ood.all() for each in gross_faults(pictures(20, seed=9)[0]).values())


def test_no_class_bears_most_of_the_false_alarms(detector, cnn, monkeypatch):
    def varied(seed):
        frames, labels = pictures(3000, seed=seed)
        grain = np.random.default_rng(seed).normal(0, 7, frames.shape) * (labels == 0).reshape(-1, 1, 1, 1)
        return (frames + grain).clip(0, 255).astype(np.uint8), labels  # one class is rougher than the rest

    def worst_rate():
        frames, labels = varied(1)
        return (np.bincount(labels, detector(cnn, varied(0), unseen=True, **HALF)(frames).is_ood) / 600).max()

    evened = worst_rate()
    monkeypatch.setattr("edgeood.scores.composite.FEWEST_TO_EVEN_OUT", 10**9)
    assert evened < 0.8 * worst_rate()


def test_the_self_test_is_printed_saved_and_follows_the_rate(cnn, photos, tmp_path, command):
    words = ["export", cnn, "-o", tmp_path]
    assert "100% covered, 100% blank" in command(*words, "--data", photos, "--mean", 0.5, "--std", 0.5).stdout
    assert list(edgeood.inspect(tmp_path).self_test) == ["blurred", "dark", "overexposed", "noisy", "covered", "blank"]

    command(*words, "--data", photos, "--mean", 0.5, "--std", 0.5, "--method", "max-logit")
    saved = ["--calibration", tmp_path / "calibration.npz", "--json", "--false-alarm-rate"]
    lax, strict = (json.loads(command(*words, *saved, rate).stdout)["self_test"] for rate in (0.01, 0.5))
    assert lax["noisy"] < strict["noisy"]


def test_a_default_detector_that_accepts_a_covered_lens_is_not_written(cnn, tmp_path, caplog):
    frames = pictures(200)[0]
    random = np.random.default_rng(0)
    frames[::2] = random.normal(random.uniform(2, 21, (100, 1, 1, 1)), 1.3, frames[::2].shape).clip(0, 255).round()
    with pytest.raises(edgeood.EdgeoodError, match=r"would accept .* of covered"):
        edgeood.export(cnn, frames, tmp_path / "out", **HALF)
    assert not (tmp_path / "out").exists()
    assert edgeood.export(cnn, frames, tmp_path / "out", method="knn", **HALF).self_test["covered"] < 0.5
    assert "knn accepts" in caplog.text


def test_a_loader_is_tested_too_and_further_passes_are_bounded(cnn, tmp_path, monkeypatch):
    runs, write = [], Store.write
    monkeypatch.setattr(Store, "write", lambda self, rows, *rest: (runs.append(len(rows)), write(self, rows, *rest)))
    batches = (normalised(pictures(500, seed=seed)[0]) for seed in range(6))
    assert edgeood.export(cnn, batches, tmp_path, **HALF).self_test["covered"] == 1
    assert sum(runs) == 3000 + 512 + 64 + 6 * 32


def test_the_dimmest_of_a_few_images_does_not_pass_the_guard_against_darkness():
    levels = np.append(np.linspace(-1, -0.5, 24), -4)
    darkness, *_ = fit_limits(np.column_stack([levels, levels - 1]))
    assert darkness == 4
