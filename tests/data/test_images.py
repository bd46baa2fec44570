import json
import struct
import zlib

import numpy as np
import pytest
from networks import HALF, pictures
from PIL import Image

import edgeood
from edgeood.data.datasets.folders import find_images
from edgeood.data.images.decoding import read_pixels
from edgeood.data.preprocessing import Preprocessing
from edgeood.errors import UnreadableImageError

AS_IT_IS = Preprocessing((12, 20), (12, 20), False, (0.5,) * 3, (0.5,) * 3)
UPRIGHT = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)
GREY = UPRIGHT[..., 0]

# What a camera stores for each value of the orientation tag, from the EXIF standard's table.
STORED = {
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.swapaxes(0, 1),
    6: np.rot90(UPRIGHT),
    7: UPRIGHT[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(UPRIGHT, -1),
}


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied_once(tmp_path, orientation, suffix):
    exif, path = Image.Exif(), tmp_path / f"photo.{suffix}"
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation]).save(path, exif=exif)
    np.testing.assert_array_equal(read_pixels(path, AS_IT_IS), UPRIGHT)
    with Image.open(path) as opened:
        for _ in range(2):  # the caller's image is left as it was
            np.testing.assert_array_equal(read_pixels(opened, AS_IT_IS), UPRIGHT)


def palette_image():
    image = Image.frombytes("P", (20, 12), bytes(range(240)))
    image.putpalette(UPRIGHT.tobytes())
    return image


KINDS = {
    "rgb.bmp": (Image.fromarray(UPRIGHT), {}, UPRIGHT),
    "rgb.webp": (Image.fromarray(UPRIGHT), {"lossless": True}, UPRIGHT),
    "rgb.TIF": (Image.fromarray(UPRIGHT), {}, UPRIGHT),
    "alpha.png": (Image.fromarray(np.dstack([UPRIGHT, GREY])), {}, UPRIGHT),
    "cmyk.tiff": (Image.frombytes("CMYK", (20, 12), np.dstack([255 - UPRIGHT, 0 * GREY]).tobytes()), {}, UPRIGHT),
    "palette.png": (palette_image(), {"transparency": bytes(range(240))}, UPRIGHT),
    "grey.png": (Image.fromarray(GREY), {}, GREY[..., None]),
    "grey and alpha.png": (Image.fromarray(UPRIGHT[..., :2]), {}, GREY[..., None]),
    "16 bits.png": (Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY[..., None]),
    "16 bits.tiff": (Image.fromarray((GREY.astype(np.uint16) * 257).astype(">u2")), {}, GREY[..., None]),
    "16 bits.pgm": (Image.fromarray(GREY.astype(np.uint16) * 257), {}, GREY[..., None]),
    "1 bit.png": (Image.fromarray(GREY > 127), {}, 255 * (GREY[..., None] > 127)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_file_gives_the_same_pixels(tmp_path, name):
    image, options, expected = KINDS[name]
    image.save(tmp_path / name, **options)
    np.testing.assert_array_equal(read_pixels(tmp_path / name, AS_IT_IS), np.broadcast_to(expected, UPRIGHT.shape))


def test_float_pixels_are_refused_and_not_clipped(tmp_path):
    Image.fromarray(GREY.astype(np.float32) / 255).save(tmp_path / "float.tiff")
    with pytest.raises(UnreadableImageError, match="no agreed range"):
        read_pixels(tmp_path / "float.tiff", AS_IT_IS)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_000, 60_000])
def test_a_huge_image_is_refused_from_its_header(tmp_path, side):
    Image.fromarray(UPRIGHT).save(tmp_path / "huge.png")
    content = (tmp_path / "huge.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    (tmp_path / "huge.png").write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(UnreadableImageError, match="limit"):
        read_pixels(tmp_path / "huge.png", AS_IT_IS)


def test_a_folder_as_cameras_and_desktops_leave_it(tmp_path):
    root, elsewhere = tmp_path / "my photos", tmp_path / "elsewhere"
    images = ["a/IMG_1.JPG", "a/deep/er/2.Png", "b c/猫 3.webp", "top.jpeg"]
    clutter = [".DS_Store", "a/._IMG_1.JPG", "a/Thumbs.db", "a/labels.txt", "a/IMG_1.xml", ".thumbnails/1.png"]
    for path in [*(root / name for name in images + clutter), elsewhere / "4.bmp"]:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (root / "linked").symlink_to(elsewhere)
    (root / "a" / "loop").symlink_to(root)
    assert sorted(find_images(root)) == sorted(str(root / name) for name in [*images, "linked/4.bmp"])


def test_an_empty_folder_and_a_single_image(export, cnn, write_folder):
    with pytest.raises(edgeood.EdgeoodError, match="No images in"):
        export(cnn, write_folder([]), **HALF)
    with pytest.raises(edgeood.EdgeoodError, match="1 calibration image cannot"):
        export(cnn, write_folder(pictures(1)[0]), **HALF)


@pytest.fixture
def partly_broken(write_folder):
    folder = write_folder(pictures(40)[0])
    (folder / "0000 cut.png").write_bytes((folder / "0000.png").read_bytes()[:200])
    (folder / "0020 empty.jpg").touch()
    (folder / "0030 dangling.jpg").symlink_to(folder / "gone")
    return folder


def test_unreadable_images_do_not_lose_a_calibration(detector, cnn, partly_broken, caplog):
    found, clean = detector(cnn, partly_broken, **HALF), detector(cnn, pictures(40)[0], **HALF)
    assert (found.description.images, found.description.skipped_images) == (40, 3)
    assert found.description.threshold == pytest.approx(clean.description.threshold, rel=1e-4)
    assert "0000 cut.png" in caplog.text


def test_unreadable_images_are_never_in_distribution(bundle, partly_broken, command):
    done = command("predict", bundle, partly_broken, partly_broken / "missing.png", "--json")
    rows = list(map(json.loads, done.stdout.splitlines()))
    broken = [row for row in rows if "error" in row]
    assert (done.exit_code, len(rows), len(broken)) == (1, 44, 4)
    assert all(row["is_ood"] and row["label"] is None and row["path"] in done.stderr for row in broken)

    result = edgeood.load(bundle)(partly_broken)
    assert [each.path for each in result if each.errors] == [row["path"] for row in broken[:3]]
    assert result.is_ood[list(result.errors)].all()
    with pytest.raises(edgeood.EdgeoodError, match="empty"):
        edgeood.load(bundle)(partly_broken / "0020 empty.jpg")


def test_a_large_jpeg_decoded_at_a_fraction_differs_only_by_rounding(tmp_path):
    Image.fromarray(UPRIGHT).resize((1600, 1200)).save(tmp_path / "large.jpg", quality=95)
    steps = Preprocessing((56, 56), (64, 64), True, (0.5,) * 3, (0.5,) * 3, "bicubic")
    with Image.open(tmp_path / "large.jpg") as whole:
        expected = np.asarray(whole.resize((85, 64), Image.Resampling.BICUBIC).crop((14, 4, 70, 60)))
    np.testing.assert_allclose(read_pixels(tmp_path / "large.jpg", steps).astype(int), expected, atol=3)


def test_a_thin_strip_is_cropped_without_growing_huge():
    strip = np.zeros((2, 2_000_000, 3), np.uint8)  # resized whole, it would take 200 GB
    strip[:, 999_990:1_000_010] = 200
    steps = Preprocessing((224, 224), (256, 256), True, (0.5,) * 3, (0.5,) * 3)
    np.testing.assert_array_equal(read_pixels(strip, steps), np.full((224, 224, 3), 200))
