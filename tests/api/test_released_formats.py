"""Files that earlier releases wrote, with the scores that they gave. The scripts in released/ made them."""

import classless
import numpy as np
import pytest
from networks import outliers, pictures
from places import RELEASED
from released.make_v2 import dim, mirrored

import edgeood

V1 = RELEASED / "v1"
EXPECTED = np.load(V1 / "scores.npz")
ARTIFACTS = sorted(V1.glob("*+*.npz"))


def assert_as_released(bundle, case):
    found = edgeood.load(bundle, "cpu")(EXPECTED["frames"])
    scores, verdicts, p_values = EXPECTED[case]
    # Reduced precision rounds a value the other way now and then, from one CPU or runtime release to the next.
    tolerance = 0.02 if case.startswith(("fp16", "int8")) else 1e-3
    np.testing.assert_allclose(found.ood_score, scores, rtol=tolerance, atol=tolerance)
    np.testing.assert_array_equal(found.is_ood, verdicts)
    np.testing.assert_allclose(found.p_value, p_values, atol=0.05)


def test_a_released_bundle_gives_its_scores():
    assert_as_released(V1 / "bundle", "blend")
    assert edgeood.inspect(V1 / "bundle")["images"] == 40


@pytest.mark.sweep
@pytest.mark.parametrize("artifact", ARTIFACTS, ids=lambda path: path.stem)
def test_a_released_artifact_gives_its_scores_and_so_does_its_new_copy(export, artifact):
    network, case = artifact.stem.split("+")
    first = export(V1 / f"{network}.onnx", calibration=artifact, outputs=["p_value"])
    assert_as_released(first, case)
    assert_as_released(export(V1 / f"{network}.onnx", calibration=first / "calibration.npz", outputs=["p_value"]), case)


def test_no_released_case_is_missing():
    assert len(ARTIFACTS) == len(EXPECTED.files) - 1 == 28


V2 = V1.with_name("v2")
EXPECTED_OF_V2 = np.load(V2 / "scores.npz")
CASES_OF_V2 = {"composite": "cnn", "blend": "cnn", "projection": "cnn", "vit": "vit", "classless": None}


def frames_for(case):
    return EXPECTED_OF_V2["views" if case == "classless" else "frames"]


def assert_as_in_version_2(bundle, case):
    found, (scores, verdicts, reasons) = edgeood.load(bundle, "cpu")(frames_for(case)), EXPECTED_OF_V2[case]
    np.testing.assert_allclose(found.ood_score, scores, rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(found.is_ood, verdicts)
    assert found.reason == [edgeood.names.REASONS[int(each)] for each in reasons]


@pytest.mark.parametrize("case", CASES_OF_V2)
def test_a_bundle_of_version_2_predicts_as_it_did_in_every_command(case, tmp_path):
    assert_as_in_version_2(V2 / case, case)
    flags = EXPECTED_OF_V2[case][1]
    assert edgeood.explain(V2 / case, frames_for(case), tmp_path / "why.html").flagged == flags.sum()
    assert (
        edgeood.evaluate(V2 / case, frames_for(case), report=tmp_path / "a.html").inside.false_alarm_rate
        == flags.mean()
    )
    assert len(edgeood.inspect(V2 / case).further_sites) == (case not in ("projection", "vit"))


def test_a_method_that_gives_its_own_score_keeps_it(export, tmp_path, caplog):
    assert_as_in_version_2(export(V1 / "cnn.onnx", calibration=V2 / "projection/calibration.npz"), "projection")
    edgeood.update(V2 / "projection", tmp_path, outputs=["p_value"])
    assert_as_in_version_2(tmp_path, "projection")
    assert "moves to the current score" not in caplog.text
    edgeood.update(tmp_path, data=dim(pictures(40, seed=1)[0]))
    assert edgeood.load(tmp_path)(dim(pictures(200, seed=2)[0])).is_ood.mean() < 0.15


@pytest.mark.sweep
@pytest.mark.parametrize("case", ["composite", "blend"])
def test_sites_and_examples_move_to_the_new_score(export, case, tmp_path, caplog):
    result = edgeood.update(V2 / case, tmp_path, outputs=["p_value"])
    assert (len(result.conditions), result.rejected_examples, result.false_alarm_rate) == (2, 20, 0.05)
    exported = export(V1 / "cnn.onnx", calibration=V2 / case / "calibration.npz")
    assert caplog.text.count("moves to the current score") == 2
    fresh = pictures(500, seed=5)[0]
    for out in (tmp_path, exported):
        detector = edgeood.load(out, "cpu")
        assert max(detector(each).is_ood.mean() for each in (fresh, dim(fresh))) < 0.12
        assert all(detector(each).is_ood.all() for each in (mirrored(20, 1), fresh[:20] // 20, outliers(20)))
    edgeood.update(tmp_path, data=pictures(30, seed=6), reject=outliers(5))
    assert caplog.text.count("moves to the current score") == 2


def test_a_moved_calibration_still_takes_a_rate_that_it_could_before(tmp_path):
    assert edgeood.update(V2 / "composite", tmp_path, false_alarm_rate=0.0015).false_alarm_rate == 0.0015
    assert edgeood.load(tmp_path)(pictures(2000, seed=5)[0]).is_ood.mean() < 0.01


def test_a_given_threshold_moves_as_its_rate(tmp_path):
    result = edgeood.update(V2 / "vit", tmp_path, outputs=["p_value"])
    assert (result.threshold_is_fixed, result.false_alarm_rate) == (False, result.before.expected_false_alarm_rate)


def test_a_fixed_camera_keeps_both_its_views(tmp_path):
    edgeood.update(V2 / "classless", tmp_path, false_alarm_rate=0.05)
    flagged = [edgeood.load(tmp_path)(classless.frames(100, seed=3, shift=each)).is_ood.mean() for each in (0, 16, 6)]
    assert (max(flagged[:2]) < 0.15, flagged[2]) == (True, 1)


def test_a_bundle_of_version_1_starts_afresh(tmp_path):
    assert edgeood.update(V1 / "bundle", tmp_path, data=pictures(50), replace=True).self_test["covered"] == 1
