"""One self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from edgeood.data.datasets import Images
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError
from edgeood.evaluation.sets import ScoredSet
from edgeood.evaluation.tables import Table
from edgeood.files import opens_with, require_replaceable, staged_file
from edgeood.options import StrPath, user_path
from edgeood.progress import printable

THUMBNAILS = 12  # of each set
_SIGNATURE = b"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\""  # in every release's page


def report_path(given: StrPath | None) -> Path | None:
    """Checked at the start of a command, so that no work is lost."""
    if given is None:
        return None
    if (path := user_path(given)).is_dir():
        raise EdgeoodError(f"{path} is a folder. Give the name of a file.")
    require_replaceable(path, lambda each: opens_with(each, _SIGNATURE), "a report of edgeood's")
    return path


@dataclass(frozen=True)
class Report:
    title: str
    table: Table
    notes: Sequence[str]
    sets: Sequence[ScoredSet]  # the in-distribution one first
    method: str
    threshold: float
    layers: Sequence[str]
    spec: InputSpec
    class_names: Sequence[str]

    def write(self, path: Path) -> None:
        from edgeood.evaluation.figures import svg_charts  # matplotlib takes a while to import

        drawn = svg_charts(self.sets, self.method, self.threshold, self.layers)
        charts = {title: _data_url("image/svg+xml", svg) for title, svg in drawn.items()}
        galleries = {f"Worst false alarms in {self.sets[0].name}": self._worst(self.sets[0], flagged=True)}
        galleries |= {f"Worst misses in {each.name}": self._worst(each, flagged=False) for each in self.sets[1:]}
        environment = jinja2.Environment(autoescape=True, finalize=printable, trim_blocks=True)
        template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
        with staged_file(path) as scratch:
            scratch.write_text(template.render(report=self, charts=charts, galleries=galleries), "utf-8")

    def _worst(self, scored: ScoredSet, *, flagged: bool) -> list[dict[str, str | None]]:
        order = np.argsort(-scored.scores if flagged else scored.scores)[:THUMBNAILS]
        return [
            {
                "picture": self._thumbnail(scored, row),
                "name": Path(scored.data.name_of(scored.indices[row])).name,
                "label": self.class_names[scored.predicted[row]] if scored.predicted[row] >= 0 else "not finite",
                "score": f"{scored.scores[row]:.3g}",
            }
            for row in order
            if (scored.scores[row] > self.threshold) == flagged
        ]

    def _thumbnail(self, scored: ScoredSet, row: int) -> str | None:
        """What the network saw. A loader's images are gone by now, and not every input is a picture."""
        steps = self.spec.preprocessing
        if not isinstance(scored.data, Images) or steps is None:
            return None
        (batch,) = scored.data.subset(scored.indices[row : row + 1]).batches(self.spec)
        values = batch.inputs[0] if steps.channels_last else np.moveaxis(batch.inputs[0], 0, -1)
        scale, shift = steps.affine
        pixels = (np.nan_to_num(values[..., ::-1] if steps.channels == "bgr" else values) - shift) / scale
        image = Image.fromarray(np.broadcast_to(pixels.clip(0, 255).round().astype(np.uint8), (*steps.size, 3)))
        image.thumbnail((128, 128))
        image.save(buffer := io.BytesIO(), "JPEG", quality=85)
        return _data_url("image/jpeg", buffer.getvalue())


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
