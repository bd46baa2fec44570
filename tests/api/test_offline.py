"""edgeood makes no network call and queues none. Each program here has an empty home, and no network to reach."""

import json
import os
import shutil
import subprocess
import sys
from textwrap import dedent

import pytest
from places import HELPERS

NO_NETWORK = ["unshare", "--map-root-user", "--net"]
NO_ATTEMPTS = {"python": [], "kernel": 0}


@pytest.fixture(scope="module", autouse=True)
def _needs_a_namespace():
    if not shutil.which("unshare") or subprocess.run([*NO_NETWORK, "true"], capture_output=True).returncode:
        pytest.skip("this machine cannot make a network namespace with unshare")


@pytest.fixture
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def attempts_of(home, tmp_path):
    def run(program, *arguments, **variables):
        # Nothing is inherited: CI=true silences ONNX Runtime, and HF_HUB_OFFLINE would hide a call to the hub.
        environment = {"PATH": os.environ["PATH"], "HOME": str(home), **variables}
        watch = [sys.executable, HELPERS / "network_watch.py", dedent(program), *arguments]
        done = subprocess.run([*NO_NETWORK, *watch], env=environment, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run


def written(home):
    """Files, apart from edgeood's own cache."""
    return [path for path in home.rglob("*") if path.is_file() and home / ".cache/edgeood" not in path.parents]


def test_the_watch_sees_a_connection(attempts_of):
    found = attempts_of("""
        import socket
        with socket.create_server(("", 0)) as server, socket.socket() as client:
            client.connect_ex(("127.0.0.1", server.getsockname()[1]))
    """)
    assert (len(found["python"]), found["kernel"]) == (1, 1)


@pytest.mark.sweep
def test_exporting_and_predicting_leave_nothing_but_the_cache(attempts_of, home, cnn, photos):
    program = """
        import sys, edgeood
        edgeood.export(sys.argv[1], sys.argv[2], "out", mean=[0.5], std=[0.5], precision="int8", runtime="cpu")
        edgeood.load("out", "cpu")(sys.argv[2])
    """
    assert attempts_of(program, cnn, photos) == NO_ATTEMPTS
    assert (home / ".cache/edgeood").is_dir()
    assert written(home) == []


@pytest.mark.parametrize("variables", [{}, {"ORT_DISABLE_TELEMETRY": ""}], ids=["unset", "empty"])
def test_it_holds_when_other_code_imports_onnxruntime_after_edgeood(attempts_of, home, variables):
    assert attempts_of("import edgeood, onnxruntime", **variables) == NO_ATTEMPTS
    assert written(home) == []


def test_a_user_may_ask_for_the_telemetry(attempts_of):
    attempts_of("import os, edgeood; assert os.environ['ORT_DISABLE_TELEMETRY'] == '0'", ORT_DISABLE_TELEMETRY="0")


def test_no_session_is_queued_when_onnxruntime_was_imported_before_edgeood(attempts_of, home):
    # ONNX Runtime reports about one session in a hundred, so it takes this many to be sure of one.
    program = """
        import shutil, onnxruntime.datasets
        from edgeood import ort_library
        path = shutil.copy(onnxruntime.datasets.get_example("sigmoid.onnx"), "trade-secret.onnx")
        for _ in range(1500):
            ort_library.onnxruntime().InferenceSession(path)
    """
    attempts_of(program)
    assert [path for path in written(home) if b"trade-secret" in path.read_bytes()] == []


def test_a_forked_child_can_exit(attempts_of, bundle):
    program = """
        import os, signal, sys, edgeood
        edgeood.load(sys.argv[1], "cpu")
        if (child := os.fork()) == 0:
            signal.alarm(60)  # so that a hang ends
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0, "the child hung, or crashed"
    """
    assert attempts_of(program, bundle) == NO_ATTEMPTS


@pytest.mark.sweep
def test_torch_models_with_local_weights_need_no_network(attempts_of, home, tmp_path):
    torch, timm, torchvision, transformers = map(pytest.importorskip, ["torch", "timm", "torchvision", "transformers"])
    torch.save(timm.create_model("test_resnet", num_classes=5).state_dict(), tmp_path / "timm.pt")
    torch.save(torchvision.models.resnet18(num_classes=5).state_dict(), tmp_path / "torchvision.pt")
    config = transformers.ConvNextConfig(hidden_sizes=[8, 16], depths=[1, 1], num_stages=2, num_labels=3)
    transformers.ConvNextForImageClassification(config).save_pretrained(tmp_path / "folder")
    transformers.ConvNextImageProcessor(size={"shortest_edge": 32}).save_pretrained(tmp_path / "folder")
    program = """
        import edgeood
        edgeood.inspect("timm:test_resnet", weights="timm.pt")
        edgeood.inspect("torchvision:resnet18", weights="torchvision.pt")
        edgeood.inspect("hf:folder")
    """
    assert attempts_of(program) == NO_ATTEMPTS
    assert written(home) == []
