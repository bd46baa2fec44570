import networks
import numpy as np
import onnx_ir as ir
import pytest
from networks import HALF
from PIL import Image
from resizers import FILTERS, assert_about_a_level, noise, pillow, steps

from edgeood.bundle.bundle import Bundle
from edgeood.data.images.decoding import read_pixels
from edgeood.data.preprocessing import Letterbox
from edgeood.graph.core.builder import Builder
from edgeood.graph.preprocess.frames import take_frames
from edgeood.runtime.tensorrt.builder import build_engine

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


@pytest.mark.parametrize("case", CASES)
def test_the_front_builds_in_tensorrt(case):
    size, how = CASES[case]
    assert b"pixels" in build_engine(with_front(how, size, "bgr"), None, max_batch=2).plan


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_so_does_a_whole_detector(export, cnn, photos, precision):
    target = {"target": "tensorrt"} if precision == "int8" else {}
    bundle = Bundle.open(export(cnn, photos, input="uint8", precision=precision, **target, **HALF))
    graph = take_frames(bundle.graph, bundle.description.input.preprocessing, (1080, 1920))
    assert b"ood_score" in build_engine(graph, None).plan
