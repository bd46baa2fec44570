"""What to watch and whom to tell, from the command line and from a YAML file."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from edgeood import names
from edgeood.errors import EdgeoodError

MOST_CAMERAS = 256
_MOST_BYTES = 1_000_000
_A_YEAR = 366 * 86400

_T = TypeVar("_T")
_Count = Annotated[int, msgspec.Meta(ge=1)]
_Rate = Annotated[float, msgspec.Meta(ge=1 / 86400, le=1000)]
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=_A_YEAR)]


class SourceSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    source: str
    every: _Count = 1
    fps: _Rate | None = None
    timeout: Annotated[float, msgspec.Meta(ge=0.1, le=3600)] = names.TIMEOUT
    frozen_after: _Seconds = names.FROZEN_AFTER
    certificate: str | None = None
    camera_format: str | None = None
    camera_size: tuple[_Count, _Count] | None = None
    camera_rate: _Rate | None = None

    def __repr__(self) -> str:
        return type(self).__name__  # the source may hold a password


class CameraSettings(SourceSettings, frozen=True, kw_only=True):
    bundle: str
    name: str | None = None  # by default, the source's
    start_after: _Count = names.START_AFTER
    end_after: _Count = names.END_AFTER
    after: _Seconds | None = None
    health_only: bool = False
    save_flagged: str | None = None
    save_at_most: _Count = names.SAVE_AT_MOST


class WatchSettings(msgspec.Struct, frozen=True, kw_only=True):
    cameras: Annotated[list[CameraSettings], msgspec.Meta(min_length=1, max_length=MOST_CAMERAS)]
    mqtt: str | None = None
    webhook: str | None = None
    metrics: str | None = None
    runtime: str = "auto"
    gpu: Annotated[int, msgspec.Meta(ge=0)] | None = None

    def __repr__(self) -> str:
        return type(self).__name__


def watch_settings(cameras: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> WatchSettings:
    """`options` are the watch's own, and the defaults of all its cameras."""
    own = {name: value for name, value in options.items() if name in WatchSettings.__struct_fields__}
    defaults = {name: value for name, value in options.items() if name not in own}
    listed = []
    for camera in cameras:
        given, whose = {**defaults, **camera}, f"The settings of {camera.get('name', 'the watch')}"
        if "after" in given and given.keys() & {"start_after", "end_after"}:
            raise EdgeoodError("Give an episode's length either in seconds with --after, or in frames.")
        listed.append(checked(given, CameraSettings, whose))
    return checked(own | {"cameras": listed}, WatchSettings, "The settings of the watch")


def read_config(path: Path, options: Mapping[str, Any]) -> WatchSettings:
    """`options` take the place of the file's top-level ones. Its paths count from its own folder."""
    config = _read_yaml(path)
    cameras = config.get("cameras") if isinstance(config, dict) else None
    if not (cameras and isinstance(cameras, dict) and all(isinstance(each, dict) for each in cameras.values())):
        raise EdgeoodError(f"{path} names no cameras. Under `cameras:`, give each a name, a `source` and a `bundle`.")

    def spelled(entries: Mapping[str, Any]) -> dict[str, Any]:
        found = {name.replace("-", "_"): value for name, value in entries.items() if name != "cameras"}
        for name, value in found.items():
            is_path = name in ("bundle", "certificate", "save_flagged", "source") and isinstance(value, str) and value
            if is_path and not (name == "source" and (value.isdecimal() or ":" in value or value.startswith("$"))):
                found[name] = str(path.parent / value)
            elif name == "health_only" and isinstance(value, str):
                found[name] = {"yes": "true", "on": "true", "no": "false", "off": "false"}.get(value.lower(), value)
        return found

    return watch_settings(
        [spelled(each) | {"name": name} for name, each in cameras.items()], spelled(config) | {**options}
    )


def checked(given: Mapping[str, Any], kind: type[_T], whose: str) -> _T:
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:  # it names the setting, and not its value
        raise EdgeoodError(f"{whose} are wrong: {str(error).replace('$.', '')}.") from None


def _read_yaml(path: Path) -> Any:
    """With every value as text, so that a camera may be called 007 or no."""
    import yaml

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            for name, count in Counter(str(key.value) for key, _ in node.value).items():
                if count > 1:
                    raise EdgeoodError(f"{path} has {name} twice in one place. Rename or remove one.")
            return super().construct_mapping(node, deep)

    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise EdgeoodError(f"{path} is no file, or is past the limit of {_MOST_BYTES:,} bytes.")
    try:
        return yaml.load(path.read_bytes(), Loader)
    except yaml.reader.ReaderError:
        raise EdgeoodError(f"{path} is not text in UTF-8. Save it in that encoding.") from None
    except (yaml.YAMLError, RecursionError) as error:  # its own message would quote the line, with any password
        place = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise EdgeoodError(f"{path} is not valid YAML{place}. Check its quotes, and indent with spaces.") from None
