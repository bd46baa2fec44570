"""The default method, its guards and the export's self-test."""

import json

import networks
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from networks import HALF, inputs, pictures
from onnx import numpy_helper
from scipy.spatial.distance import cdist

import edgeood
from edgeood.bundle.bundle import Bundle
from edgeood.calibration.augmentation.alterations import CHANGES
from edgeood.calibration.features.extraction import tapped
from edgeood.calibration.features.store import Store
from edgeood.data.preprocessing import InputSpec, Preprocessing
from edgeood.graph.core.builder import Builder
from edgeood.graph.preprocess.layout import pixel_layout
from edgeood.scores.core.features import ScoreBuilder, picture_statistics
from edgeood.scores.verdict.combined import emit_measures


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


def measures_of(out, batch):
    bundle = Bundle.open(out)
    fitted, op = bundle.calibration.fitted, ScoreBuilder(bundle.network())
    measures = emit_measures(op, bundle.score(bundle.calibration), fitted.statistics, [fitted.conditions[0].appearance])
    op.output("measures", measures.emit(op), len(measures.readouts))
    return dict(zip(measures.readouts, networks.run(ir.to_proto(op.model), batch)["measures"].T, strict=True))


def test_margin_and_texture_follow_their_definitions(export, cnn, monkeypatch):
    monkeypatch.setattr(
        "edgeood.calibration.augmentation.alterations.CHANGES", CHANGES | {"retaken": lambda pixels, _: pixels}
    )
    fresh, labelled = inputs(9, seed=1), (inputs(200), pictures(200)[1])
    found = measures_of(export(cnn, labelled, keep_strangers=True, cache=False, **HALF), fresh)

    logits = networks.run(cnn, fresh)["scores"]
    np.testing.assert_allclose(found["margin"], logits.mean(axis=1) - logits.max(axis=1), atol=1e-4)
    known, means = (
        [each.mean(axis=(2, 3)) for each in networks.tensors(cnn, x, ["stage1", "stage2"])]
        for x in (inputs(200), fresh)
    )
    spread = np.hstack([each.std(axis=0) + 0.1 * each.std(axis=0).mean() for each in known])
    known, means = np.hstack(known) / spread, np.hstack(means) / spread
    covariance = np.cov(known, rowvar=False, bias=True)
    covariance = 0.7 * covariance + 0.3 * np.trace(covariance) / 24 * np.eye(24)
    distance = cdist(means, known.mean(axis=0)[None], "mahalanobis", VI=np.linalg.inv(covariance))[:, 0]
    np.testing.assert_allclose(found["texture"], distance / np.sqrt(24), atol=1e-3)


def test_a_steady_camera_is_not_flagged_for_a_little_more_light(detector, cnn, monkeypatch):
    def frames(seed, gain):
        scene = np.random.default_rng(seed).normal(gain * pictures(1)[0], 1, (200, 16, 16, 3))
        return scene.clip(0, 255).round().astype(np.uint8)

    def flagged():
        return detector(cnn, frames(0, 1), cache=False, **HALF)(frames(1, 1.02)).is_ood.mean()

    assert flagged() < 0.1
    monkeypatch.setattr(
        "edgeood.calibration.augmentation.alterations.CHANGES", CHANGES | {"retaken": lambda pixels, _: pixels}
    )
    assert flagged() > 0.5


@pytest.fixture(scope="module")
def saturated(cnn, save):
    """As sure of itself as a fine-tuned network."""
    model = onnx.load(cnn)
    for each in model.graph.initializer:
        if each.name in model.graph.node[-1].input:
            each.CopyFrom(numpy_helper.from_array(8 * numpy_helper.to_array(each), each.name))
    return save(model)


@pytest.mark.sweep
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


def test_the_self_test_is_printed_saved_and_follows_the_rate(cnn, photos, tmp_path, command):
    words = ["export", cnn, "-o", tmp_path]
    assert "100% covered, 100% blank" in command(*words, "--data", photos, "--mean", 0.5, "--std", 0.5).stdout
    assert list(edgeood.inspect(tmp_path).self_test) == [
        "blurred",
        "dark",
        "overexposed",
        "noisy",
        "covered",
        "blank",
        "partly covered",
        "misted",
        "unrelated",
    ]

    command(*words, "--data", photos, "--mean", 0.5, "--std", 0.5, "--method", "max-logit")
    saved = ["--calibration", tmp_path / "calibration.npz", "--json", "--false-alarm-rate"]
    lax, strict = (json.loads(command(*words, *saved, rate).stdout)["self_test"] for rate in (0.01, 0.5))
    assert lax["noisy"] < strict["noisy"]


def test_a_default_detector_that_accepts_a_covered_lens_is_not_written(cnn, tmp_path, caplog):
    frames = pictures(200)[0]
    random = np.random.default_rng(0)
    frames[::2] = random.normal(random.uniform(2, 21, (100, 1, 1, 1)), 1.3, frames[::2].shape).clip(0, 255).round()
    with pytest.raises(edgeood.EdgeoodError, match=r"would accept .* of covered"):
        edgeood.export(cnn, frames, tmp_path / "out", keep_strangers=True, **HALF)
    assert not (tmp_path / "out").exists()
    assert edgeood.export(cnn, frames, tmp_path / "out", **HALF).set_aside == [f"row {n}" for n in range(0, 200, 2)]
    assert (
        edgeood.export(cnn, frames, tmp_path / "out", method="knn", keep_strangers=True, **HALF).self_test["covered"]
        < 0.5
    )
    assert "knn accepts" in caplog.text


def test_a_loader_is_tested_too_and_further_passes_are_bounded(cnn, tmp_path, monkeypatch):
    runs, write = [], Store.write
    monkeypatch.setattr(Store, "write", lambda self, rows, *rest: (runs.append(len(rows)), write(self, rows, *rest)))
    batches = ((inputs(500, seed=seed), pictures(500)[1]) for seed in range(6))
    assert edgeood.export(cnn, batches, tmp_path, cache=False, **HALF).self_test["covered"] == 1
    assert sum(runs) == 3000 + 512 + 64 + 8 * 32 + 48


def test_a_worse_frame_scores_higher(bundle):
    frames, detector = pictures(20, seed=9)[0], edgeood.load(bundle)
    noise = np.random.default_rng(0).standard_normal(frames.shape)
    darker = [frames * each for each in (1, 0.4, 0.15, 0.07, 0.03)]
    noisier = [frames + each * noise for each in (0, 20, 40, 80)]
    for series in (darker, noisier):
        scores = [np.median(detector(each.clip(0, 255).astype(np.uint8)).ood_score) for each in series]
        assert (np.diff(scores) > 1).all()
