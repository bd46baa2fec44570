import gc
import itertools
import os

if "PYTEST_XDIST_WORKER" in os.environ:  # the workers have the cores, on which idle threads would spin
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # the tests import ONNX Runtime before edgeood, which would set it

import networks
import onnx
import pytest
import stand_in_gpu
from click.testing import CliRunner
from hypothesis import HealthCheck, settings
from PIL import Image

import edgeood
from edgeood.cli.main import cli
from edgeood.runtime.backends import TensorRT

os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            TensorRT().require()
        except edgeood.EdgeoodError as problem:
            pytest.skip(str(problem))


@pytest.fixture
def stand_in(monkeypatch):
    """Two GPUs that are stand-ins, whose engines ONNX Runtime computes."""

    def load(model):
        session = networks.session(model)
        return lambda *inputs: networks.run(session, *inputs)

    yield stand_in_gpu.install(monkeypatch, load)
    gc.collect()  # engines must be freed by the driver that made them


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["EDGEOOD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def _small_cache(_private_cache, tmp_path_factory):
    """Each new entry looks through all the others."""
    os.environ["EDGEOOD_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    def write(model):
        path = tmp_path_factory.mktemp("model") / "network.onnx"
        onnx.save(model, path)
        return path

    return write


@pytest.fixture(scope="session")
def cnn(save):
    return save(networks.classifier())


@pytest.fixture(scope="session")
def vit(save):
    return save(networks.classifier(networks.vit_embedding))


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """Export into a fresh folder, and return that folder."""

    def run(model, data=None, **options):
        out = tmp_path_factory.mktemp("bundle")
        edgeood.export(model, data, out, **{"runtime": "cpu", **options})
        return out

    return run


@pytest.fixture(scope="session")
def detector(export):
    return lambda *arguments, **options: edgeood.load(export(*arguments, **options), "cpu")


@pytest.fixture(scope="session")
def write_folder(tmp_path_factory):
    def write(frames, folders=None):
        root = tmp_path_factory.mktemp("images")
        for index, (frame, folder) in enumerate(
            zip(frames, itertools.repeat("") if folders is None else folders, strict=False)
        ):
            (root / str(folder)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame).save(root / str(folder) / f"{index:04}.png")
        return root

    return write


@pytest.fixture(scope="session")
def photos(write_folder):
    """100 images in folders named 0 to 4. Tests that change files make their own."""
    return write_folder(*networks.pictures(100))


@pytest.fixture(scope="session")
def bundle(export, cnn, photos):
    return export(cnn, photos, **networks.HALF)


@pytest.fixture
def command():
    return lambda *words: CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
