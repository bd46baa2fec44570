import networks
import numpy as np
import onnx_ir as ir
import pytest
from networks import HALF, pictures
from PIL import Image
from test_resizing import FILTERS, assert_about_a_level, noise, pillow, steps
from videos import enlarged

import edgeood
from edgeood.bundle.bundle import Bundle
from edgeood.data.images import read_pixels
from edgeood.data.preprocessing import Letterbox
from edgeood.graph import io
from edgeood.graph.builder import Builder
from edgeood.graph.frames import take_frames, without_frames
from edgeood.runtime.engine_builder import build_engine

CASES = {
    "crop": ((1080, 1920), steps((56, 56), (64, 64))),
    "upright crop": ((301, 200), steps((123, 150), (150, 150), "lanczos")),
    "stretch": ((240, 320), steps((300, 33), None, "bilinear")),
    "one axis": ((240, 320), steps((240, 100))),
    "crop alone": ((256, 300), steps((224, 224), (256, 256))),
    "letterbox": ((720, 1280), steps((96, 96), None, "opencv", letterbox=Letterbox())),
    "padded after": ((640, 480), steps((64, 96), None, "nearest", letterbox=Letterbox(3, centred=False))),
    "grey": ((480, 640), steps((28, 28), None, "hamming", depth=1)),
}


def with_front(how, size, channels="rgb"):
    """Before a network that returns its pixels."""
    op, shape = Builder.empty(), [*how.size, how.depth]
    op.output("pixels", op.float32(op.input("image", shape, ir.DataType.UINT8)), shape)
    return take_frames(op.model, how, size, channels)


def pixels_of(model, frames):
    return networks.run(ir.to_proto(model), np.ascontiguousarray(frames))["pixels"]


@pytest.fixture(scope="module")
def fused(export, cnn, photos):
    return Bundle.open(export(cnn, photos, input="uint8", crop=0.8, interpolation="bicubic", **HALF))


@pytest.mark.parametrize("resizer", ["bands", "pillow"])
@pytest.mark.parametrize("interpolation", FILTERS)
def test_the_graph_resizes_and_crops_as_pillow_does(interpolation, resizer):
    frame, how = noise(375, 500, 3), steps((224, 224), (256, 256), interpolation, resizer=resizer)
    found, expected = pixels_of(with_front(how, (375, 500)), frame[None])[0], pillow(frame, (256, 341), interpolation)
    assert_about_a_level(found, expected[16:240, 58:282])
    if resizer == "pillow":
        assert np.abs(found - expected[16:240, 58:282]).mean() < 0.02


@pytest.mark.parametrize("channels", ["rgb", "bgr", "gray"])
@pytest.mark.parametrize("case", CASES)
def test_it_gives_the_very_pixels_that_python_does(case, channels):
    size, how = CASES[case]
    frames = noise(2, *size, 1 if channels == "gray" else 3)
    found = pixels_of(with_front(how, size, channels), frames[..., ::-1] if channels == "bgr" else frames)
    np.testing.assert_array_equal(found, [read_pixels(each, how) for each in frames])


def test_a_tiny_frame_is_enlarged_as_pillow_does():
    frame = noise(9, 13, 3)
    found = pixels_of(with_front(steps((40, 40)), (9, 13)), frame[None])[0]
    np.testing.assert_allclose(found, Image.fromarray(frame).resize((40, 40), Image.Resampling.BICUBIC), atol=1)


def test_a_frame_gets_the_calibrated_score_and_the_front_comes_off_again(fused, tmp_path):
    frames = enlarged(pictures(6, seed=1)[0], 15)[:, :180] // 2 + noise(6, 180, 240, 3, high=128)
    how, expected = fused.description.input.preprocessing, edgeood.load(fused.path, "cpu")(frames)
    io.save(take_frames(fused.graph, how, (180, 240), "bgr"), path := tmp_path / "model.onnx")
    found = networks.run(path, frames[..., ::-1].copy())
    np.testing.assert_allclose(found["ood_score"][:, 0], expected.ood_score, rtol=1e-4, atol=1e-4)

    stripped = without_frames(io.load(path))
    assert [node.name for node in stripped.graph] == [node.name for node in fused.graph.graph]
    assert stripped.graph.initializers.keys() == fused.graph.graph.initializers.keys()
    small = pictures(3, seed=2)[0]
    np.testing.assert_equal(networks.run(ir.to_proto(stripped), small), networks.run(fused.path, small))


def test_another_size_replaces_the_front():
    how, frames = steps((20, 20)), noise(1, 200, 300, 3)
    again = take_frames(with_front(how, (480, 640), "bgr"), how, (200, 300))
    np.testing.assert_array_equal(pixels_of(again, frames), pixels_of(with_front(how, (200, 300)), frames))


def test_a_frame_has_a_size():
    with pytest.raises(edgeood.EdgeoodError, match="cannot be 0x640"):
        with_front(steps((20, 20)), (0, 640))


@pytest.mark.parametrize("case", CASES)
def test_the_front_builds_in_tensorrt(case):
    size, how = CASES[case]
    assert b"pixels" in build_engine(with_front(how, size, "bgr"), None, max_batch=2).plan


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_so_does_a_whole_detector(export, cnn, photos, precision):
    target = {"target": "tensorrt"} if precision == "int8" else {}
    bundle = Bundle.open(export(cnn, photos, input="uint8", precision=precision, **target, **HALF))
    graph = take_frames(bundle.graph, bundle.description.input.preprocessing, (1080, 1920))
    assert b"ood_score" in build_engine(graph, None).plan
