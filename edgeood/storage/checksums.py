"""Digests of files, and the one that an exported graph carries of itself."""

import hashlib
import mmap
from pathlib import Path

from edgeood.errors import EdgeoodError

SEAL_KEY = "edgeood_sha256"
BLANK_SEAL = "0" * 64
_BEFORE_SEAL = f'"{SEAL_KEY}": "'.encode()


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def seal(graph: Path) -> None:
    """Fill in the blank in the graph's metadata with the digest of all else in the file, and of its weight files."""
    with graph.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
        place = _place_of_seal(content)
        assert place is not None
        content[place] = _digest_around(content, place, graph.parent)


def check_seal(graph: Path) -> None:
    """Damaged weights still make a valid ONNX file. A version 1 graph has no seal, and its metadata says so."""
    if not graph.stat().st_size:
        return
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        place = _place_of_seal(content)
        if place is not None and content[place] != _digest_around(content, place, graph.parent):
            raise EdgeoodError(
                f"{graph} is damaged, or was changed after its export, so its threshold may not hold.\n"
                "Copy or export it again."
            )


def _place_of_seal(content: mmap.mmap) -> slice | None:
    start = content.rfind(_BEFORE_SEAL)  # the metadata comes last
    return None if start < 0 else slice(start + len(_BEFORE_SEAL), start + len(_BEFORE_SEAL) + len(BLANK_SEAL))


def _digest_around(content: mmap.mmap, place: slice, folder: Path) -> bytes:
    with memoryview(content) as view:
        digest = hashlib.sha256(view[: place.start])
        digest.update(view[place.stop :])
    for weights in sorted(folder.glob("*.????????.data")):
        if content.find(weights.name.encode(errors="replace")) >= 0:
            digest.update(sha256(weights).encode())
    return digest.hexdigest().encode()
