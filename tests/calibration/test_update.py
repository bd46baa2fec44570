"""`update`: a new rate, a further site and examples to reject, from the bundle alone."""

import json
import shutil
import subprocess
import sys

import networks
import numpy as np
import onnx
import pytest
from networks import HALF, normalised, pictures
from places import RELEASED

import edgeood
from edgeood.calibration.artifact.loading import load_calibration
from edgeood.runtime.tensorrt import cuda
from edgeood.scores import METHODS

V1 = RELEASED / "v1"
FRESH = pictures(1000, seed=50)[0]


def at_site(frames, tint=(0.5, 0.6, 0.85)):
    return (frames * tint).round().astype(np.uint8)


def covered(count):
    return np.random.default_rng(0).normal([30, 12, 10], 1.5, (count, 16, 16, 3)).clip(0, 255).astype(np.uint8)


def lookalikes(count, seed):
    """Mirror images of one class: the same colours and grain, which the detector mostly accepts."""
    frames, labels = pictures(5 * count, seed=seed)
    return frames[labels == 2][:, :, ::-1]


def share_flagged(bundle, frames):
    return edgeood.load(bundle, "cpu")(frames).is_ood.mean()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture(scope="module")
def first(export, cnn):
    return export(cnn, pictures(1000), unseen=True, outputs=["p_value"], **HALF)


@pytest.fixture
def own(first, tmp_path):
    return shutil.copytree(first, tmp_path / "own")


def test_a_new_rate_is_what_an_export_at_that_rate_gives(first, export, cnn, tmp_path):
    before = contents(first)
    result = edgeood.update(first, tmp_path, false_alarm_rate=0.2)
    expected = edgeood.load(export(cnn, pictures(1000), unseen=True, false_alarm_rate=0.2, **HALF))(FRESH)
    found = edgeood.load(tmp_path)(FRESH)
    np.testing.assert_array_equal(found.is_ood, expected.is_ood)
    np.testing.assert_array_equal(found.is_ood, found.p_value <= 0.2)
    assert (result.before.false_alarm_rate, result.false_alarm_rate) == (0.05, 0.2)
    assert contents(first) == before


