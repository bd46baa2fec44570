"""The guard against offline cores, with a stand-in for ONNX Runtime. tests/arm meets the real crash."""

import platform
import sys

import onnxruntime
import pytest

from edgeood import EdgeoodError, ort_library

STAND_IN = """
import atexit, os, pathlib
pathlib.Path(__file__).with_name("tried").touch()
{on_import}
def InferenceSession(*arguments, **options):
    {on_session}
"""


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Returns the file that shows that a child tried the stand-in. This process keeps the real library."""

    def pretend(architecture="aarch64", online="0-7", on_import="pass", on_session="pass"):
        package = tmp_path / "onnxruntime"
        package.mkdir()
        (package / "__init__.py").write_text(STAND_IN.format(on_import=on_import, on_session=on_session))
        (package / "datasets.py").write_text("get_example = str")
        (tmp_path / "present").write_text("0-11\n")
        if online:
            (tmp_path / "online").write_text(f"{online}\n")
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setattr(ort_library, "_CPUS", tmp_path)
        monkeypatch.setattr(platform, "machine", lambda: architecture)
        ort_library.onnxruntime.cache_clear()
        return package / "tried"

    return pretend


@pytest.mark.parametrize("moment", ["on_import", "on_session"])
def test_an_abort_with_cores_off_becomes_an_error_with_its_cures(machine, moment):
    machine(**{moment: "os.abort()"})
    with pytest.raises(EdgeoodError, match=r"(?s)of cores 0-11 only 0-7 are on.*nvpmodel.*1\.27.*unshare"):
        ort_library.onnxruntime()


def test_hiding_cores_is_not_offered_where_their_numbers_have_a_gap(machine):
    machine(online="0,3-5", on_import="os.abort()")
    with pytest.raises(EdgeoodError, match="only 0,3-5 are on") as raised:
        ort_library.onnxruntime()
    assert "unshare" not in str(raised.value)


@pytest.mark.parametrize(
    ("on_import", "warns"), [("pass", False), ("raise ImportError", False), ("atexit.register(os.abort)", True)]
)
def test_a_library_that_does_not_crash_on_loading_is_not_refused(machine, caplog, on_import, warns):
    tried = machine(on_import=on_import)
    assert ort_library.onnxruntime() is onnxruntime
    assert tried.exists()
    assert ("may crash as it exits" in caplog.text) == warns


@pytest.mark.parametrize("kind", [{"architecture": "x86_64"}, {"online": "0-11"}, {"online": None}], ids=str)
def test_other_machines_start_no_child(machine, kind):
    tried = machine(on_import="os.abort()", **kind)
    assert ort_library.onnxruntime() is onnxruntime
    assert not tried.exists()


@pytest.mark.parametrize(("name", "value"), [("executable", None), ("executable", "/no/python"), ("frozen", True)])
def test_a_program_with_no_interpreter_to_start_goes_ahead(machine, monkeypatch, name, value):
    machine(on_import="os.abort()")
    monkeypatch.setattr(sys, name, value, raising=False)
    assert ort_library.onnxruntime() is onnxruntime
