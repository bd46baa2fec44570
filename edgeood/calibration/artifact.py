"""The saved calibration. calibration_artifacts/README.md describes the format."""

import json
import zipfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.layout import pixel_layout
from edgeood.calibration.migration import from_version_1
from edgeood.calibration.samples import Samples
from edgeood.calibration.score_probe import ScoreProbe
from edgeood.errors import EdgeoodError, explained
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.head import Head
from edgeood.graph.taps import Tap
from edgeood.precision.conversion import Plan
from edgeood.recipe import Recipe
from edgeood.records import RecordReader
from edgeood.runtime.description import Description
from edgeood.scores.base import Score, Statistics

FORMAT = "edgeood-calibration"
VERSION = 2
_STATISTIC, _SAMPLE, _HEATMAP = "statistics/", "samples/", "heatmap/"
_CURE = "Copy it again, or make a new one with `edgeood calibrate`."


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


@dataclass(frozen=True)
class Calibration(Header):
    signature: Array  # the pooled taps for a fixed input, which tell apart networks that share their weights
    statistics: Statistics
    held_out: Array  # scores, from the largest down
    digests: Array  # of the normal images
    # Version 1 has none of these.
    rejected_digests: Array
    probe: ScoreProbe | None
    samples: Samples | None
    heatmap: Statistics  # empty if the network cannot have one

    def make_score(self, head: Head | None, whose: object) -> Score:
        """The score as it was calibrated, for a network with this head. `whose` names the file in a message."""
        hidden, logits = (self.taps[:-1], self.taps[-1]) if self.description.has_classes else (self.taps, None)
        anatomy = Anatomy(hidden, logits, self.embedding, head, user_chose_taps=self.user_chose_taps)
        anatomy = replace(anatomy, pixels=pixel_layout(self.description.input, self.description.input_range))
        score = self.recipe.make_score(anatomy)
        if self.probe is not None:
            self.probe.check(score, self.statistics, self.held_out, whose)
        return score

    def save(self, path: Path) -> None:
        header = asdict(Header(**{name: getattr(self, name) for name in Header.__dataclass_fields__}))
        text = json.dumps({"format": FORMAT, "version": VERSION, **header})
        arrays: dict[str, Any] = {f"{_STATISTIC}{name}": value for name, value in self.statistics.items()}
        arrays |= {f"{_HEATMAP}{name}": value for name, value in self.heatmap.items()}
        if self.samples is not None:
            arrays |= {f"{_SAMPLE}{name}": value for name, value in self.samples.to_arrays().items()}
        arrays["rejected_digests"] = self.rejected_digests
        arrays |= {"signature": self.signature, "held_out": self.held_out, "digests": self.digests}
        if self.probe is not None:
            arrays |= {"probe/features": self.probe.features, "probe/scores": self.probe.scores}
        with path.open("wb") as file:
            np.savez(file, header=np.frombuffer(text.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        arrays, damaged = _read_arrays(path), f"{path} is damaged, or is not a calibration"
        with explained(damaged, _CURE, catching=KeyError):
            record = RecordReader(arrays["header"].tobytes(), path, VERSION, damaged, _CURE)
            fields = from_version_1(record.fields) if record.version == 1 else record.fields
            signature, held_out, digests = (arrays[name] for name in ("signature", "held_out", "digests"))
            probe = ScoreProbe(arrays["probe/features"], arrays["probe/scores"]) if "probe/scores" in arrays else None
            samples = Samples.from_arrays(sampled) if (sampled := _under(_SAMPLE, arrays)) else None
        return cls(
            **vars(record.convert(fields, Header)),
            signature=signature,
            statistics=_under(_STATISTIC, arrays),
            held_out=held_out,
            digests=digests,
            rejected_digests=arrays.get("rejected_digests", digests[:0]),
            probe=probe,
            samples=samples,
            heatmap=_under(_HEATMAP, arrays),
        )


def is_artifact(path: Path) -> bool:
    try:
        return f'"format": "{FORMAT}"'.encode() in _read_arrays(path, "header")["header"].tobytes()
    except EdgeoodError:
        return False


def _under(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): each for name, each in arrays.items() if name.startswith(prefix)}


def _read_arrays(path: Path, *only: str) -> dict[str, Array]:
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Make one with `edgeood calibrate`.")
    if not zipfile.is_zipfile(path):  # NumPy would take it for a pickle, and advise allowing those
        raise EdgeoodError(f"{path} is cut short, or is not a calibration.\n{_CURE}")
    with explained(f"{path} is damaged, or is not a calibration", _CURE), np.load(path, allow_pickle=False) as archive:
        return {name: np.asarray(archive[name]) for name in only or archive.files}
