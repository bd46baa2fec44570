"""What an exported graph says about itself, in its ONNX metadata."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from edgeood.data.classes import Classes
from edgeood.data.preprocessing import InputSpec, Preprocessing
from edgeood.errors import EdgeoodError, explained
from edgeood.names import METADATA_KEY, MODEL_FILE

VERSION = 2


@dataclass(frozen=True)
class Description:
    model: str
    method: str
    precision: str
    target: str | None  # the one runtime family that an integer graph suits
    top1_agreement: float | None  # with float32
    input: InputSpec
    classes: Classes
    taps: tuple[str, ...]
    trajectory_layers: tuple[str, ...]
    images: int
    skipped_images: int
    labels: str
    classes_without_images: tuple[int, ...]
    false_alarm_rate: float
    expected_false_alarm_rate: float
    threshold: float
    input_range: tuple[float, float] | None = None  # of the calibration inputs, where no preprocessing tells it

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps({"version": VERSION, **asdict(self)})}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], path: Path) -> "Description":
        if METADATA_KEY not in metadata:
            raise EdgeoodError(f"{path} holds no detector. Make one with `edgeood export {path} --data DIR -o OUT`.")
        with explained(f"The metadata of {path} is damaged", "Export it again."):
            fields = json.loads(metadata[METADATA_KEY])
            require_known_version(path, fields.pop("version"), VERSION)
            return cls.from_json(fields)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Description":
        found = _frozen(fields)
        steps = found["input"].pop("preprocessing")
        spec = InputSpec(**found["input"], preprocessing=steps and Preprocessing(**steps))
        return cls(**{**found, "input": spec, "classes": Classes(**found["classes"])})

    def summary(self) -> dict[str, Any]:
        """For printing: the counts of the long lists, not the lists."""
        fields = {name: value for name, value in asdict(self).items() if name != "classes"}
        missing = [self.classes.names[index] for index in self.classes_without_images]
        count = len(self.classes.names)
        return {**fields, "classes": count, "classes_covered": count - len(missing), "classes_without_images": missing}


def model_path(bundle: Path) -> Path:
    """The graph of an exported folder, or the file itself."""
    path = bundle / MODEL_FILE if bundle.is_dir() else bundle
    if not path.is_file():
        raise EdgeoodError(f"{path} does not exist. Give the folder that `edgeood export` wrote.")
    return path


def require_known_version(path: Path, version: int, newest: int) -> None:
    if version > newest:
        raise EdgeoodError(
            f"{path} is from a newer edgeood: its format is version {version}, and this one reads up to {newest}.\n"
            "Upgrade edgeood."
        )


def _frozen(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _frozen(inner) for name, inner in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list | tuple) else value
