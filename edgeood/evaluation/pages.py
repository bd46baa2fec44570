"""What the self-contained HTML pages share."""

import base64
import io
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from edgeood.arrays import Array
from edgeood.data.preprocessing import Preprocessing
from edgeood.errors import EdgeoodError
from edgeood.options import StrPath, user_path
from edgeood.progress import printable
from edgeood.storage.files import opens_with, require_replaceable, staged_file

_SIGNATURE = b"content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\""  # in every release's page


def page_path(given: StrPath) -> Path:
    """Checked at the start of a command, so that no work is lost."""
    if (path := user_path(given)).is_dir():
        raise EdgeoodError(f"{path} is a folder. Give the name of a file.")
    require_replaceable(path, lambda each: opens_with(each, _SIGNATURE), "a report of edgeood's")
    return path


def write_page(path: Path, template: str, **values: Any) -> None:
    text = files(__package__).joinpath(template).read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, finalize=printable, trim_blocks=True)
    with staged_file(path) as scratch:
        scratch.write_text(environment.from_string(text).render(**values), "utf-8")


def thumbnail(values: Array, steps: Preprocessing, side: int) -> str:
    """What the network saw, from one of its inputs."""
    values = values.reshape(steps.shape)
    values = values if steps.channels_last else np.moveaxis(values, 0, -1)
    scale, shift = steps.affine
    pixels = (np.nan_to_num(values[..., ::-1] if steps.channels == "bgr" else values) - shift) / scale
    image = Image.fromarray(np.broadcast_to(pixels.clip(0, 255).round().astype(np.uint8), (*steps.size, 3)))
    image.thumbnail((side, side))
    return image_url(image, "jpeg", quality=85)


def image_url(image: Image.Image, kind: str, **options: Any) -> str:
    image.save(buffer := io.BytesIO(), kind, **options)
    return data_url(f"image/{kind}", buffer.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
