"""Getting the pictures of frames and boxes, which are parts of a file."""

from pathlib import Path
from typing import Any

from PIL import Image

from edgeood.data.images.decoding import read_full_size
from edgeood.data.labels.boxes import Crop
from edgeood.data.preprocessing import InputSpec
from edgeood.data.video.frames import Frame, FrameReader
from edgeood.errors import UnreadableImageError


class Cutter:
    """Neighbours share the decoding of their file, so it serves one thread, which should ask in order."""

    def __init__(self, spec: InputSpec) -> None:
        self._spec, self._frames = spec, FrameReader()
        self._last: tuple[str, Image.Image] | None = None

    def picture(self, item: Any) -> Any:
        """A frame's or a box's picture, or the error that says why it has none. Any other item stays as it is."""
        try:
            if isinstance(item, Frame):
                return self._frames.picture(item)
            if isinstance(item, Crop):
                if self._last is None or self._last[0] != item.path:
                    self._last = item.path, read_full_size(Path(item.path), self._spec.require_preprocessing())
                return item.of(self._last[1])
        except UnreadableImageError as error:
            return error
        return item

    def close(self) -> None:
        self._frames.close()
