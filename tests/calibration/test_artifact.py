import json

import networks
import numpy as np
import onnx
import pytest
from networks import HALF, inputs, pictures
from places import ROOT

import edgeood
from edgeood.demo import images as demo_images
from edgeood.demo.run import MODEL
from edgeood.scores import METHODS

FIXTURE = ROOT / "calibration_artifacts" / "digits-v1.npz"


@pytest.fixture
def artifact(cnn, photos, tmp_path):
    edgeood.calibrate(cnn, photos, tmp_path / "saved", **HALF)
    return tmp_path / "saved"


CASES = [{"method": method} for method in METHODS]
CASES += [{"precision": "int8"}, {"precision": "int8", "target": "tensorrt"}, {"precision": "fp16"}]
CASES += [{"taps": ["stage1"]}, {"method": "gram", "gram_reduce": "sum", "act_norm": np.inf}]


@pytest.mark.sweep
@pytest.mark.parametrize("options", CASES, ids=str)
def test_a_saved_calibration_gives_the_same_detector_without_the_images(detector, cnn, photos, tmp_path, options):
    edgeood.calibrate(cnn, photos, tmp_path / "saved.npz", runtime="cpu", **HALF, **options)
    direct, restored = detector(cnn, photos, **HALF, **options), detector(cnn, calibration=tmp_path / "saved.npz")
    frames = pictures(20, seed=1)[0]
    assert restored.description == direct.description
    np.testing.assert_array_equal(restored(frames).ood_score, direct(frames).ood_score)


def test_the_rate_can_change_afterwards(detector, cnn, photos, artifact):
    expected = detector(cnn, photos, false_alarm_rate=0.2, **HALF).description.threshold
    assert detector(cnn, calibration=artifact, false_alarm_rate=0.2).description.threshold == expected


def test_it_is_refused_on_other_weights_and_on_other_layers(export, save, cnn, artifact):
    rewired = onnx.load(cnn)
    next(node for node in rewired.graph.node if node.op_type == "Relu").op_type = "Tanh"
    for other in (networks.classifier(seed=1), rewired):
        with pytest.raises(edgeood.EdgeoodError, match="another network"):
            export(save(other), calibration=artifact)


@pytest.mark.parametrize(
    "options", [{"method": "msp"}, {"precision": "int8"}, {"mean": [0.4], "std": [0.5]}, {"taps": ["stage1"]}]
)
def test_options_that_contradict_it_are_refused(export, cnn, artifact, options):
    with pytest.raises(edgeood.EdgeoodError, match="was made with"):
        export(cnn, calibration=artifact, **options)


def test_a_cut_or_damaged_file_is_named(export, cnn, artifact):
    whole = artifact.read_bytes()
    for content in (whole[: len(whole) // 2], b"", whole[:300] + b"x" * 8 + whole[308:]):
        artifact.write_bytes(content)
        with pytest.raises(edgeood.EdgeoodError, match="not a calibration"):
            export(cnn, calibration=artifact)


def test_files_of_a_newer_version_say_so(export, save, cnn, artifact, bundle):
    arrays = dict(np.load(artifact, allow_pickle=False))
    header = json.loads(arrays["header"].tobytes()) | {"version": 99}
    with artifact.open("wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    with pytest.raises(edgeood.EdgeoodError, match="newer edgeood"):
        export(cnn, calibration=artifact)

    model = onnx.load(bundle / "model.onnx")
    onnx.helper.set_model_props(model, {"edgeood": '{"version": 99}'})
    with pytest.raises(edgeood.EdgeoodError, match="newer edgeood"):
        edgeood.load(save(model))


def test_a_cut_bundle_and_a_plain_model_are_named(bundle, cnn, tmp_path):
    (tmp_path / "model.onnx").write_bytes((bundle / "model.onnx").read_bytes()[:5000])
    with pytest.raises(edgeood.EdgeoodError, match="cut short"):
        edgeood.load(tmp_path)
    with pytest.raises(edgeood.EdgeoodError, match="holds no detector"):
        edgeood.load(cnn)
    with pytest.raises(edgeood.EdgeoodError, match="already holds a detector"):
        edgeood.export(bundle / "model.onnx", inputs(20), tmp_path / "out")


def test_the_version_1_fixture_still_detects(detector):
    found, parts = detector(MODEL, calibration=FIXTURE), demo_images.digits()
    assert found(parts["test"][0]).is_ood.mean() == pytest.approx(0.05, abs=0.035)
    assert found(parts["unknown"][0]).is_ood.mean() > 0.85
