"""Where features and converted models are kept between runs."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout

from edgeood.names import VERSION
from edgeood.progress import log
from edgeood.storage.scratch import clear_abandoned, scratch_folder

KEPT_BYTES = 10_000_000_000  # of other runs' features


def cache_root() -> Path:
    return Path(os.environ.get("EDGEOOD_CACHE") or platformdirs.user_cache_dir("edgeood")) / "features"


@contextmanager
def cache_folder(*identity: object) -> Iterator[Path]:
    """A folder for this run alone. It is the same one whenever `identity` is, and temporary if any part is None.

    It is locked for the block, so never hold two: runs that take them in opposite orders would wait for ever.
    """
    root = _writable_root()
    if root is None or None in identity:
        with scratch_folder(root) as temporary:
            yield temporary
        return
    folder = root / hashlib.sha256(repr((VERSION, *identity)).encode()).hexdigest()[:32]
    with FileLock(folder.with_suffix(".lock")):
        is_new = not folder.exists()
        folder.mkdir(exist_ok=True)
        os.utime(folder)
        clear_abandoned(root)
        if is_new:
            _evict(root)
        yield folder


def kept(make: Callable[[], bytes], *identity: object) -> bytes:
    """What `make` gave for this identity, in this run or an earlier one."""
    with cache_folder(*identity) as folder:
        # A file is named after its own digest, so a damaged or half-written one is passed over.
        for path in folder.glob("*.kept"):
            if hashlib.sha256(content := path.read_bytes()).hexdigest() == path.stem:
                return content
        content = make()
        path = folder / f"{hashlib.sha256(content).hexdigest()}.kept"
        try:
            path.write_bytes(content)
        except OSError as error:  # a full cache need not stop the work
            path.unlink(missing_ok=True)
            log.warning("A result will not be kept for later runs (%s).", error)
        return content


def _writable_root() -> Path | None:
    root = cache_root()
    try:
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        log.warning("Features will not be kept for later runs (%s). Set EDGEOOD_CACHE to a writable folder.", error)
        return None
    return root


def _evict(root: Path) -> None:
    """Remove the folders used longest ago, unless a run is filling them. One that is reading has its files open."""
    kept = 0
    with suppress(FileNotFoundError):  # another run is evicting too
        folders = [path for path in root.iterdir() if re.fullmatch(r"[0-9a-f]{32}", path.name)]
        for folder in sorted(folders, key=lambda path: -path.stat().st_mtime)[1:]:
            kept += sum(file.stat().st_size for file in list(os.scandir(folder)))
            if kept > KEPT_BYTES:
                with suppress(Timeout), FileLock(folder.with_suffix(".lock"), timeout=0):
                    shutil.rmtree(folder, ignore_errors=True)
