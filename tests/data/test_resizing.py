from dataclasses import replace

import numpy as np
import pytest
from networks import HALF, pictures
from PIL import Image
from places import RELEASED
from resizers import FILTERS, assert_about_a_level, noise, pillow, steps
from videos import enlarged

import edgeood
from edgeood.data.images.decoding import read_pixels
from edgeood.data.preprocessing import Letterbox
from edgeood.data.resize import WITHOUT_ONNX_RUNTIME, products
from edgeood.data.resize import banded as resizing

V1 = RELEASED / "v1"


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize(
    ("shape", "resized", "corner"),
    [((1080, 1920), (256, 455), (16, 116)), ((500, 375), (341, 256), (58, 16)), ((180, 201), (256, 285), (16, 30))],
)
def test_a_crop_is_within_about_a_level_of_pillows(shape, resized, corner, interpolation):
    picture, (top, left) = noise(*shape, 3), corner
    expected = pillow(picture, resized, interpolation)[top : top + 224, left : left + 224]
    assert_about_a_level(read_pixels(picture, steps((224, 224), (256, 256), interpolation)), expected)


@pytest.mark.parametrize("interpolation", FILTERS)
@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(("shape", "size"), [((480, 640), (61, 99)), ((90, 700), (301, 7)), ((700, 90), (7, 90))])
def test_a_stretch_is_too_up_to_its_edges(shape, size, depth, interpolation):
    picture = noise(*shape, depth).squeeze()
    found = read_pixels(picture, steps(size, None, interpolation, depth=depth))
    assert_about_a_level(found, pillow(picture, size, interpolation))


def test_a_letterbox_is_too():
    picture, expected = noise(720, 1280, 3), np.full((96, 96, 3), 114)
    expected[21:75] = pillow(picture, (54, 96))
    assert_about_a_level(read_pixels(picture, steps((96, 96), letterbox=Letterbox())), expected)


@pytest.mark.parametrize("interpolation", ["bicubic", "lanczos"])
def test_the_overshoot_of_black_on_white_is_clipped_and_does_not_wrap_around(interpolation):
    picture = enlarged(255 * noise(1, 60, 80, 3, high=2), 10)[0]
    off = np.abs(
        read_pixels(picture, steps((150, 200), None, interpolation)) - pillow(picture, (150, 200), interpolation)
    )
    assert off.max() < 35  # Pillow clips between its passes too, but takes them in the other order
    assert np.median(off) <= 1


@pytest.mark.parametrize("level", [0, 1, 128, 255])
@pytest.mark.parametrize("interpolation", [*FILTERS, "opencv"])
def test_a_flat_picture_keeps_its_level(level, interpolation):
    assert (read_pixels(np.full((333, 777, 3), level, np.uint8), steps((50, 400), None, interpolation)) == level).all()


@pytest.mark.parametrize("size", [(40, 56), (300, 400)])
def test_the_pixels_do_not_depend_on_the_form_that_a_picture_comes_in(size, tmp_path):
    picture, how = noise(240, 320, 3), steps(size)
    Image.fromarray(picture).save(tmp_path / "picture.png")
    forms = [
        Image.fromarray(picture),
        tmp_path / "picture.png",
        picture[..., ::-1].copy()[..., ::-1],
        picture[::-1].copy()[::-1],
        np.asfortranarray(picture),
        np.dstack([picture, picture[..., 0]]),
        np.pad(picture, ((3, 3), (5, 5), (0, 0)))[3:-3, 5:-5],
    ]
    for form in forms:
        np.testing.assert_array_equal(read_pixels(form, how), read_pixels(picture, how))


@pytest.mark.parametrize("interpolation", [*FILTERS, "opencv"])
def test_neither_on_onnx_runtime_nor_on_the_strips(interpolation, monkeypatch):
    cases = [
        (noise(*shape, 3), steps((90, 130), None, interpolation)) for shape in [(1080, 1920), (150, 260), (75, 401)]
    ]
    expected = [read_pixels(*case) for case in cases]
    cases = [(picture, replace(how, resizer=WITHOUT_ONNX_RUNTIME)) for picture, how in cases]
    monkeypatch.setattr(products, "_session", None)
    monkeypatch.setattr(resizing, "_STRIP_BYTES", 30_000)
    np.testing.assert_array_equal([read_pixels(*case) for case in cases], expected)


@pytest.mark.parametrize("shape", [(32, 32), (20_000, 9), (2, 20_000)])
def test_a_tiny_picture_and_a_strip_get_pillows_very_pixels(shape):
    picture = noise(*shape, 3)
    np.testing.assert_array_equal(read_pixels(picture, steps((48, 48))), pillow(picture, (48, 48)))


def test_a_released_calibration_keeps_pillows_very_pixels(export):
    frame, exported = noise(480, 640, 3), export(V1 / "cnn.onnx", calibration=V1 / "cnn+energy.npz", **HALF)
    for bundle in (V1 / "bundle", exported):
        detector = edgeood.load(bundle, "cpu")
        expected = detector(pillow(frame, (16, 16), "bilinear").astype(np.uint8))
        np.testing.assert_array_equal(detector(frame).logits, expected.logits)


def test_a_new_bundle_resizes_by_bands_in_calibration_and_prediction_alike(export, cnn):
    frames = enlarged(pictures(40)[0], 13) // 2 + noise(40, 208, 208, 3, high=128)
    out = export(cnn, frames, method="energy", unseen=True, **HALF)
    detector = edgeood.load(out, "cpu")
    assert detector.description.input.preprocessing.resizer == "bands"
    assert np.abs(detector(frames).ood_score - detector.threshold).min() < 1e-5  # it is one of their scores


@pytest.mark.parametrize("kind", ["float32", "uint8"])
@pytest.mark.parametrize("shape", [(16, 16), (3, 16), (240, 320)])
def test_a_single_frame_gets_what_it_gets_in_a_list(detector, cnn, photos, kind, shape):
    found, frame = detector(cnn, photos, method="energy", crop=0.8, input=kind, **HALF), noise(*shape, 3)
    assert found(frame).to_dict() == found([frame])[0].to_dict()
    with pytest.raises(edgeood.EdgeoodError, match="empty"):
        found(frame[:0])
