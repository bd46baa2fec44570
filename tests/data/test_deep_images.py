"""Frames of 10 and 12 bits in files of 16, and HEIC."""

import struct
import sys
import zlib

import numpy as np
import pytest
from networks import HALF, pictures
from PIL import Image

import edgeood

FRAMES, FRESH = pictures(60)[0], pictures(10, seed=1)[0]
GREY, FRESH_GREY = FRAMES[..., 0], FRESH[..., 0]


def deepened(frames, depth):
    """With noise in the added bits."""
    return (frames.astype(np.uint16) << depth - 8) + np.random.default_rng(0).integers(
        1 << depth - 8, size=frames.shape, dtype=np.uint16
    )


def write_pngs(folder, frames):
    """By the specification, since Pillow cannot write 16-bit colour."""
    folder.mkdir()
    for index, frame in enumerate(frames):
        chunks = {
            b"IHDR": struct.pack(">IIBBBBB", *frame.shape[1::-1], 16, 2 if frame.ndim == 3 else 0, 0, 0, 0),
            b"IDAT": zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in frame)),
            b"IEND": b"",
        }
        parts = [
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
            for kind, data in chunks.items()
        ]
        (folder / f"{index:03}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))
    return folder


@pytest.mark.sweep
@pytest.mark.parametrize("depth", [8, 10, 12, 16])
@pytest.mark.parametrize(("frames", "fresh"), [(FRAMES, FRESH), (GREY, FRESH_GREY)], ids=["colour", "grey"])
def test_deep_frames_score_as_their_8_bit_versions(detector, cnn, tmp_path, frames, fresh, depth):
    found = detector(cnn, write_pngs(tmp_path / "fit", deepened(frames, depth)), **HALF)
    assert found.description.input.preprocessing.bit_depth == depth
    expected = detector(cnn, frames, **HALF)(fresh).ood_score
    for each in (write_pngs(tmp_path / "fresh", deepened(fresh, depth)), deepened(fresh, depth), fresh):
        np.testing.assert_allclose(found(each).ood_score, expected, atol=1e-3)


def test_the_depth_is_printed_can_be_given_and_is_saved(cnn, tmp_path, command):
    np.save(tmp_path / "deep.npy", deepened(FRAMES, 10))
    words = ["export", cnn, "--mean", 0.5, "--std", 0.5, "-o", tmp_path / "out"]
    assert "10 of 16 bits" in command(*words, "--data", tmp_path / "deep.npy").stdout
    assert "12 of 16 bits" in command(*words, "--data", tmp_path / "deep.npy", "--bit-depth", 12).stdout
    saved = ["--calibration", tmp_path / "out" / "calibration.npz"]
    assert "12 of 16 bits" in command(*words, *saved).stdout
    assert "was made with" in command(*words, *saved, "--bit-depth", 10).stderr
    assert "--bit-depth" in command(*words, "--data", tmp_path / "deep.npy", "--bit-depth", 40).stderr


@pytest.mark.parametrize("kind", ["float32", "uint8"])
def test_a_frame_that_contradicts_the_depth_is_flagged(detector, cnn, kind):
    stray = deepened(FRESH, 16)[:1]
    found = detector(cnn, np.concatenate([stray, deepened(FRAMES, 10)]), input=kind, **HALF)
    assert (found.description.input.preprocessing.bit_depth, found.description.skipped_images) == (10, 1)
    result = found(deepened(FRESH, 12)[0])
    assert result.is_ood
    assert "--bit-depth is 10" in result.errors[0]


def test_heic_is_read_with_its_extra_and_else_names_it(bundle, tmp_path, monkeypatch):
    detector, path = edgeood.load(bundle), tmp_path / "phone.HEIC"
    pytest.importorskip("pillow_heif").from_pillow(Image.fromarray(FRESH[0])).save(path, quality=-1, chroma=444)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        patch.setattr(Image, "registered_extensions", dict)
        with pytest.raises(edgeood.EdgeoodError, match="`heic` extra"):
            detector(path)
    np.testing.assert_allclose(detector(path).logits, detector(FRESH[0]).logits, atol=0.2)
