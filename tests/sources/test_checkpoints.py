"""Checkpoints as training scripts write them."""

import argparse
import collections
import logging
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from networks import pictures

import edgeood
from edgeood.options import ModelOptions

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")


class AttributeDict(dict):
    """As Lightning keeps its hyperparameters."""


class LeavesAFile:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return shutil.copyfile, (__file__, self.path)


def network(seed=0, name="test_resnet", **options):
    torch.manual_seed(seed)
    return timm.create_model(name, num_classes=3, **options).eval()


def under(prefix, module):
    return {prefix + key: each for key, each in module.state_dict().items()}


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The opened model, and the module that would be exported."""
    from edgeood.sources import torch_models

    def run(content, model="timm:test_resnet", **options):
        torch.save(content, tmp_path / "best.pt")
        monkeypatch.setattr(torch_models, "export_module", lambda module, _, origin: module.eval())
        opened = torch_models.open_torch(model, ModelOptions(weights=tmp_path / "best.pt", **options))
        return opened, opened.convert(None)

    return run


def assert_same(found, expected, shape=(3, 64, 64)):
    batch = torch.randn(2, *shape)
    torch.testing.assert_close(found(batch), expected.eval()(batch))


CONTENTS = {
    "timm's script": lambda net: {
        "state_dict": net.state_dict(),
        "args": argparse.Namespace(lr=0.1, output=Path("runs")),
        "metric": np.float64(0.9),
        "history": collections.defaultdict(list, loss=[np.float32(1)]),
        "confusion": np.eye(3),
    },
    "Lightning": lambda net: {
        "state_dict": under("backbone._orig_mod.", net) | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": AttributeDict(lr=0.1, root=Path("data")),
    },
    "another key": lambda net: {"checkpoint": {"net": under("module.", net)}, "optimizer": {"step": torch.ones(1)}},
    "module in the middle": lambda net: under("model.module.", net),
    "beside a loss": lambda net: net.state_dict() | {"loss_fn.pos_weight": torch.ones(3)},
    "saved twice": lambda net: {"last": net.state_dict(), "best": net.state_dict()},
    "timm's EMA": lambda net: {"state_dict": network(1).state_dict(), "state_dict_ema": under("module.", net)},
    "an EMA prefix": lambda net: {"state_dict": under("model.", network(1)) | under("model_ema.module.", net)},
    "a schema is no EMA": lambda net: {"model": net.state_dict(), "schema": network(1).state_dict()},
}


@pytest.mark.parametrize("form", CONTENTS)
def test_the_weights_are_found(load, form, caplog):
    caplog.set_level(logging.INFO, "edgeood")
    assert_same(load(CONTENTS[form](network()))[1], network())
    assert ("averaged" in caplog.text) == (form in ("timm's EMA", "an EMA prefix"))


def test_no_code_of_the_file_runs(load, tmp_path):
    assert_same(load({"model": network().state_dict(), "hook": LeavesAFile(tmp_path / "ran")})[1], network())
    assert not (tmp_path / "ran").exists()
    with pytest.raises(edgeood.EdgeoodError, match="never unpickles"):
        load({"model": network().state_dict(), "hook": os.system})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: {"teacher": network(1).state_dict(), "student": network().state_dict()}, "several models.*teacher"),
        (lambda: under("backbone.", network()) | {"head.weight": torch.ones(2, 3)}, "no place for head.weight"),
        (network, "whole pickled model"),
        (lambda: {"epoch": 3}, "holds no weights"),
    ],
)
def test_what_would_be_a_guess_is_refused(load, content, message):
    with pytest.raises(edgeood.EdgeoodError, match=message):
        load(content())


def test_a_head_of_dropout_and_linear(load):
    trained = torchvision.models.resnet18()
    trained.fc = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(512, 4))
    assert_same(load(trained.state_dict(), "torchvision:resnet18")[1], trained)


def test_one_input_channel_takes_the_users_mean(load):
    trained = network(name="resnet10t", in_chans=1)
    opened, module = load(trained.state_dict(), "timm:resnet10t")
    assert_same(module, trained, (1, 64, 64))
    assert opened.preprocessing is None
    assert load(trained.state_dict(), "timm:resnet10t", mean=(0.4,), std=(0.2,))[0].preprocessing.channels == "gray"


def test_a_vit_of_another_size(load):
    trained = network(name="test_vit", img_size=96)
    opened, module = load(trained.state_dict(), "timm:test_vit")
    assert_same(module, trained, (3, 96, 96))
    assert opened.preprocessing.size == (96, 96)


@pytest.mark.parametrize(
    "extra",
    [
        {"class_names": ["b", "c", "a"]},
        {"class_to_idx": {"a": 2, "b": 0, "c": 1}},
        {"hyper_parameters": AttributeDict(classes=("b", "c", "a"))},
    ],
)
def test_the_checkpoints_class_names_are_taken(load, extra):
    assert load({"model": network().state_dict(), **extra})[0].classes.names == ("b", "c", "a")


@pytest.mark.sweep
def test_a_calibration_of_the_plain_weights_keeps_them(tmp_path):
    torch.save(network().state_dict(), tmp_path / "plain.pt")
    torch.save({"state_dict": network().state_dict(), "state_dict_ema": network(1).state_dict()}, tmp_path / "both.pt")
    edgeood.calibrate(
        "timm:test_resnet", pictures(20)[0], tmp_path / "saved.npz", weights=tmp_path / "plain.pt", size=32
    )
    edgeood.export("timm:test_resnet", None, tmp_path, weights=tmp_path / "both.pt", calibration=tmp_path / "saved.npz")
    batch = torch.randn(2, 3, 32, 32)
    np.testing.assert_allclose(edgeood.load(tmp_path)(batch.numpy()).logits, network()(batch).detach(), atol=1e-4)
