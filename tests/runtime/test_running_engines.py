"""Running engines. Each test runs on a real GPU, where there is one, and on a stand-in for the driver and TensorRT."""

from concurrent.futures import ThreadPoolExecutor

import networks
import numpy as np
import pytest
from networks import HALF, inputs, normalised, pictures

import edgeood
from edgeood.runtime.tensorrt import cuda


@pytest.fixture(autouse=True, params=[pytest.param("real", marks=pytest.mark.gpu), "stand-in"])
def _gpu(request):
    if request.param == "stand-in":
        request.getfixturevalue("stand_in")


CASES = [
    *((family, "composite", precision) for family in ("cnn", "vit") for precision in ("fp32", "fp16", "int8")),
    ("cnn", "projection", "fp16"),
    ("cnn", "gram", "fp16"),
]


@pytest.mark.sweep
@pytest.mark.parametrize(("family", "method", "precision"), CASES)
def test_an_engine_gives_the_graphs_scores_and_verdicts(export, request, family, method, precision):
    out = export(request.getfixturevalue(family), inputs(200), method=method, precision=precision, engine=True)
    batch = np.concatenate([inputs(190, seed=1), normalised(networks.outliers(10))])  # past the engine's 32
    batch[5:8, 0, 0, 0] = np.nan, np.inf, -np.inf
    found, expected = edgeood.load(out, "tensorrt")(batch), edgeood.load(out, "cpu")(batch)
    tolerance = 2e-3 if precision == "fp32" else 0.15
    np.testing.assert_allclose(found.ood_score, expected.ood_score, atol=tolerance, rtol=tolerance)
    assert np.mean(found.is_ood == expected.is_ood) >= (0.995 if precision == "fp32" else 0.97)
    assert found.is_ood[5:8].all()


def test_an_engine_takes_uint8_frames(export, cnn):
    out = export(cnn, pictures(100)[0], input="uint8", engine=True, **HALF)
    found, expected = (edgeood.load(out, runtime)(pictures(9, seed=1)[0]) for runtime in ("tensorrt", "cpu"))
    np.testing.assert_allclose(found.ood_score, expected.ood_score, atol=2e-3)


def test_an_engine_takes_changing_batch_sizes_from_several_threads(export, cnn):
    out = export(cnn, inputs(100), engine=True, outputs=["p_value", "trajectory"])
    engine, graph = edgeood.load(out, "tensorrt"), edgeood.load(out, "cpu")
    batches = [inputs(size, seed=seed) for seed, size in enumerate([1, 1, 1, 1, 7, 7, 7, 40, 96, 1, 1, 1] * 3)]
    with ThreadPoolExecutor(3) as pool:
        for results in (list(map(engine, batches)), pool.map(engine, batches)):
            for found, expected in zip(results, map(graph, batches), strict=True):
                np.testing.assert_allclose(found.logits, expected.logits, atol=1e-3)
                np.testing.assert_allclose(found.trajectory, expected.trajectory, atol=1e-3)
                np.testing.assert_allclose(found.p_value, expected.p_value, atol=0.02)


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_an_updated_engine_gives_the_graphs_reasons_and_maps(export, cnn, precision):
    out = export(cnn, pictures(200)[0], engine=True, precision=precision, outputs=["reason", "heatmap"], **HALF)
    site, examples = pictures(30, seed=1)[0] // 2, pictures(20, seed=3)[0]
    assert edgeood.update(out, data=site, reject=examples).engine.difference.same_verdicts == 1
    frames = np.concatenate([pictures(40, seed=5)[0], site, examples, networks.outliers(10), site // 20])
    found, expected = (edgeood.load(out, runtime)(frames) for runtime in ("tensorrt", "cpu"))
    assert np.mean([ours == theirs for ours, theirs in zip(found.reason, expected.reason, strict=True)]) >= 0.97
    np.testing.assert_allclose(found.heatmap, expected.heatmap, atol=0.1, rtol=0.05)


def test_the_calling_thread_keeps_its_context(export, cnn):
    def use_and_drop():
        before = int(cuda.call("cuCtxGetCurrent"))
        edgeood.load(export(cnn, inputs(20), engine=True), "tensorrt")(inputs(3))
        return before, int(cuda.call("cuCtxGetCurrent"))

    with ThreadPoolExecutor(1) as pool:  # a new thread has none
        before, after = pool.submit(use_and_drop).result()
    assert before == after


def test_calibration_runs_on_tensorrt(cnn, tmp_path):
    on_gpu, on_cpu = (edgeood.export(cnn, inputs(100), tmp_path, runtime=runtime) for runtime in ("tensorrt", "cpu"))
    assert on_gpu["runtime"] == "tensorrt"
    assert on_gpu["threshold"] == pytest.approx(on_cpu["threshold"], abs=0.01)
