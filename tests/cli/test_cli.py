import json
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest
from networks import inputs

PREPROCESSING = ["--mean", 0.5, 0.5, 0.5, "--std", 0.5]


def test_the_main_job(cnn, photos, tmp_path, command):
    out = tmp_path / "my out"
    done = command("export", *PREPROCESSING, cnn, "--data", photos, "-o", out, "--outputs", "p_value,trajectory")
    for expected in (
        "stage1, stage2, stage3, embedding, logits",
        "5 of 5 covered",
        "4.95% expected",
        f"predict '{out}'",
    ):
        assert expected in done.stdout

    np.save(tmp_path / "batch.npy", inputs(2))
    rows = list(
        map(json.loads, command("predict", out, photos / "3", tmp_path / "batch.npy", "--json").stdout.splitlines())
    )
    assert list(rows[0]) == [
        "path",
        "label",
        "class_index",
        "confidence",
        "ood_score",
        "is_ood",
        "reason",
        "frame",
        "time",
        "doubt",
        "is_accepted",
        "cause",
        "p_value",
        "trajectory",
    ]
    assert [row["label"] for row in rows] == ["3"] * 20 + ["0", "1"]
    assert rows[-1]["path"].endswith("batch.npy[1]")

    timed = json.loads(command("bench", out, "--batch-sizes", "1,3", "--seconds", 0, "--json").stdout)
    assert [each["batch"] for each in timed["results"]] == [1, 3]
    assert json.loads(command("inspect", out, "--json").stdout)["outputs"]["trajectory"] == ["N", 5]
    assert "composite" in command("inspect", out).stdout


def test_calibrate_then_export(cnn, photos, tmp_path, command):
    saved = json.loads(
        command("calibrate", cnn, "--data", photos, "-o", tmp_path / "c", *PREPROCESSING, "--json").stdout
    )
    exported = json.loads(
        command("export", cnn, "--calibration", tmp_path / "c", "-o", tmp_path / "out", "--json").stdout
    )
    assert exported["threshold"] == saved["threshold"]


def test_inspect_lists_candidates_and_takes_other_taps(cnn, command):
    assert "*  stage2" in command("inspect", cnn).stdout
    found = json.loads(command("inspect", cnn, "--taps", "stage3,t0", "--json").stdout)
    assert [(tap["name"], tap["shape"]) for tap in found["taps"]] == [
        ("t0", [8, 16, 16]),
        ("stage3", [24, 4, 4]),
        ("logits", [5]),
    ]
    assert "Close names: stage" in command("inspect", cnn, "--taps", "stage9").stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("export missing.onnx --data {photos} -o {out}", "does not exist"),
        ("export resnet50 --data {photos} -o {out}", "timm:NAME"),
        ("export best.pt --data {photos} -o {out}", "--weights best.pt"),
        ("export {cnn} -o {out}", "either --data"),
        ("export {cnn} --data nowhere -o {out}", "nowhere does not exist"),
        ("export {cnn} --data {photos} -o {cnn}", "is a file"),
        ("export {cnn} --data {photos} -o {out} --method best", "Choose from: composite"),
        ("export {cnn} --data {photos} -o {out} --method msp --outputs trajectory", "no trajectory"),
        ("export {cnn} --data {photos} -o {out} --mean 0.5 0.4 --std 1", "3 channel"),
        ("export {cnn} --data {photos} -o {out} --mean 0 --std 1 --resize 8", "Check --resize"),
        ("predict {out} {photos}", "does not exist"),
        ("bench {cnn}", "holds no detector"),
    ],
)
def test_a_mistake_gets_one_message(cnn, photos, tmp_path, command, words, message):
    done = command(*(word.format(cnn=cnn, photos=photos, out=tmp_path / "out") for word in words.split()))
    assert (done.exit_code, done.stdout, done.stderr.count("Error:")) == (1, "", 1)
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


def start(*words, **options):
    return subprocess.Popen(
        [sys.executable, "-m", "edgeood", *map(str, words)], stderr=subprocess.PIPE, text=True, **options
    )


@pytest.mark.sweep
@pytest.mark.parametrize("limit", [5_000, 70_000])
def test_a_disk_that_takes_no_more_gets_a_message(cnn, tmp_path, limit):
    np.save(tmp_path / "data.npy", inputs(1000))
    words = ["export", cnn, "--data", tmp_path / "data.npy", "-o", tmp_path / "out", "--no-cache"]
    process = start(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    messages = process.communicate()[1]
    assert "Free some space" in messages
    assert "Traceback" not in messages
    assert not (tmp_path / "out").exists()


@pytest.mark.sweep
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_export_leaves_nothing(cnn, tmp_path, stop):
    np.save(tmp_path / "data.npy", inputs(8000))
    words = ["export", cnn, "--data", tmp_path / "data.npy", "-o", tmp_path / "out", "--method", "gram", "--no-cache"]
    with start(*words, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        next(line for line in process.stderr if "of disk" in line)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 1
    assert not (tmp_path / "out").exists()


def test_help_imports_no_library_but_click():
    program = "import sys, edgeood.cli.main; sys.exit(len({'numpy', 'PIL', 'onnxruntime'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


@pytest.mark.sweep
def test_the_demo_detects(command):
    result = json.loads(command("demo", "--json").stdout)["evaluate"]
    assert result["in"]["false_alarm_rate"] < 0.1
    assert min(each["auroc"] for each in result["ood"]) > 0.9
