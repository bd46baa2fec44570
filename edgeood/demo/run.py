"""`edgeood demo`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeood.api import bench, evaluate, export
from edgeood.demo.images import PREPROCESSING, digits, unfamiliar
from edgeood.options import StrPath
from edgeood.results import DemoResult
from edgeood.storage.scratch import scratch_folder

MODEL = Path(__file__).with_name("digits.onnx")


def demo(out: StrPath | None = None) -> DemoResult:
    """Export, evaluate and time the demo's model. The bundle is kept only if `out` is given."""
    parts = digits()
    options: dict[str, Any] = {**PREPROCESSING, "cache": False, "runtime": "cpu"}
    with scratch_folder() as temporary:
        folder = temporary if out is None else out
        exported = export(MODEL, parts["calibration"], folder, unseen=True, **options)
        return DemoResult(
            export=replace(exported, files=[]) if out is None else exported,
            evaluate=evaluate(folder, parts["test"], unfamiliar(parts), runtime="cpu"),
            bench=bench(folder, batch_sizes=(1, 16), seconds=1.0, runtime="cpu"),
        )
