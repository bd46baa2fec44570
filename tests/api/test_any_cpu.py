"""One INT8 file gives the same verdicts on CPUs with and without VNNI. qemu plays a CPU without."""

import platform
import shutil
import subprocess
import sys

import networks
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from networks import inputs
from onnx import numpy_helper
from onnxruntime import quantization

import edgeood
from edgeood.precision.engine_form import engine_form

# A user's own program, with ONNX Runtime's default settings.
PROGRAM = """
import sys, numpy, onnxruntime
batch = numpy.load(sys.argv[1])
for path in sys.argv[2:]:
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    numpy.savez(path + ".npz", *session.run(None, {"image": batch}))
"""
SYMMETRIC = {"activation_type": quantization.QuantType.QInt8, "per_channel": True}
FOREIGN = {
    "qdq": {"activation_type": quantization.QuantType.QUInt8, "per_channel": True},
    "operators": {"activation_type": quantization.QuantType.QUInt8, "quant_format": quantization.QuantFormat.QOperator},
    "int32 biases": {**SYMMETRIC, "extra_options": {"ActivationSymmetric": True}},
    "float weights": {**SYMMETRIC, "extra_options": {"ActivationSymmetric": True, "AddQDQPairToWeight": True}},
}


@pytest.fixture(scope="module")
def foreign(cnn, tmp_path_factory):
    def quantise(form):
        class Reader(quantization.CalibrationDataReader):
            batches = iter([{"image": inputs(100)}])

            def get_next(self):
                return next(self.batches, None)

        path = tmp_path_factory.mktemp("foreign") / "int8.onnx"
        quantization.quantize_static(cnn, path, Reader(), **FOREIGN[form])
        return path

    return {form: quantise(form) for form in FOREIGN}


@pytest.mark.sweep
@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86")
def test_int8_gives_the_same_scores_without_vnni(export, cnn, vit, foreign, tmp_path):
    ours = [
        export(model, inputs(200), precision="int8", target=target)
        for model in (cnn, vit)
        for target in ("cpu", "tensorrt")
    ]
    graphs = [out / "model.onnx" for out in [*ours, *(export(path, inputs(200)) for path in foreign.values())]]
    batch = inputs(60, seed=1)
    np.save(tmp_path / "batch.npy", batch)
    haswell = ["qemu-x86_64", "-cpu", "Haswell-v4", sys.executable, "-c", PROGRAM, tmp_path / "batch.npy"]
    subprocess.run([*haswell, *graphs, foreign["qdq"]], check=True, capture_output=True)

    for path in graphs:
        here, (_, scores, verdicts, *_) = networks.run(path, batch), np.load(f"{path}.npz").values()
        # A float layer that adds in another order can move a value across a rounding step, but only rarely.
        assert np.median(np.abs(scores - here["ood_score"])) < 1e-4
        np.testing.assert_array_equal(verdicts, here["is_ood"])
    # The emulated CPU does saturate on full-range weights.
    (saturated,) = np.load(f"{foreign['qdq']}.npz").values()
    assert np.median(np.abs(saturated - networks.run_unfused(foreign["qdq"], batch)["scores"])) > 0.01


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_two_products_of_a_weight_and_a_byte_fit_16_bits(export, cnn, target):
    graph = onnx.load(export(cnn, inputs(20), precision="int8", target=target) / "model.onnx").graph
    weights = [each for each in map(numpy_helper.to_array, graph.initializer) if each.dtype == np.int8]
    assert 30_000 < 2 * 255 * max(np.abs(each.astype(int)).max() for each in weights) < 2**15


@pytest.mark.sweep
@pytest.mark.parametrize("form", ["qdq", "int32 biases", "float weights"])
def test_a_foreign_graph_keeps_its_values(export, foreign, form):
    out = export(foreign[form], inputs(20))
    found, expected = (networks.run_unfused(path, inputs(9, seed=1)) for path in (out / "model.onnx", foreign[form]))
    np.testing.assert_array_equal(found["logits"], expected["scores"])


@pytest.mark.parametrize("form", ["int32 biases", "float weights"])
def test_a_foreign_symmetric_graph_builds_with_the_same_values(export, foreign, form):
    out = export(foreign[form], inputs(20), engine=True)
    assert edgeood.load(out, "cpu").description.target == "tensorrt"
    assert b"ood_score" in (out / "model.engine").read_bytes()
    respelled = ir.to_proto(engine_form(ir.load(out / "model.onnx")))
    found, expected = (networks.run_unfused(each, inputs(9, seed=1)) for each in (respelled, foreign[form]))
    np.testing.assert_allclose(found["logits"], expected["scores"], atol=1e-5)
