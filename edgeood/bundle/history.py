"""A bundle's earlier versions, each in a zip file beside it, for `update --undo`."""

import re
import zipfile
from pathlib import Path

from edgeood import names
from edgeood.errors import EdgeoodError, explained
from edgeood.graph.core import io
from edgeood.storage.files import remove_with

KEPT_VERSIONS = 3
_ARCHIVE = re.compile(r"model\.undo-(\d+)\.zip")


def replace_bundle(folder: Path, scratch: Path, *, keep_earlier: bool) -> None:
    """Have the staged bundle take the place of the folder's, if that has one."""
    graph, archives = folder / names.MODEL_FILE, _archives(folder)
    if keep_earlier and graph.is_file():
        with zipfile.ZipFile(
            scratch / f"model.undo-{max(archives, default=0) + 1}.zip", "w", strict_timestamps=False
        ) as archive:
            for name in _files_of(folder):
                archive.write(folder / name, name)
        remove_with(scratch, [archives[number].name for number in sorted(archives, reverse=True)[KEPT_VERSIONS - 1 :]])
    remove_with(scratch, io.own_weight_files(graph))


def unpack_earlier(folder: Path, scratch: Path) -> list[str]:
    """Stage the folder's last earlier version. Returns the files that go if that is to take the present one's place."""
    if not (archives := _archives(folder)):
        raise EdgeoodError(f"{folder} holds no earlier version, so there is nothing to undo.")
    path = archives[max(archives)]
    with (
        explained(f"{path} is damaged", "Remove it to go back to the version before it."),
        zipfile.ZipFile(path) as archive,
    ):
        archive.extractall(scratch, [name for name in archive.namelist() if _is_part_of_a_bundle(name)])
    return [path.name, *_files_of(folder)]


def _archives(folder: Path) -> dict[int, Path]:
    return {int(found[1]): path for path in folder.glob("*.zip") if (found := _ARCHIVE.fullmatch(path.name))}


def _files_of(folder: Path) -> list[str]:
    wanted = [*names.BUNDLE_FILES, *io.own_weight_files(folder / names.MODEL_FILE)]
    return [name for name in wanted if (folder / name).is_file()]


def _is_part_of_a_bundle(name: str) -> bool:
    return name in names.BUNDLE_FILES or bool(io.WEIGHTS_FILE.fullmatch(name))
