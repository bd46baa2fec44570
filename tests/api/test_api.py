"""The public functions' options and results, and whose fault a failure is said to be."""

import inspect
import json
import pickle
import shlex
from dataclasses import dataclass

import click
import networks
import numpy as np
import onnxruntime
import pytest
from networks import HALF, inputs, pictures, unit
from PIL import Image

import edgeood
from edgeood.cli.main import cli
from edgeood.cli.method_options import _method_options
from edgeood.data.preprocessing import Preprocessing
from edgeood.graph.normalise import network
from edgeood.scores import METHODS
from edgeood.scores.baselines.embedding import knn
from edgeood.scores.baselines.logits.max_logit import MaxLogit
from edgeood.scores.core.parameters import Parameters, option

COMMANDS = ["export", "calibrate", "compare", "evaluate", "inspect", "build", "bench", "triton", "deepstream", "update"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_a_named_and_typed_parameter(name):
    command = cli.commands[name]
    flags = {
        each.name
        for each in command.get_params(click.Context(command))
        if isinstance(each, click.Option) and each.expose_value
    }
    parameters = inspect.signature(getattr(edgeood, name)).parameters
    assert flags - {"as_json"} <= parameters.keys()
    assert all(each.annotation is not each.empty for each in parameters.values())


def test_results_have_attributes_and_are_still_what_json_prints(bundle, cnn, photos, tmp_path, command):
    result = edgeood.evaluate(bundle, photos, photos / "1")
    assert json.loads(json.dumps(result)) == json.loads(
        command("evaluate", bundle, "--in", photos, "--ood", photos / "1", "--json").stdout
    )
    assert result.inside is result["in"]
    assert result.ood[0].auroc == result["ood"][0]["auroc"]
    assert pickle.loads(pickle.dumps(result)).inside.images == 100
    assert edgeood.triton(bundle, tmp_path / "models").backend == "onnxruntime"
    assert str(tmp_path / "ds" / "nvinfer.txt") in edgeood.deepstream(bundle, tmp_path / "ds").files


def test_knn_takes_its_k(cnn, tmp_path, command):
    np.save(tmp_path / "data.npy", inputs(30))
    assert (
        command(
            "export", cnn, "--data", tmp_path / "data.npy", "-o", tmp_path, "--method", "knn", "--knn-k", 3
        ).exit_code
        == 0
    )
    bank, fresh = (unit(networks.tensors(cnn, batch, ["embedding"])[0]) for batch in (inputs(30), inputs(5, seed=1)))
    third = np.sort(np.linalg.norm(fresh[:, None] - bank, axis=2), axis=1)[:, 2]
    np.testing.assert_allclose(edgeood.load(tmp_path)(inputs(5, seed=1)).ood_score, third, atol=1e-3)
    with pytest.raises(edgeood.EdgeoodError, match="--knn-k has no effect"):
        edgeood.export(cnn, inputs(20), tmp_path, knn_k=3)
    with pytest.raises(edgeood.EdgeoodError, match="was made with --knn-k 3"):
        edgeood.export(cnn, out=tmp_path, calibration=tmp_path / "calibration.npz", knn_k=4)


def test_a_new_method_with_an_option_needs_only_its_class_and_the_table(export, cnn, monkeypatch):
    @dataclass(frozen=True)
    class ShiftParameters(Parameters):
        shift: float = option(0.0, "is added.")

    class Shifted(MaxLogit):
        Parameters = ShiftParameters

        def emit(self, op, statistics):
            return op.Add(super().emit(op, statistics), self.parameters.shift)

    monkeypatch.setitem(METHODS, "shifted", Shifted)
    assert ["--shift"] in [each.opts for each in _method_options()]
    again = export(cnn, calibration=export(cnn, inputs(20), method="shifted", shift=7.0) / "calibration.npz")
    expected = 7 - networks.run(cnn, inputs(3))["scores"].max(axis=1)
    np.testing.assert_allclose(edgeood.load(again)(inputs(3)).ood_score, expected, atol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["scale", "composite", "blend", "odin", "cosine"])
def test_retuning_a_constant_leaves_saved_calibrations_as_they_were(export, save, monkeypatch, method):
    model, batch = save(networks.classifier(classes=30)), inputs(150, classes=30)
    out, old = export(model, batch, method=method), METHODS[method].Parameters
    halved = {name: type(value)(value / 2) for name, value in vars(old()).items()}
    retuned = type(
        "Retuned", (old,), {"__annotations__": {name: type(each) for name, each in halved.items()}, **halved}
    )
    monkeypatch.setattr(METHODS[method], "Parameters", dataclass(frozen=True)(retuned))
    before, fresh, restored = (
        edgeood.load(each)(batch).ood_score
        for each in (out, export(model, batch, method=method), export(model, calibration=out / "calibration.npz"))
    )
    assert not np.array_equal(fresh, before)
    np.testing.assert_array_equal(restored, before)


def test_a_score_whose_code_has_changed_is_refused(export, cnn, monkeypatch):
    out, emit = export(cnn, inputs(30), method="knn"), knn.Knn.emit
    monkeypatch.setattr(knn.Knn, "emit", lambda self, op, statistics: op.Mul(emit(self, op, statistics), 1.1))
    with pytest.raises(edgeood.EdgeoodError, match="gives other scores than the one that made"):
        export(cnn, calibration=out / "calibration.npz")


@pytest.mark.sweep
@pytest.mark.parametrize(("made", "other"), [("float32", "uint8"), ("uint8", "float32")])
def test_a_threshold_of_differently_cropped_arrays_is_not_shipped(export, cnn, photos, tmp_path, made, other):
    saved = tmp_path / "saved.npz"
    edgeood.calibrate(cnn, pictures(20)[0], saved, input=made, crop=0.5, **HALF)
    with pytest.raises(edgeood.EdgeoodError, match=f"made with --input {made}, on arrays"):
        export(cnn, calibration=saved, input=other)
    assert edgeood.load(export(cnn, calibration=saved, input=made)).description.input.dtype == made
    edgeood.calibrate(cnn, photos, saved, input=made, crop=0.5, **HALF)  # files are cropped alike for both
    assert edgeood.load(export(cnn, calibration=saved, input=other)).description.input.dtype == other


def test_compare_takes_arrays_as_options_and_refuses_a_method(cnn, photos):
    sets = (photos, photos / "0", photos / "1")
    result = edgeood.compare(cnn, *sets, methods=["knn"], knn_k=np.int64(2), mean=np.full(3, 0.5), std=0.5)
    assert shlex.split(result.command)[-8:] == ["--mean", "0.5", "0.5", "0.5", "--std", "0.5", "--knn-k", "2"]
    with pytest.raises(TypeError, match=r"methods=\["):
        edgeood.compare(cnn, *sets, method="knn", **HALF)


@pytest.mark.parametrize("place", [(network, "find_logits"), (Preprocessing, "pixels")])
def test_a_bug_of_ours_is_not_blamed_on_the_user(cnn, photos, tmp_path, command, monkeypatch, place):
    monkeypatch.setattr(*place, lambda *_, **__: [][0])
    words = ["export", cnn, "--data", photos, "-o", tmp_path, "--mean", 0.5, "--std", 0.5, "--no-cache"]
    done = command(*words)
    assert done.exit_code == 70
    assert "bug of edgeood" in done.stderr
    for debugging in (["--debug", *words], [*words, "--debug"]):
        with pytest.raises(IndexError):
            command(*debugging)


@pytest.mark.parametrize(
    ("place", "failure"),
    [((Image, "open"), MemoryError()), ((onnxruntime, "InferenceSession"), RuntimeError("Exception: std::bad_alloc"))],
)
def test_running_out_of_memory_is_not_called_damage(bundle, photos, command, monkeypatch, place, failure):
    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(*place, fail)
    done = command("predict", bundle, photos)
    assert (done.exit_code, done.stdout) == (1, "")
    assert "ran out of memory" in done.stderr