def test_a_given_threshold_stays_until_a_rate_is_given(own):
    result = edgeood.update(own, threshold=0.7)
    found = networks.run(own / "model.onnx", normalised(FRESH))
    np.testing.assert_array_equal(found["is_ood"], found["ood_score"] > np.float32(0.7))
    assert result.expected_false_alarm_rate == pytest.approx(found["is_ood"].mean(), abs=0.05)
    assert edgeood.update(own, data=at_site(pictures(30, seed=1)[0])).threshold == pytest.approx(0.7)
    assert edgeood.update(own, false_alarm_rate=0.05).threshold == pytest.approx(result.before.threshold, abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_thirty_images_make_a_dimmer_site_normal(first, tmp_path, seed):
    result = edgeood.update(first, tmp_path, data=at_site(pictures(30, seed=seed + 1)[0]))
    assert share_flagged(first, at_site(FRESH)) > 0.9
    assert share_flagged(tmp_path, at_site(FRESH)) <= 0.1
    assert share_flagged(tmp_path, FRESH) == pytest.approx(share_flagged(first, FRESH), abs=0.01)
    assert share_flagged(tmp_path, np.concatenate([covered(20), networks.outliers(20)])) == 1
    assert (result.normal.images, result.normal.flagged_before > 0.9, result.self_test["covered"]) == (30, True, 1)


@pytest.mark.sweep
@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_a_site_and_examples(export, cnn, method):
    out, examples = export(cnn, pictures(300), method=method, unseen=True, **HALF), lookalikes(20, 1)
    edgeood.update(out, data=at_site(pictures(60, seed=1)[0]))
    assert share_flagged(out, FRESH) < 0.09
    assert share_flagged(out, at_site(FRESH)) < 0.15
    edgeood.update(out, reject=examples)
    assert share_flagged(out, examples) == 1
    assert max(share_flagged(out, FRESH), share_flagged(out, at_site(FRESH))) < 0.15


def test_twenty_examples_halve_the_misses_of_their_kind(first, tmp_path):
    result = edgeood.update(first, tmp_path, reject=lookalikes(20, 1))
    others, detector = lookalikes(300, 2), edgeood.load(tmp_path)
    missed_before, missed = (1 - share_flagged(each, others) for each in (first, tmp_path))
    assert missed_before > 0.3
    assert missed < missed_before / 2
    assert result.rejects_caught == pytest.approx(1 - missed, abs=0.2)
    assert share_flagged(tmp_path, FRESH) == pytest.approx(0.05, abs=0.025)
    assert detector(np.concatenate([covered(20), networks.outliers(20)])).is_ood.all()
    assert np.mean([each == "like a rejected example" for each in detector(others).reason]) > 0.5


def test_an_example_is_flagged_even_if_nothing_sets_its_kind_apart(first, tmp_path):
    examples = pictures(40, seed=3)[0]
    edgeood.update(first, tmp_path, reject=examples)
    assert share_flagged(tmp_path, examples) == 1
    assert share_flagged(tmp_path, FRESH) < 0.08


@pytest.mark.sweep
def test_export_calibrate_and_update_reject_alike(first, export, cnn, tmp_path):
    options = {"unseen": True, "reject": lookalikes(20, 1), **HALF}
    edgeood.update(first, tmp_path / "updated", reject=options["reject"])
    edgeood.calibrate(cnn, pictures(1000), tmp_path / "saved.npz", **options)
    expected = edgeood.load(tmp_path / "updated")(FRESH).ood_score
    for out in (
        export(cnn, pictures(1000), **options),
        export(cnn, calibration=tmp_path / "saved.npz"),
        export(cnn, calibration=first / "calibration.npz", reject=options["reject"]),
        export(cnn, calibration=tmp_path / "updated" / "calibration.npz"),
    ):
        np.testing.assert_allclose(edgeood.load(out)(FRESH).ood_score, expected, atol=1e-3)


def test_updates_follow_one_another_and_inspect_lists_them(own, command, write_folder):
    warm = (1.0, 0.7, 0.5)
    command("update", own, "--reject", write_folder(lookalikes(20, 1)))
    text = command("update", own, "--data", write_folder(at_site(pictures(30, seed=1)[0]))).stdout
    assert "Before" in text
    assert "Flagged of these 30 normal images" in text
    command("update", own, "--data", write_folder(at_site(pictures(30, seed=2)[0], warm)), "--false-alarm-rate", 0.04)
    assert all(share_flagged(own, each) <= 0.1 for each in (FRESH, at_site(FRESH), at_site(FRESH, warm)))
    assert share_flagged(own, lookalikes(20, 1)) == 1

    found = json.loads(command("inspect", own, "--json").stdout)
    given = [(each["normal_images"], each["rejected_examples"], each["false_alarm_rate"]) for each in found["updates"]]
    assert given == [(0, 20, 0.05), (30, 0, 0.05), (30, 0, 0.04)]
    assert len(found["further_sites"]) == 2
    assert "20 rejected examples" in command("inspect", own).stdout


def test_what_is_kept_is_bounded_and_no_image(own, monkeypatch):
    monkeypatch.setattr("edgeood.calibration.update.additions.MOST_CONDITIONS", 3)
    tints = [(1.0, 0.7, 0.5), (0.5, 0.6, 0.85)]
    for seed, tint in enumerate(2 * tints):
        frames, labels = pictures(140, seed=seed + 1)
        edgeood.update(own, data=(at_site(frames, tint), labels))
    kept = [each.sample for each in load_calibration(own / "calibration.npz").samples.conditions]
    assert list(map(len, kept)) == [512, 128, 128]
    assert sum(each.shape[1] for each in kept[0].features.values()) < FRESH[0].size / 4
    with pytest.raises(edgeood.EdgeoodError, match="3 conditions already"):
        edgeood.update(own, data=at_site(pictures(30, seed=9)[0], (0.6, 0.9, 0.6)))


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{"input": "uint8"}, {"precision": "fp16"}, {"precision": "int8"}], ids=str)
def test_precision_input_and_outputs_are_kept(export, vit, options):
    outputs = ["p_value", "trajectory", "reason", "heatmap"]
    out = export(vit, pictures(200)[0], outputs=outputs, **options, **HALF)
    before, graph = edgeood.load(out)(FRESH[:50]), onnx.load(out / "model.onnx").graph
    edgeood.update(out, data=at_site(pictures(30, seed=1)[0]), reject=lookalikes(10, 1))
    updated = onnx.load(out / "model.onnx").graph
    assert (updated.input, updated.output) == (graph.input, graph.output)
    np.testing.assert_allclose(edgeood.load(out)(FRESH[:50]).logits, before.logits, atol=1e-5)
    assert share_flagged(out, at_site(FRESH)) < 0.15


def test_an_updated_graph_still_flags_what_is_not_finite_and_that_row_alone(first, tmp_path):
    edgeood.update(first, tmp_path, data=at_site(pictures(30, seed=1)[0]), reject=lookalikes(20, 1))
    batch = normalised(FRESH[:4])
    expected = networks.run(tmp_path / "model.onnx", batch)["ood_score"]
    batch[1, 0, 0, 0], expected[1] = np.nan, 1e38
    np.testing.assert_allclose(networks.run(tmp_path / "model.onnx", batch)["ood_score"], expected, rtol=1e-5)


