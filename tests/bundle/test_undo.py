"""Earlier versions of a bundle, and updates that are cut short."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from networks import HALF, inputs, pictures

import edgeood
from edgeood.bundle.history import KEPT_VERSIONS
from edgeood.graph.core import io


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def own(bundle, tmp_path):
    return shutil.copytree(bundle, tmp_path / "own")


def test_undo_goes_back_one_version_at_a_time(own, command):
    versions = []
    for rate in (0.1, 0.2):
        versions.append(contents(own))
        edgeood.update(own, false_alarm_rate=rate)
    for expected in reversed(versions):
        assert "Before" in command("update", own, "--undo").stdout
        assert contents(own) == expected
    with pytest.raises(edgeood.EdgeoodError, match="nothing to undo"):
        edgeood.update(own, undo=True)


def test_only_the_last_versions_are_kept(own):
    for step in range(KEPT_VERSIONS + 2):
        edgeood.update(own, false_alarm_rate=(step + 1) / 10)
    assert [edgeood.update(own, undo=True).false_alarm_rate for _ in range(KEPT_VERSIONS)] == [0.4, 0.3, 0.2]
    assert sorted(contents(own)) == ["calibration.npz", "model.onnx"]


def test_undo_takes_no_other_change_and_can_write_elsewhere(own, bundle, tmp_path):
    edgeood.update(own, false_alarm_rate=0.1)
    with pytest.raises(edgeood.EdgeoodError, match="as it was"):
        edgeood.update(own, undo=True, threshold=2)
    updated = contents(own)
    edgeood.update(own, tmp_path / "earlier", undo=True)
    assert (contents(tmp_path / "earlier"), contents(own)) == (contents(bundle), updated)


def test_writing_onto_another_bundle_loses_nothing_of_it(bundle, export, vit, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(io, "SINGLE_FILE_LIMIT", 1000)
        other = export(vit, pictures(40)[0], method="msp", engine=True, **HALF)
    expected = contents(other)
    assert {"model.engine", "model.timing-cache"} < expected.keys()
    assert edgeood.update(bundle, other, false_alarm_rate=0.1).method == "composite"
    assert not list(other.glob("*.data"))
    edgeood.update(other, undo=True)
    assert contents(other) == expected


def test_an_export_keeps_a_bundle_that_it_could_not_make_again(own, cnn):
    edgeood.export(cnn, inputs(20), own, method="msp")
    assert not list(own.glob("*.zip"))
    edgeood.update(own, false_alarm_rate=0.1)
    edgeood.export(cnn, inputs(20), own, method="energy")
    restored = edgeood.update(own, undo=True)
    assert (restored.method, restored.false_alarm_rate) == ("msp", 0.1)


def test_a_damaged_earlier_version_is_not_restored(own):
    edgeood.update(own, false_alarm_rate=0.1)
    (archive,) = own.glob("*.zip")
    content = bytearray(archive.read_bytes())
    content[len(content) // 2] ^= 1
    archive.write_bytes(content)
    before = contents(own)
    with pytest.raises(edgeood.EdgeoodError, match="is damaged"):
        edgeood.update(own, undo=True)
    assert contents(own) == before


KILLED_AT_A_RENAME = """
import os, signal, sys, edgeood
left, folder = int(sys.argv[2]), sys.argv[1]
def count(event, arguments):
    global left
    if event == "os.rename" and str(arguments[1]).startswith(folder) and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
edgeood.update(folder, false_alarm_rate=0.2)
"""


@pytest.mark.sweep
def test_a_kill_at_any_rename_leaves_the_old_bundle_or_the_new_one(bundle, tmp_path):
    rates = []
    for renames in itertools.count():
        out = shutil.copytree(bundle, tmp_path / str(renames))
        if not subprocess.run([sys.executable, "-c", KILLED_AT_A_RENAME, out, str(renames)], check=False).returncode:
            break
        rates.append(edgeood.load(out, "cpu").description.false_alarm_rate)
        assert edgeood.update(out, false_alarm_rate=0.3).before.false_alarm_rate == rates[-1]
        assert not list(out.glob(".*"))
    assert rates == [0.05, 0.2, 0.2, 0.2]  # before the commit, and before each of its three files


def test_every_file_is_on_the_disk_before_any_is_renamed(own, monkeypatch):
    flushed, at_the_commit, flush, rename = set(), [], os.fsync, Path.rename
    monkeypatch.setattr(os, "fsync", lambda file: (flushed.add(os.fstat(file).st_ino), flush(file)))
    monkeypatch.setattr(Path, "rename", lambda *paths: (at_the_commit.append(set(flushed)), rename(*paths)))
    edgeood.update(own, false_alarm_rate=0.1)
    assert {path.stat().st_ino for path in own.iterdir()} <= at_the_commit[0]
