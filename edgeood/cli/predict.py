"""`edgeood predict`."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from edgeood.progress import log, printable

if TYPE_CHECKING:
    from edgeood.runtime.detector import Detector


def print_predictions(detector: "Detector", inputs: Sequence[str], as_json: bool) -> int:
    """Print a line an image as results come, and return how many images could not be read."""
    total = flagged = unreadable = 0
    for row in _rows(detector, inputs):
        total, flagged, unreadable = total + 1, flagged + row["is_ood"], unreadable + ("error" in row)
        if "error" in row:
            log.warning("Cannot read %s", row["error"])
        click.echo(json.dumps(row) if as_json else printable(_line(row)))
    log.info("%d of %d images flagged, on %s", flagged, total, detector.runtime)
    return unreadable


def _rows(detector: "Detector", inputs: Sequence[str]) -> Iterator[dict[str, Any]]:
    import numpy as np

    from edgeood.data.opening import open_data

    # Neighbouring files and folders share batches. All are opened first, so that a mistake shows at once.
    groups: list[Any] = []
    for is_array, run in groupby(inputs, key=lambda name: name.lower().endswith(".npy")):
        files = list(run)
        groups += files if is_array else [files]
    opened = [(group, open_data(group, detector.description.input.shape)) for group in groups]
    for group, data in opened:
        for index, result in enumerate(detector.stream(data)):
            row = result.to_dict() | {"path": result.path or f"{group}[{index}]"}
            if result.trajectory is not None:
                row["trajectory"] = [value if np.isfinite(value) else None for value in result.trajectory.tolist()]
            yield row | ({"error": result.errors[0]} if result.errors else {})


def _line(row: dict[str, Any]) -> str:
    verdict = "error" if "error" in row else "OOD" if row["is_ood"] else "ok"
    return f"{verdict:5} {row['ood_score']:9.3g}  {row['confidence']:6.1%}  {row['label'] or '-':24}  {row['path']}"
