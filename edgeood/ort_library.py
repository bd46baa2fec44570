"""Importing ONNX Runtime. Nothing else in edgeood imports it first, so that serving an engine never does."""

import os
import platform
import re
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from edgeood.errors import NotInstalledError
from edgeood.progress import log

_CPUS = Path("/sys/devices/system/cpu")
# Some releases die in the import, and older ones in their first session. The arguments are the parent's sys.path.
_TRIAL = """
import sys
sys.path[:] = sys.argv[1:]
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
import onnxruntime.datasets
onnxruntime.InferenceSession(onnxruntime.datasets.get_example("sigmoid.onnx"), providers=["CPUExecutionProvider"])
print("survived", flush=True)
"""


@cache
def onnxruntime() -> Any:
    _check_offline_cores()
    library = import_module("onnxruntime")
    if os.environ.get("ORT_DISABLE_TELEMETRY") != "0":
        # The variable that `import edgeood` sets comes too late for a program that had imported ONNX Runtime before.
        library.disable_telemetry_events()
    return library


def _check_offline_cores() -> None:
    """On Arm, ONNX Runtime before 1.27 sizes a table by the cores that are online, and indexes it by those present.

    That happens while the library loads, before any option can be set, and it aborts the process. Whether it does
    depends on the build and on the order in which the cores get listed, so a child process tries it first.
    """
    if platform.machine() != "aarch64" or not sys.executable or getattr(sys, "frozen", False):
        return
    try:
        online, present = ((_CPUS / name).read_text().strip() for name in ("online", "present"))
        if online == present:
            return
        trial = subprocess.run([sys.executable, "-c", _TRIAL, *map(str, sys.path)], capture_output=True)
    except OSError:
        return
    if trial.returncode >= 0:  # not killed by a signal; the real import tells any other failure better
        return
    if b"survived" not in trial.stdout:
        raise NotInstalledError(_offline_cores_message(online, present))
    # A build without bounds checks writes past the table, and dies only when it frees it.
    log.warning("This process may crash as it exits. %s", _offline_cores_message(online, present))


def _offline_cores_message(online: str, present: str) -> str:
    lines = [
        f"This ONNX Runtime crashes on Arm when cores are switched off, and of cores {present} only {online} are on.",
        "Switch them all on (on a Jetson: sudo nvpmodel -m 0), or use onnxruntime 1.27 or later, on Python 3.11.",
    ]
    if re.fullmatch(r"0(-\d+)?", online):  # with a gap in the numbers, the last core would still be past the table
        hide = f"mount --bind {_CPUS / 'online'} {_CPUS / 'present'}"
        lines.append(f"Or hide the others from one command: unshare -rm sh -c '{hide} && exec \"$@\"' - edgeood ...")
    return "\n".join(lines)
