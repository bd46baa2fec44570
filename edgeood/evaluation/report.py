"""One self-contained HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeood.data.datasets.batches import Images
from edgeood.data.preprocessing import InputSpec
from edgeood.evaluation.pages import data_url, page_path, thumbnail, write_page
from edgeood.evaluation.sets import ScoredSet
from edgeood.evaluation.tables import Table
from edgeood.options import StrPath

THUMBNAILS = 12  # of each set


def report_path(given: StrPath | None) -> Path | None:
    return None if given is None else page_path(given)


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
    lead: tuple[Table, Sequence[str]] | None = None  # a table and notes before the others

    def write(self, path: Path) -> None:
        from edgeood.evaluation.figures import svg_charts  # matplotlib takes a while to import

        drawn = svg_charts(self.sets, self.method, self.threshold, self.layers)
        charts = {title: data_url("image/svg+xml", svg) for title, svg in drawn.items()}
        galleries = {f"Worst false alarms in {self.sets[0].name}": self._worst(self.sets[0], flagged=True)}
        galleries |= {f"Worst misses in {each.name}": self._worst(each, flagged=False) for each in self.sets[1:]}
        write_page(path, "report.html", report=self, charts=charts, galleries=galleries)

    def _worst(self, scored: ScoredSet, *, flagged: bool) -> list[dict[str, str | None]]:
        order = np.argsort(-scored.scores if flagged else scored.scores)[:THUMBNAILS]
        return [
            {
                "picture": self._thumbnail(scored, row),
                "name": Path(scored.data.name_of(scored.indices[row])).name,
                "label": self._label(scored.predicted[row]),
                "score": f"{scored.scores[row]:.3g}",
            }
            for row in order
            if (scored.scores[row] > self.threshold) == flagged
        ]

    def _label(self, index: int) -> str | None:
        if not self.class_names:
            return None
        return self.class_names[index] if index >= 0 else "not finite"

    def _thumbnail(self, scored: ScoredSet, row: int) -> str | None:
        """What the network saw. A loader's images are gone by now, and not every input is a picture."""
        steps = self.spec.preprocessing
        if not isinstance(scored.data, Images) or steps is None:
            return None
        (batch,) = scored.data.subset(scored.indices[row : row + 1]).batches(self.spec)
        return thumbnail(batch.inputs[0], steps, 128)
