from dataclasses import asdict

import msgspec
import numpy as np
import pytest
from PIL import Image

from edgeood import EdgeoodError
from edgeood.data.images.decoding import read_pixels
from edgeood.data.preprocessing import Letterbox, Preprocessing


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)


def steps(size, interpolation="opencv", **more):
    return Preprocessing(size, size, False, (0.0,) * 3, (1.0,) * 3, interpolation, **more)


# A picture's size, the network's, and where Ultralytics' LetterBox puts it: top, left, height, width.
PLACES = [
    ((1080, 1920), (640, 640), (140, 0, 360, 640)),
    ((375, 500), (64, 96), (0, 5, 64, 85)),
    ((10, 23), (64, 64), (18, 0, 28, 64)),
    ((128, 5), (64, 64), (0, 31, 64, 2)),
    ((1, 900), (64, 64), (31, 0, 1, 64)),
    ((64, 61), (64, 64), (0, 1, 64, 61)),
]


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("shape", "size", "place"), PLACES)
def test_a_letterbox_holds_the_whole_picture_and_pads_the_rest(shape, size, place, centred):
    picture, (top, left, height, width) = noise(*shape, 3), place
    expected = Image.new("RGB", size[::-1], (7, 7, 7))
    expected.paste(Image.fromarray(picture).resize((width, height), Image.BICUBIC), (left, top) if centred else (0, 0))
    found = read_pixels(picture, steps(size, "bicubic", letterbox=Letterbox(7, centred)))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(1080, 1920), (96, 128), (7, 5), (1, 1), (48, 301)])
def test_opencv_interpolation_is_within_a_level_of_opencv(shape):
    cv2, picture = pytest.importorskip("cv2"), noise(*shape, 3)
    expected = cv2.resize(picture, (64, 48), interpolation=cv2.INTER_LINEAR)
    np.testing.assert_allclose(read_pixels(picture, steps((48, 64))).astype(int), expected, atol=1)


def test_opencv_interpolation_reads_a_large_jpeg_in_full(tmp_path):
    cv2 = pytest.importorskip("cv2")
    Image.fromarray(noise(800, 800, 3)).save(tmp_path / "large.jpg")
    with Image.open(tmp_path / "large.jpg") as whole:
        expected = cv2.resize(np.asarray(whole), (24, 24))
    np.testing.assert_allclose(read_pixels(tmp_path / "large.jpg", steps((24, 24))).astype(int), expected, atol=1)


def test_a_letterbox_survives_being_stored_and_is_described():
    given = steps((48, 64), letterbox=Letterbox(0, centred=False))
    assert Preprocessing(**asdict(given)) == msgspec.convert(asdict(given), Preprocessing) == given
    assert given.describe().startswith("scale to fit 48x64 (opencv), pad with 0 at the bottom and right, rgb")


@pytest.mark.parametrize("value", [-1, 256, 0.5])
def test_padding_must_be_a_pixel_value(value):
    with pytest.raises(EdgeoodError, match="0 to 255"):
        Letterbox(value)


def test_a_letterbox_cannot_be_cropped():
    with pytest.raises(EdgeoodError, match="crops nothing"):
        Preprocessing((48, 48), (64, 64), True, (0.0,) * 3, (1.0,) * 3, letterbox=Letterbox())
