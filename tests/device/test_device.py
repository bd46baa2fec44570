"""The install that only predicts. `make test-device` and `make test-arm` set one up, and say where."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from networks import HALF, pictures
from videos import enlarged, write_video

import edgeood

pytestmark = pytest.mark.skipif("DEVICE_COMMAND" not in os.environ, reason="`make test-device` runs these")
FRAMES = enlarged(pictures(40)[0], 12)


def on_device(*words):
    command = [*shlex.split(os.environ["DEVICE_COMMAND"]), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, cwd="/")


def test_it_takes_at_most_200_megabytes():
    files = [each for each in Path(os.environ["DEVICE_FOLDER"]).rglob("*") if not each.is_symlink()]
    assert 50e6 < sum(each.stat().st_size for each in files) <= 200e6


@pytest.mark.parametrize("options", [{}, {"frame": (240, 320)}], ids=str)
def test_it_predicts_as_the_full_install_does(export, cnn, write_folder, options):
    out, folder = export(cnn, FRAMES, **HALF, **options), write_folder([*FRAMES[:3], FRAMES[0] // 20])
    done = on_device("predict", out, folder, "--json")
    assert done.returncode == 0, done.stderr
    found = [json.loads(line)["ood_score"] for line in done.stdout.splitlines()]
    np.testing.assert_allclose(found, edgeood.load(out, "cpu")(folder).ood_score, rtol=1e-3, atol=1e-2)


def test_a_command_that_needs_more_names_what_to_install(bundle, cnn, photos, tmp_path):
    video = write_video(tmp_path / "a.mkv", FRAMES[:2])
    for words, cure in [
        (["export", cnn, "--data", photos, "-o", tmp_path], "pip install ."),
        (["update", bundle, "--undo"], "pip install ."),
        (["watch", bundle, video], "make device-watch"),
        (["predict", bundle, video], "make device-watch"),
    ]:
        done = on_device(*words)
        assert (done.returncode, cure in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr


@pytest.mark.skipif("WATCH_COMMAND" not in os.environ, reason="`make test-device` runs it")
def test_one_more_step_makes_it_watch(bundle, tmp_path, monkeypatch):
    monkeypatch.setenv("DEVICE_COMMAND", os.environ["WATCH_COMMAND"])
    video = write_video(tmp_path / "a.mkv", np.zeros_like(FRAMES[:5]))
    done = on_device("watch", bundle, video, "--json")
    assert [json.loads(line)["event"] for line in done.stdout.splitlines()] == ["start", "end"], done.stderr
