import errno
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import networks
import numpy as np
import onnx
import pytest
from networks import HALF, inputs, normalised, pictures
from PIL import Image

import edgeood
from edgeood.bundle.bundle import Bundle
from edgeood.calibration.artifact.format import Calibration
from edgeood.graph.core.builder import Builder
from edgeood.pipelines import export as exporting


def contents(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("batch", [1, 2, 37])
def test_onnxruntime_alone_gets_the_outputs(bundle, cnn, batch):
    found = networks.run(bundle / "model.onnx", inputs(batch, seed=1))
    assert [(name, each.shape, each.dtype) for name, each in found.items()] == [
        ("logits", (batch, 5), np.float32),
        ("ood_score", (batch, 1), np.float32),
        ("is_ood", (batch, 1), bool),
        ("reason", (batch, 1), np.int32),
        ("cause", (batch, 1), np.int32),
        ("doubt", (batch, 1), np.float32),
        ("is_accepted", (batch, 1), bool),
    ]
    np.testing.assert_allclose(found["logits"], networks.run(cnn, inputs(batch, seed=1))["scores"], atol=1e-5)


def test_the_graph_is_portable_and_describes_itself(bundle):
    model = onnx.load(bundle / "model.onnx")
    assert (model.ir_version, [(each.domain, each.version) for each in model.opset_import]) == (8, [("", 17)])
    assert model.graph.input[0].name == "image"
    metadata = json.loads({each.key: each.value for each in model.metadata_props}["edgeood"])
    assert metadata["input"]["preprocessing"]["mean"] == [0.5, 0.5, 0.5]
    assert metadata["model"] == "network.onnx"  # and not its folder


def test_the_benchmarks_baseline_has_no_taps(bundle, cnn):
    bare = Bundle.open(bundle).network()
    assert [node.op_type for node in bare.graph] == [node.op_type for node in onnx.load(cnn).graph.node]


def test_predicting_imports_no_heavy_library(bundle, photos):
    program = (
        "import sys; from edgeood.cli.main import cli; cli(['predict', *sys.argv[1:]], standalone_mode=False);"
        "sys.exit(len({'torch', 'onnx', 'onnx_ir', 'matplotlib', 'sklearn', 'scipy'} & sys.modules.keys()))"
    )
    done = subprocess.run([sys.executable, "-c", program, bundle, photos], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 1 + 100


def test_every_kind_of_input_gives_the_same_result(bundle, write_folder, tmp_path):
    frames, labels = pictures(3, seed=1)
    folder, detector = write_folder(frames), edgeood.load(bundle)
    paths = sorted(folder.iterdir())
    np.save(tmp_path / "frames.npy", frames)
    expected = networks.run(bundle / "model.onnx", normalised(frames))["ood_score"][:, 0]
    ready = normalised(frames)
    many = [folder, paths, list(map(Image.fromarray, frames)), frames, list(frames), tmp_path / "frames.npy"]
    for given in [*many, ready, list(ready), ready.astype(np.float64), frames.transpose(0, 3, 1, 2), iter([ready])]:
        result = detector(given)
        np.testing.assert_allclose(result.ood_score, expected, atol=1e-4)
        assert result.label == list(map(str, labels))
    for given in [str(paths[0]), Image.fromarray(frames[0]), frames[0], ready[0]]:
        result = detector(given)
        assert (result.label, result.class_index, result.ood_score) == ("0", 0, pytest.approx(expected[0], abs=1e-4))
        assert isinstance(result.is_ood, bool)


@pytest.mark.parametrize("given", [np.zeros((2, 16, 16, 3)), np.zeros((2, 3, 16, 16), int), {"a": 1}, 3])
def test_an_input_that_fits_nothing_is_refused(bundle, given):
    with pytest.raises(edgeood.EdgeoodError):
        edgeood.load(bundle)(given)


def test_threads_can_share_a_detector(bundle, photos):
    detector, paths = edgeood.load(bundle), sorted(photos.rglob("*.png"))
    jobs = [paths[first : first + 1 + first % 20] for first in range(60)]
    expected = [detector(job).ood_score for job in jobs]
    with ThreadPoolExecutor(8) as pool:
        for found, each in zip(pool.map(detector, jobs), expected, strict=True):
            np.testing.assert_array_equal(found.ood_score, each)


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failed_export_leaves_the_earlier_one_whole_and_no_new_one(bundle, cnn, tmp_path, monkeypatch, failure):
    out = shutil.copytree(bundle, tmp_path / "out")

    def fail_halfway(_, path):
        path.write_bytes(b"half")
        raise failure

    monkeypatch.setattr(Calibration, "save", fail_halfway)
    for folder in (out, tmp_path / "new"):
        with pytest.raises(type(failure)):
            edgeood.export(cnn, inputs(20), folder, method="msp")
    assert contents(out) == contents(bundle)
    assert not (tmp_path / "new").exists()


def test_other_files_in_out_are_kept(bundle, cnn, tmp_path):
    out = shutil.copytree(bundle, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    edgeood.export(cnn, inputs(20), out, method="msp")
    assert (out / "notes.txt").read_text() == "mine"
    assert edgeood.load(out).description.method == "msp"


def test_a_model_of_the_users_is_never_replaced(cnn, tmp_path):
    own = shutil.copy(cnn, tmp_path / "model.onnx")
    with pytest.raises(edgeood.EdgeoodError, match="would be replaced"):
        edgeood.export(own, inputs(20), tmp_path)
    with pytest.raises(edgeood.EdgeoodError, match="is not a calibration"):
        edgeood.calibrate(own, inputs(20), own)
    assert own.read_bytes() == cnn.read_bytes()


@pytest.mark.parametrize(
    ("output", "damage", "message"),
    [
        ("logits", lambda op, x: op.Mul(x, 1.1), "logits differ"),
        ("ood_score", lambda op, x: op.Add(x, op.ReduceSum(x, axes=[0])), "score depends on the batch"),
        ("ood_score", lambda op, x: op.Add(x, [1]), "ONNX checker"),
    ],
)
def test_the_self_check_catches_a_broken_graph(cnn, tmp_path, monkeypatch, output, damage, message):
    fuse = exporting.fuse

    def broken(*arguments, **options):
        op = Builder(fuse(*arguments, **options))
        good = op.tensors[output]
        op.model.graph.outputs.remove(good)
        good.name = "good"
        op.output(output, damage(op, good), good.shape[1])
        return op.model

    monkeypatch.setattr(exporting, "fuse", broken)
    with pytest.raises(edgeood.EdgeoodError, match=message):
        edgeood.export(cnn, inputs(20), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_preprocessing_is_never_guessed(export, cnn, photos):
    with pytest.raises(edgeood.EdgeoodError, match="--mean and --std"):
        export(cnn, photos)
    with pytest.raises(edgeood.EdgeoodError, match="--mean and --std"):
        edgeood.load(export(cnn, inputs(20)))(photos)
    with pytest.raises(edgeood.EdgeoodError, match="Divide both by 255"):
        export(cnn, photos, mean=[123.7, 116.3, 103.5], std=[58.4, 57.1, 57.4])
    with pytest.raises(edgeood.EdgeoodError, match="look like raw pixels"):
        export(cnn, pictures(20)[0].transpose(0, 3, 1, 2).astype(np.float32), **HALF)


def test_calibration_rows_that_are_not_finite_are_counted_and_left_out(detector, cnn):
    spoiled = np.concatenate([inputs(40), np.full((2, 3, 16, 16), np.nan, np.float32)])
    found, clean = detector(cnn, spoiled, **HALF), detector(cnn, inputs(40), **HALF)
    assert (found.description.images, found.description.skipped_images) == (40, 2)
    assert found.description.threshold == pytest.approx(clean.description.threshold, rel=1e-4)


def test_a_misspelled_option_is_not_swallowed(export, cnn):
    with pytest.raises(TypeError, match="false_alarm"):
        export(cnn, inputs(20), false_alarm=0.1)


def test_an_array_is_cropped_like_a_file_unless_the_graph_takes_frames(export, cnn, write_folder):
    frames = pictures(19)[0]  # too few for any two to count as one scene
    options = {"crop": 0.5, "method": "max-logit", "false_alarm_rate": 0.1, "unseen": True, **HALF}
    usual = edgeood.load(export(cnn, frames, **options))
    np.testing.assert_array_equal(usual(frames).ood_score, usual(write_folder(frames)).ood_score)

    raw = edgeood.load(export(cnn, frames, input="uint8", **options))
    uncropped = -networks.run(cnn, normalised(frames))["scores"].max(axis=1)
    np.testing.assert_allclose(raw(list(frames)).ood_score, uncropped, atol=1e-4)
    assert raw.description.threshold == pytest.approx(np.sort(uncropped)[-2], abs=1e-4)
