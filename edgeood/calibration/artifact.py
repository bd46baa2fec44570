"""The saved calibration. calibration_artifacts/README.md describes the format."""

import json
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.calibration.threshold import alarm_rank
from edgeood.errors import EdgeoodError, explained
from edgeood.graph.anatomy import Anatomy
from edgeood.graph.precision import Plan
from edgeood.graph.taps import Tap
from edgeood.names import WORST_SCORE
from edgeood.options import GramOptions
from edgeood.runtime.metadata import Description, require_known_version
from edgeood.scores.base import Statistics

FORMAT = "edgeood-calibration"
VERSION = 2
_STATISTIC = "statistics/"
_CURE = "Copy it again, or make a new one with `edgeood calibrate`."


@dataclass(frozen=True)
class Calibration:
    description: Description
    fingerprint: str  # of the source's weights
    signature: Array  # the pooled taps for fixed inputs, which tell apart networks that share their weights
    logits_output: str | None
    anatomy: Anatomy  # its head and candidates are not saved
    plan: Plan
    gram: GramOptions | None
    statistics: Statistics
    held_out: Array  # scores, from the largest down
    digests: Array  # of the calibration images

    def save(self, path: Path) -> None:
        header = {
            "format": FORMAT,
            "version": VERSION,
            "description": asdict(self.description),
            "fingerprint": self.fingerprint,
            "logits_output": self.logits_output,
            "taps": [asdict(tap) for tap in self.anatomy.taps],
            "embedding": asdict(self.anatomy.embedding),
            "user_chose_taps": self.anatomy.user_chose_taps,
            "plan": asdict(self.plan),
            "gram": self.gram and asdict(self.gram),
        }
        arrays: dict[str, Any] = {f"{_STATISTIC}{name}": value for name, value in self.statistics.items()}
        arrays |= {"signature": self.signature, "held_out": self.held_out, "digests": self.digests}
        with path.open("wb") as file:
            np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: Path) -> "Calibration":
        with _reading(path), np.load(path, allow_pickle=False) as archive:
            header = _header(archive, path)
            embedding, *hidden, logits = (
                Tap(**{**tap, "shape": tuple(tap["shape"])}) for tap in (header["embedding"], *header["taps"])
            )
            names = [name for name in archive.files if name.startswith(_STATISTIC)]
            return cls(
                description=Description.from_json(header["description"]),
                fingerprint=header["fingerprint"],
                signature=archive["signature"],
                logits_output=header["logits_output"],
                anatomy=Anatomy(tuple(hidden), logits, embedding, None, user_chose_taps=header["user_chose_taps"]),
                plan=Plan(**header["plan"]),
                gram=header["gram"] and GramOptions(**header["gram"]),
                statistics={name.removeprefix(_STATISTIC): archive[name] for name in names},
                held_out=archive["held_out"],
                digests=archive["digests"],
            )


def threshold_for(held_out: Array, rate: float) -> tuple[float, float]:
    """The threshold, and the false-alarm rate to expect of it."""
    threshold = float(held_out[alarm_rank(len(held_out), rate) - 1])
    if threshold >= np.float32(WORST_SCORE):
        raise EdgeoodError("The scores of many calibration images overflow. Check the preprocessing and the weights.")
    return threshold, (int(np.sum(held_out > threshold)) + 1) / (len(held_out) + 1)


def is_artifact(path: Path) -> bool:
    try:
        with _reading(path), np.load(path, allow_pickle=False) as archive:
            return bool(json.loads(archive["header"].tobytes())["format"] == FORMAT)
    except EdgeoodError:
        return False


def _reading(path: Path) -> Any:
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Make one with `edgeood calibrate`.")
    if not zipfile.is_zipfile(path):  # NumPy would take it for a pickle, and advise allowing those
        raise EdgeoodError(f"{path} is cut short, or is not a calibration.\n{_CURE}")
    return explained(f"{path} is damaged, or is not a calibration", _CURE)


def _header(archive: Any, path: Path) -> Any:
    header = json.loads(archive["header"].tobytes())
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    require_known_version(path, header["version"], VERSION)
    return header
