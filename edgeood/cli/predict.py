"""`edgeood predict`."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from edgeood.cli.spreadsheet import csv_line
from edgeood.progress import log, printable

if TYPE_CHECKING:
    from edgeood.data.datasets.batches import Images
    from edgeood.data.datasets.saving import Saver
    from edgeood.runtime.detector import Detector

Form = Literal["table", "json", "csv"]

_LINE = "{:7} {:>9}  {:>6}  {:>10}  {:36}  {:11}  {:29}  {}"


def print_predictions(
    detector: "Detector", inputs: Sequence[str], form: Form, *, every: int = 1, copy_flagged: str | None = None
) -> int:
    """Print a line an image as results come, and return how many images could not be read."""
    total = flagged = refused = unreadable = 0
    for row in _rows(detector, inputs, every, copy_flagged):
        if "error" in row:
            log.warning("Cannot read %s", row["error"])
        for line in _lines(row, form, is_first=not total):
            click.echo(line)
        total, flagged, unreadable = total + 1, flagged + row["is_ood"], unreadable + ("error" in row)
        refused += not (row["is_ood"] or row["is_accepted"])
    log.info(
        "%d of %d images flagged%s, on %s",
        flagged,
        total,
        f" and {refused} more refused" * bool(refused),
        detector.runtime,
    )
    return unreadable


def _rows(detector: "Detector", inputs: Sequence[str], every: int, folder: str | None) -> Iterator[dict[str, Any]]:
    import numpy as np

    from edgeood.data.datasets.footage import in_parts
    from edgeood.data.datasets.opening import list_images
    from edgeood.data.datasets.saving import Saver

    # Neighbouring files and folders share batches. All are opened first, so that a mistake shows at once.
    groups: list[Any] = []
    for is_array, run in groupby(inputs, key=lambda name: name.lower().endswith(".npy")):
        files = list(run)
        groups += files if is_array else [files]
    opened = [(group, list_images(group, detector.description.input.shape)) for group in groups]
    saver = None if folder is None else Saver(folder)
    for group, images in opened:
        if saver and not any(map(saver.holds, inputs)):
            images = _without_copies(images, saver)
        parts = in_parts(images, every)
        scored = (pair for part in parts for pair in zip(part.items, detector.stream(part), strict=True))
        for index, (item, result) in enumerate(scored):
            row = result.to_dict() | {"path": result.path or f"{group}[{index}]"}
            if result.trajectory is not None:
                row["trajectory"] = [value if np.isfinite(value) else None for value in result.trajectory.tolist()]
            if result.boxes is not None:
                row["boxes"] = result.boxes.to_dicts()
            if saver:
                source = Path(result.path or (group if isinstance(group, str) else "array")).stem
                stem = source if result.path else f"{source}-{index:06}"
                row["copy"] = _copy(item, stem, saver) if result.is_ood and not result.errors else None
            yield row | ({"error": result.errors[0]} if result.errors else {})


def _without_copies(images: "Images", saver: "Saver") -> "Images":
    """Where the folder lies inside an input, an earlier run's copies would count twice."""
    import numpy as np

    kept = [row for row in range(images.count) if not ((path := images.path(row)) and saver.holds(path))]
    if len(kept) == images.count:
        return images
    log.info("Passing over the %d files in %s", images.count - len(kept), saver.folder)
    return images.subset(np.array(kept, np.int64))


def _copy(item: Any, stem: str, saver: "Saver") -> str:
    return item if isinstance(item, str) and saver.holds(item) else str(saver.save(item, stem))


def _lines(row: dict[str, Any], form: Form, *, is_first: bool) -> list[str]:
    if form == "json":
        return [json.dumps(row)]
    if form == "table":
        header = _LINE.format("Verdict", "Score", "Doubt", "Confidence", "Label", "Cause", "Reason", "Path")
        return [header] * is_first + [printable(_table_line(row))]
    cells = {name: value for name, value in row.items() if name not in ("trajectory", "boxes", "error")}
    cells |= {f"trajectory_{layer}": value for layer, value in enumerate(row.get("trajectory", ()))}
    cells["error"] = row.get("error")
    return [csv_line(cells)] * is_first + [csv_line(cells.values())]


def _table_line(row: dict[str, Any]) -> str:
    verdict = "error" if "error" in row else "OOD" if row["is_ood"] else "ok" if row["is_accepted"] else "refused"
    label = row["label"]
    if not row["is_accepted"]:
        label = ("unknown" if row["is_ood"] else "unsure") + f" (best guess: {label})" * bool(label)
    place = row["path"] + ("" if row["frame"] is None else f" frame {row['frame']}")
    place += "" if row["time"] is None else f", {row['time']:.2f} s"
    score, confidence = f"{row['ood_score']:.3g}", "-" if row["confidence"] is None else f"{row['confidence']:.1%}"
    doubt = "-" if row["doubt"] is None or row["label"] is None else f"{row['doubt']:.2f}"
    why = row["cause"] or "-", row["reason"] or "-"
    return _LINE.format(verdict, score, doubt, confidence, label or "-", *why, place)
