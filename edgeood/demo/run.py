"""`edgeood demo`."""

import tempfile
from pathlib import Path
from typing import Any

from edgeood.demo.images import PREPROCESSING, digits, unfamiliar
from edgeood.options import StrPath
from edgeood.pipelines.bench import bench
from edgeood.pipelines.evaluate import evaluate
from edgeood.pipelines.export import export

MODEL = Path(__file__).with_name("digits.onnx")


def demo(out: StrPath | None = None) -> dict[str, Any]:
    """Export, evaluate and time the demo's model. The bundle is kept only if `out` is given."""
    parts = digits()
    options: dict[str, Any] = {**PREPROCESSING, "cache": False, "runtime": "cpu"}
    with tempfile.TemporaryDirectory(prefix="edgeood-") as temporary:
        folder = out or temporary
        return {
            "export": export(MODEL, parts["calibration"], folder, **options) | ({} if out else {"files": []}),
            "evaluate": evaluate(folder, parts["test"], unfamiliar(parts), runtime="cpu"),
            "bench": bench(folder, batch_sizes=(1, 16), seconds=1.0, runtime="cpu"),
        }
