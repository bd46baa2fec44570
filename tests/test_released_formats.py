"""Files that the first release wrote, with the scores that it gave. released/make_v1.py says how they were made."""

from pathlib import Path

import numpy as np
import pytest

import edgeood

V1 = Path(__file__).with_name("released") / "v1"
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


@pytest.mark.parametrize("artifact", ARTIFACTS, ids=lambda path: path.stem)
def test_a_released_artifact_gives_its_scores_and_so_does_its_new_copy(export, artifact):
    network, case = artifact.stem.split("+")
    first = export(V1 / f"{network}.onnx", calibration=artifact, outputs=["p_value"])
    assert_as_released(first, case)
    assert_as_released(export(V1 / f"{network}.onnx", calibration=first / "calibration.npz", outputs=["p_value"]), case)


def test_no_released_case_is_missing():
    assert len(ARTIFACTS) == len(EXPECTED.files) - 1 == 28
