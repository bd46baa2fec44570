"""Where stored features are kept between runs."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from edgeood import __version__
from edgeood.progress import log

KEPT_BYTES = 10_000_000_000  # of other runs' features


def cache_root() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgeood"
    return Path(os.environ.get("EDGEOOD_CACHE") or default) / "features"


@contextmanager
def cache_folder(*identity: object) -> Iterator[Path]:
    """A folder for this run alone. It is the same one whenever `identity` is, and temporary if any part is None."""
    root: Path | None = cache_root()
    try:
        cache_root().mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        log.warning("Features will not be kept for later runs (%s). Set EDGEOOD_CACHE to a writable folder.", error)
        root = None
    if root is None or None in identity:
        with tempfile.TemporaryDirectory(prefix="edgeood-", dir=root) as temporary:
            yield Path(temporary)
        return
    folder = root / hashlib.sha256(repr((__version__, *identity)).encode()).hexdigest()[:32]
    with FileLock(folder.with_suffix(".lock"), is_singleton=True):
        folder.mkdir(exist_ok=True)
        os.utime(folder)
        _evict(root)
        yield folder


def _evict(root: Path) -> None:
    """Remove the folders used longest ago, unless some run holds them."""
    kept = 0
    with suppress(FileNotFoundError):  # another run is tidying too
        folders = [path for path in root.iterdir() if re.fullmatch(r"[0-9a-f]{32}", path.name)]
        for folder in sorted(folders, key=lambda path: -path.stat().st_mtime)[1:]:
            kept += sum(file.stat().st_size for file in folder.iterdir())
            if kept > KEPT_BYTES:
                with suppress(Timeout), FileLock(folder.with_suffix(".lock"), timeout=0):
                    shutil.rmtree(folder)
