"""The saved calibration. calibration_artifacts/README.md describes the format."""

import json
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.features.second_opinion import SecondOpinion
from edgeood.calibration.held_out.samples import Samples
from edgeood.calibration.threshold.score_probe import ScoreProbe
from edgeood.errors import EdgeoodError, explained
from edgeood.graph.analyse.head import Head
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.preprocess.layout import pixel_layout
from edgeood.heatmap.map import HeatmapStatistics
from edgeood.precision.conversion import Plan
from edgeood.recipe import Recipe
from edgeood.runtime.description import Description
from edgeood.scores import method_for
from edgeood.scores.core.base import Score
from edgeood.scores.verdict.combined import Fitted
from edgeood.storage.records import without_arrays

FORMAT = "edgeood-calibration"
VERSION = 3
CURE = "Copy it again, or make a new one with `edgeood calibrate`."


@dataclass(frozen=True)
class Header:
    """All of a calibration that is not an array."""

    recipe: Recipe
    description: Description
    fingerprint: str  # of the source's weights
    taps: tuple[Tap, ...]  # the logits last, if there are any
    embedding: Tap
    user_chose_taps: bool
    plan: Plan
    # Whether the data held uint8 arrays of the network's size, which only a float32 graph crops. None if not known.
    has_frames: bool | None
    second_opinion: SecondOpinion | None

    @property
    def method(self) -> type[Score]:
        return method_for(self.recipe.method, has_classes=self.description.has_classes)


@dataclass(frozen=True)
class Calibration(Header):
    signature: Array  # the pooled taps for a fixed input, which tell apart networks that share their weights
    fitted: Fitted
    held_out: Array  # scores, from the largest down
    digests: Array  # of the normal images
    rejected_digests: Array
    probe: ScoreProbe | None
    samples: Samples | None  # None if images cannot be added
    heatmap: HeatmapStatistics | None  # if one was asked for
    outdated: dict[str, Array] | None = None  # an older format's samples, until `migrated` has a network for them

    @property
    def scenes(self) -> int:
        """That vouch for its rate."""
        return max(len(self.held_out), self.description.scenes or 0)

    def make_score(self, head: Head | None, whose: object) -> Score:
        """The score as it was calibrated, for a network with this head. `whose` names the file in a message."""
        hidden, logits = (self.taps[:-1], self.taps[-1]) if self.description.has_classes else (self.taps, None)
        pixels = pixel_layout(self.description.input, self.description.input_range)
        anatomy = Anatomy(hidden, logits, self.embedding, head, user_chose_taps=self.user_chose_taps, pixels=pixels)
        score = self.recipe.make_score(
            replace(anatomy, opinion=self.second_opinion.tap if self.second_opinion else None)
        )
        if self.probe is not None:
            self.probe.check(score, self.fitted, self.held_out, whose)
        return score

    def save(self, path: Path) -> None:
        fields, arrays = without_arrays(self)
        text = json.dumps({"format": FORMAT, "version": VERSION, **fields})
        with path.open("wb") as file:
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)


def is_artifact(path: Path) -> bool:
    try:
        return f'"format": "{FORMAT}"'.encode() in read_arrays(path, "header")["header"].tobytes()
    except EdgeoodError:
        return False


def read_arrays(path: Path, *only: str) -> dict[str, Array]:
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Make one with `edgeood calibrate`.")
    if not zipfile.is_zipfile(path):  # NumPy would take it for a pickle, and advise allowing those
        raise EdgeoodError(f"{path} is cut short, or is not a calibration.\n{CURE}")
    with explained(f"{path} is damaged, or is not a calibration", CURE), np.load(path, allow_pickle=False) as archive:
        return {name: np.asarray(archive[name]) for name in only or archive.files}
