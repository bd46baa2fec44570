"""The built wheel on aarch64 wheels under qemu, against this machine. `make test-arm` sets that up and runs these."""

import json
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgeood
from edgeood.demo.images import PREPROCESSING, digits, unfamiliar
from edgeood.demo.run import MODEL

pytestmark = pytest.mark.skipif("EDGEOOD_TEST_ARM" not in os.environ, reason="`make test-arm` runs these")
ARM = Path(__file__).parents[2] / ".arm"
EDGEOOD = Path(__file__).with_name("edgeood")


def board(name):
    return ARM / "boards" / name


def on_arm(*words, cores="all-cores", prefix=()):
    environment = os.environ | {"ARM_BOARD": str(board(cores))}
    return subprocess.run([*prefix, EDGEOOD, *words], env=environment, capture_output=True, text=True)


def predicted_on_arm(bundle, images, **options):
    done = on_arm("predict", bundle, images, "--json", **options)
    assert done.returncode == 0, done.stderr
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    return {name: np.array([row[name] for row in rows]) for name in ("class_index", "ood_score", "is_ood")}


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    path = tmp_path_factory.mktemp("arm") / "calibration.npy"
    np.save(path, digits()["calibration"][0][:60])  # an emulated image takes about 0.1 s
    return path


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Familiar digits, unknown digits and noise, so that both verdicts occur."""
    parts, path = digits(), tmp_path_factory.mktemp("arm") / "images.npy"
    np.save(path, np.concatenate([parts["test"][0][:30], parts["unknown"][0][:20], unfamiliar(parts)["noise"][:10]]))
    return path


@pytest.fixture(scope="module", params=["fp32", "int8"])
def precision(request):
    return request.param


@pytest.fixture(scope="module")
def made_here(export, calibration, precision):
    return export(MODEL, calibration, precision=precision, **PREPROCESSING)


def assert_agrees(found, bundle, images, precision):
    detector = edgeood.load(bundle, "cpu")
    expected = detector(images)
    # In INT8, a range that differs in its last digit moves some roundings by a whole step.
    tolerance = {"fp32": 1e-3, "int8": 0.05}[precision] * expected.ood_score.std()
    np.testing.assert_allclose(found["ood_score"], expected.ood_score, rtol=0, atol=tolerance)
    np.testing.assert_array_equal(found["class_index"], expected.class_index)
    is_clear = np.abs(expected.ood_score - detector.description.threshold) > tolerance
    assert set(expected.is_ood[is_clear]) == {True, False}
    np.testing.assert_array_equal(found["is_ood"][is_clear], expected.is_ood[is_clear])


def test_a_bundle_made_here_gives_the_same_answers_on_arm(made_here, images, precision):
    assert_agrees(predicted_on_arm(made_here, images), made_here, images, precision)


def test_a_bundle_made_on_arm_is_like_one_made_here(made_here, calibration, images, precision, tmp_path):
    steps = ["--mean", "0.5", "--std", "0.5", "--interpolation", "bilinear"]
    done = on_arm(
        "export", MODEL, "--data", calibration, "-o", tmp_path, "--precision", precision, "--no-cache", *steps
    )
    assert done.returncode == 0, done.stderr
    assert_agrees(predicted_on_arm(tmp_path, images), made_here, images, precision)


def test_offline_cores_abort_onnxruntime_itself(tmp_path):
    python = ARM / "bin/python"
    environment = os.environ | {"ARM_BOARD": str(board("eight-cores"))}
    done = subprocess.run([python, "-c", "import onnxruntime"], env=environment, cwd=tmp_path, capture_output=True)
    assert done.returncode < 0
    assert b"__n < this->size()" in done.stderr


def test_offline_cores_give_an_error_whose_cure_works(bundle, photos):
    image = next(photos.rglob("*.png"))
    refused = on_arm("predict", bundle, image, cores="eight-cores")
    assert refused.returncode == 1, refused.stderr
    assert "of cores 0-11 only 0-7 are on" in refused.stderr
    assert "cut short" not in refused.stderr

    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("this machine cannot make a mount namespace with unshare")
    advice = refused.stderr[refused.stderr.index("unshare") : refused.stderr.index("edgeood ...")]
    prefix = [word.replace("/sys/", f"{board('eight-cores')}/sys/") for word in shlex.split(advice)]
    found = predicted_on_arm(bundle, image, cores="eight-cores", prefix=prefix)
    assert found["ood_score"] == pytest.approx(edgeood.load(bundle, "cpu")([image]).ood_score, abs=1e-3)
