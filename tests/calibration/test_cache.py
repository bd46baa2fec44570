import os
import shutil
import tracemalloc

import networks
import numpy as np
import pytest
from networks import HALF, inputs, pictures
from PIL import Image

import edgeood
from edgeood.calibration.features.store import Store
from edgeood.storage import cache


@pytest.fixture
def stored(monkeypatch, tmp_path):
    """A list that grows by the number of the user's images in each batch that the network runs for the store."""
    monkeypatch.setenv("EDGEOOD_CACHE", str(tmp_path / "cache"))
    sizes, append = [], Store.write

    def counting(self, rows, values, records):
        append(self, rows, values, records)
        sizes.append(np.count_nonzero(records["digest"]))  # altered copies have none

    monkeypatch.setattr(Store, "write", counting)
    return sizes


@pytest.mark.sweep
def test_another_rate_or_method_does_not_run_the_network_again(export, cnn, photos, stored):
    export(cnn, photos, method="gram", **HALF)
    runs = len(stored)
    for options in ({}, {"method": "vim"}, {"false_alarm_rate": 0.1}, {"method": "gram", "cut_off": 0.2}):
        export(cnn, photos, **options, **HALF)
    assert (sum(stored), len(stored)) == (100, runs)


@pytest.mark.sweep
def test_gram_after_another_method_matches_gram_alone(detector, cnn, photos, stored):
    alone = detector(cnn, photos, method="gram", cache=False, **HALF)
    detector(cnn, photos, **HALF)
    assert detector(cnn, photos, method="gram", **HALF).description == alone.description


@pytest.mark.sweep
def test_features_are_not_reused_after_a_change(export, save, cnn, write_folder, stored):
    folder = write_folder(pictures(20)[0])
    export(cnn, folder, **HALF)
    path = folder / "0003.png"
    before = path.stat()
    Image.fromarray(networks.outliers(1)[0]).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    export(cnn, folder, **HALF)
    export(cnn, folder, mean=[0.4], std=[0.5])
    export(save(networks.classifier(seed=1)), folder, **HALF)
    export(cnn, folder, precision="int8", **HALF)
    batch = inputs(20)
    export(cnn, batch)
    batch[7, 1, 2, 3] += 1
    export(cnn, batch)
    assert sum(stored) == 7 * 20


def test_an_interrupted_calibration_resumes(detector, cnn, photos, stored, monkeypatch):
    whole, append = detector(cnn, photos, cache=False, **HALF), Store.write
    stored.clear()

    def interrupted(self, rows, values, records):
        append(self, rows, values, records)
        if sum(stored) == 48:
            next(iter(self._columns.values())).values.write(b"half a row")
            raise KeyboardInterrupt

    monkeypatch.setattr(Store, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        detector(cnn, photos, **HALF)
    assert detector(cnn, photos, **HALF).description == whole.description
    assert sum(stored) == 100


def test_too_little_disk_is_told_before_the_network_runs(export, cnn, stored, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    with pytest.raises(edgeood.EdgeoodError, match="EDGEOOD_CACHE"):
        export(cnn, inputs(20))
    assert not stored


def test_old_features_make_room_and_no_cache_keeps_none(export, cnn, stored, monkeypatch):
    def folders():
        return [path for path in cache.cache_root().iterdir() if path.is_dir()]

    export(cnn, inputs(20), cache=False)
    assert folders() == []
    monkeypatch.setattr(cache, "KEPT_BYTES", 0)
    for seed in range(3):
        export(cnn, inputs(20, seed=seed))
    assert len(folders()) == 1


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["composite", "projection", "gram", "mahalanobis"])
def test_memory_does_not_follow_the_size_of_the_features(save, tmp_path, method):
    g = networks.Graph(["N", 8])
    g.Gemm(g.Relu(g.linear(g.input, 8, 1024)), g.normal(1024, 3, fan_in=1024), name="scores")
    model, peaks = save(g.model(scores=["N", 3])), []
    for count in (
        4500,
        10_800,
        10_800,
    ):  # past every sample's limit; twice, since one of the interpreter's own tables may happen to grow in a run
        batch = np.random.default_rng(0).standard_normal((count, 8), np.float32)
        tracemalloc.start()
        edgeood.calibrate(model, batch, tmp_path / "saved.npz", method=method, cache=False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert min(peaks[1:]) - peaks[0] < 0.1 * 6300 * 1024 * 4
