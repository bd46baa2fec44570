"""Damaged files, killed runs, runs side by side, and files that are not ours to replace."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from networks import HALF, inputs, pictures
from PIL import Image

import edgeood
from edgeood.graph.core import io
from edgeood.storage.cache import cache_root
from edgeood.storage.scratch import scratch_folder


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("EDGEOOD_CACHE", str(tmp_path / "cache"))


def start(*words, **options):
    return subprocess.Popen([sys.executable, "-m", "edgeood", *map(str, words)], text=True, **options)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
        lambda content: content[: len(content) // 3],
        lambda content: content[:99] + bytes([content[99] ^ 4]) + content[100:],
        lambda content: content + b"more" * 99,
    ],
    ids=["zeroed tail", "cut", "flipped bit", "longer"],
)
def test_a_damaged_cache_gives_the_same_detector(detector, cnn, photos, damage, precision):
    expected = detector(cnn, photos, precision=precision, **HALF).description
    for files in ("*.rows", "records.*", "*.crc", "*.json"):
        for path in cache_root().glob(f"*/{files}"):
            path.write_bytes(damage(path.read_bytes()))
        assert detector(cnn, photos, precision=precision, **HALF).description == expected


@pytest.mark.sweep
@pytest.mark.parametrize("second", ["blend", "gram"])
def test_an_image_that_was_unreadable_is_read_once_it_can_be(detector, cnn, photos, monkeypatch, second):
    open_image = Image.open

    def without_one(path):
        if getattr(path, "name", None) == "0007.png":
            raise OSError("the network drive is away")
        return open_image(path)

    with monkeypatch.context() as outage:
        outage.setattr(Image, "open", without_one)
        assert detector(cnn, photos, **HALF).description.skipped_images == 1
    for method in (second, "knn"):
        cached, clean = (detector(cnn, photos, method=method, cache=cache, **HALF) for cache in (True, False))
        assert cached.description.images == 100
        np.testing.assert_allclose(cached(photos).ood_score, clean(photos).ood_score, atol=1e-3)


@pytest.mark.sweep
def test_two_processes_share_a_cache_with_their_folders_swapped(cnn, tmp_path):
    for name, seed in (("a", 0), ("b", 1), ("c", 2)):
        np.save(tmp_path / f"{name}.npy", inputs(4000, seed=seed))

    def compare(data, inside, ood, *more):
        words = ["--data", f"{data}.npy", "--in", f"{inside}.npy", "--ood", f"{ood}.npy", "--methods", "energy", *more]
        return start("compare", cnn, *words, "--json", cwd=tmp_path, stdout=subprocess.PIPE)

    def auroc(process):
        try:
            return json.loads(process.communicate(timeout=300)[0])["methods"][0]["auroc"]
        finally:
            process.kill()

    together = list(map(auroc, [compare(*"abc"), compare(*"cba")]))
    assert together == list(map(auroc, [compare(*"abc", "--no-cache"), compare(*"cba", "--no-cache")]))


def test_the_next_run_clears_a_killed_runs_scratch_and_spares_a_live_ones(cnn, tmp_path):
    np.save(tmp_path / "data.npy", inputs(8000))
    out = tmp_path / "out"
    words = ["export", cnn, "--data", tmp_path / "data.npy", "-o", out, "--method", "gram", "--no-cache"]
    with start(*words, stderr=subprocess.PIPE) as process:
        next(line for line in process.stderr if "of disk" in line)
        process.kill()
    assert all(any(folder.glob(".edgeood-*")) for folder in (out, cache_root()))
    (out / ".edgeood-notes").mkdir()
    with scratch_folder(out) as live:
        edgeood.export(cnn, inputs(20), out)
        assert live.is_dir()
    assert [path.name for folder in (out, cache_root()) for path in folder.glob(".edgeood-*")] == [".edgeood-notes"]


@pytest.mark.parametrize("place", [0.2, 0.5, 0.9, "threshold", "edgeood_sha256"])
def test_a_damaged_graph_is_refused(bundle, tmp_path, place):
    path = shutil.copy(bundle / "model.onnx", tmp_path / "model.onnx")
    content = bytearray(path.read_bytes())
    content[content.rfind(place.encode()) + 13 if isinstance(place, str) else int(place * len(content))] ^= 1
    path.write_bytes(content)
    for use in (edgeood.load, edgeood.bench, edgeood.build):
        with pytest.raises(edgeood.EdgeoodError, match="damaged"):
            use(tmp_path)


def test_damaged_external_weights_are_refused(export, cnn, monkeypatch):
    monkeypatch.setattr(io, "SINGLE_FILE_LIMIT", 1000)
    out = export(cnn, inputs(20))
    assert len(edgeood.load(out)(inputs(2))) == 2
    (weights,) = out.glob("*.data")
    weights.write_bytes(weights.read_bytes()[:-400] + bytes(400))
    with pytest.raises(edgeood.EdgeoodError, match="damaged"):
        edgeood.load(out)


@pytest.mark.parametrize("name", ["model.onnx", "calibration.npz", "index.html", "pipe"])
def test_a_report_replaces_nothing_but_a_report(bundle, cnn, photos, tmp_path, name):
    out = shutil.copytree(bundle, tmp_path / "out")
    (out / "index.html").write_text("<!doctype html><title>Mine</title>")
    os.mkfifo(out / "pipe")
    with pytest.raises(edgeood.EdgeoodError, match="is not a report"):
        edgeood.evaluate(out, photos, photos / "0", report=out / name)
    with pytest.raises(edgeood.EdgeoodError, match="is not a report"):
        edgeood.compare(cnn, photos, photos, photos / "0", report=out / name, **HALF)


def test_a_report_replaces_a_report(bundle, photos, tmp_path):
    for name in ("first", "second"):
        edgeood.evaluate(bundle, photos, {name: pictures(5)[0]}, report=tmp_path / "report.html")
    assert "Worst misses in second" in (tmp_path / "report.html").read_text()


def test_build_does_not_replace_a_users_json(bundle, tmp_path):
    out = shutil.copytree(bundle, tmp_path / "out")
    (out / "model.engine.json").write_text('{"mine": 1}')
    with pytest.raises(edgeood.EdgeoodError, match="would be replaced"):
        edgeood.build(out)