def test_a_covered_frame_among_a_sites_images_is_set_aside(own):
    result = edgeood.update(own, data=np.concatenate([covered(1), at_site(pictures(30, seed=1)[0])]))
    assert result.set_aside == ["row 0"]
    assert share_flagged(own, covered(20)) == 1


def test_images_that_were_given_before_change_nothing(own, caplog):
    site = at_site(pictures(30, seed=1)[0])
    edgeood.update(own, data=site)
    assert len(edgeood.update(own, data=site).further_sites) == 1
    assert "Passing over 30 images" in caplog.text


def dark_frames():
    random = np.random.default_rng(0)
    return random.normal(random.uniform(2, 21, (60, 1, 1, 1)), 1.3, (60, 16, 16, 3)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Nothing to update"),
        ({"threshold": 1, "false_alarm_rate": 0.1}, "either"),
        ({"threshold": float("nan")}, "finite"),
        ({"threshold": -50}, "would flag every normal image"),
        ({"threshold": 500}, "would accept 100% of covered"),
        ({"false_alarm_rate": 5}, "between 0 and 1"),
        ({"false_alarm_rate": 1e-4}, "takes at least 9999"),
        ({"outputs": ["score"]}, "cannot be 'score'"),
        ({"data": FRESH[:3]}, "only 3 new"),
        ({"data": dark_frames()}, "covered or fogged lens.*row 0"),
        ({"false_alarm_rate": 0.1, "replace": True}, "how to take --data"),
        ({"data": "no-such-folder"}, "does not exist"),
        ({"reject": pictures(1000)[0][:2]}, "both as normal and to reject: row 0, row 1"),
        ({"data": FRESH[:30], "reject": FRESH[:1]}, "both as normal and to reject"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refused_update_leaves_the_bundle_as_it_was(own, options, message):
    before = contents(own)
    with pytest.raises(edgeood.EdgeoodError, match=message):
        edgeood.update(own, **options)
    assert contents(own) == before


def test_the_calibration_of_another_update_is_refused(first, own):
    edgeood.update(own, data=at_site(pictures(30, seed=1)[0]))
    shutil.copy(first / "calibration.npz", own)
    with pytest.raises(edgeood.EdgeoodError, match="belongs to another graph"):
        edgeood.update(own, false_alarm_rate=0.1)


def test_of_two_updates_at_once_neither_is_lost_in_silence(own, monkeypatch):
    def meanwhile(*_):
        monkeypatch.undo()
        edgeood.update(own, false_alarm_rate=0.3)

    monkeypatch.setattr("edgeood.pipelines.update.check_graph", meanwhile)
    with pytest.raises(edgeood.EdgeoodError, match="Another command changed"):
        edgeood.update(own, false_alarm_rate=0.1)
    assert edgeood.inspect(own).false_alarm_rate == 0.3


def test_a_released_bundle_changes_its_rate_and_says_what_else_it_needs(tmp_path):
    frames = np.load(V1 / "scores.npz")["frames"]
    edgeood.update(V1 / "bundle", tmp_path, false_alarm_rate=0.5)
    before, after = (edgeood.load(each, "cpu")(frames) for each in (V1 / "bundle", tmp_path))
    np.testing.assert_allclose(after.ood_score, before.ood_score, atol=1e-4)
    np.testing.assert_array_equal(after.is_ood, before.p_value <= 0.5)
    with pytest.raises(edgeood.EdgeoodError, match=r"(?s)version 1.*export the model again"):
        edgeood.update(tmp_path, data=frames)


def test_an_engine_is_rebuilt_as_it_was(own):
    edgeood.build(own, opt_batch=2, max_batch=3)
    site, examples = at_site(pictures(30, seed=1)[0]), pictures(40, seed=3)[0]
    edgeood.update(own, data=site, reject=examples, outputs=["reason", "heatmap"])
    engine = edgeood.inspect(own).engine
    assert (engine["opt_batch"], engine["max_batch"]) == (2, 3)


@pytest.mark.skipif(cuda.has_driver(), reason="this machine has a GPU")
def test_another_machines_engine_gets_the_command_that_rebuilds_it(own):
    edgeood.build(own, max_batch=3)
    record = own / "model.engine.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"gpu": "Orin"}))
    assert f"edgeood build {own} --opt-batch 1 --max-batch 3" in edgeood.update(own, threshold=1.2).engine.problem
    assert "stale" in edgeood.inspect(own).engine.problem


@pytest.mark.sweep
def test_it_needs_no_torch(own, write_folder):
    program = "import sys, edgeood; edgeood.update(sys.argv[1], data=sys.argv[2]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, own, write_folder(at_site(pictures(30, seed=1)[0]))], check=True)
    assert len(edgeood.inspect(own).further_sites) == 1
