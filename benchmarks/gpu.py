"""Every check that needs a GPU, on TensorRT or TensorRT-RTX, or else on ONNX Runtime's CUDA provider.

It downloads nothing, and exits non-zero on a miss. With TensorRT it first runs the tests marked `gpu`, which take the
`test` extra. Then a full-size network with random weights, in each precision: its verdicts against the CPU's, as
exported and after an update, what is not finite, fused / forward, and eager PyTorch with the method of Dadalto et al.
`--runtime cpu` rehearses all that without a GPU. It needs the `torch` extra.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from common import heading, row

import edgeood
from edgeood.ort_library import onnxruntime
from edgeood.runtime.backends import BACKENDS
from edgeood.runtime.tensorrt.builder import require_builder
from edgeood.runtime.tensorrt.library import tensorrt_version
from edgeood.timing import interleave, ratio

MOST_OVERHEAD = {1: 1.05, 32: 1.03}
LEAST_SPEED_UP = 5
LEAST_SAME_VERDICTS = 0.97
CLASSES = 10
TAPS = ["layer1", "layer2", "layer3", "layer4", "global_pool", "fc"]  # the paper's


def made_up_images(count, seed):
    """Noisy copies of one coarse pattern a class, already normalised."""
    patterns = torch.randn(CLASSES, 3, 2, 2, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(count) % CLASSES
    noise = torch.randn(count, 3, 224, 224, generator=torch.Generator().manual_seed(seed))
    return torch.nn.functional.interpolate(patterns[labels], 224, mode="bilinear") + 0.3 * noise, labels


def classifier(name, images, labels):
    """Random weights, but with live statistics and a fitted head: INT8 rightly refuses a network that only guesses."""
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=CLASSES).to(images.device)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            layer.weight.clamp_(min=0.1)  # timm starts each residual branch at zero
    model.train()(images)
    embeddings = model.eval().forward_head(model.forward_features(images), pre_logits=True)
    centre = embeddings.mean(dim=0)
    means = torch.stack([embeddings[labels == label].mean(dim=0) for label in range(CLASSES)]) - centre
    model.fc.weight.copy_(10 * means / means.square().sum(dim=1, keepdim=True))
    model.fc.bias.copy_(-model.fc.weight @ centre)
    return model


class EagerProjection:
    """Algorithms 1 and 2 of the paper, with forward hooks, as a research library runs them."""

    def __init__(self, model, images, labels):
        self.model, self.pooled = model, {}
        for name in TAPS:
            model.get_submodule(name).register_forward_hook(partial(self._pool, name))
        model(images)
        self.prototypes = {
            name: torch.nn.functional.normalize(torch.stack([z[labels == each].mean(dim=0) for each in range(CLASSES)]))
            for name, z in self.pooled.items()
        }
        trajectories = self._trajectories(images)
        self.largest = trajectories.amax(dim=0)
        self.reference = (trajectories / self.largest).mean(dim=0)

    def __call__(self, images):
        return -(self._trajectories(images) / self.largest) @ self.reference / self.reference.square().sum()

    def _pool(self, name, _module, _inputs, output):
        self.pooled[name] = output.amax(dim=(2, 3)) if output.ndim == 4 else output

    def _trajectories(self, images):
        softmax = self.model(images).softmax(dim=1)
        return torch.stack([(z @ self.prototypes[name].T * softmax).sum(dim=1) for name, z in self.pooled.items()], 1)


def same_verdicts(out, runtime, fresh):
    """Singly and in a batch, since those take other kernels."""
    found, expected = edgeood.load(out, runtime), edgeood.load(out, "cpu")(fresh).reason
    reasons = [*found(fresh).reason, *(found(each).reason for each in fresh[::8])]
    return float(np.mean([one == other for one, other in zip(reasons, [*expected, *expected[::8]], strict=True)]))


def measure(network, peer, precision, calibration, fresh, runtime):
    fresh = fresh.copy()
    fresh[0, 0, 0, 0], fresh[1, 0, 0, 0], fresh[2:12] = np.nan, np.inf, 0.6 * fresh[2:12] - 0.5
    target = "tensorrt" if precision == "int8" else None  # the form that GPUs take
    with tempfile.TemporaryDirectory() as folder:
        out, updated, has_engine = Path(folder, "out"), Path(folder, "updated"), runtime == "tensorrt"
        edgeood.export(
            network, calibration, out, precision=precision, target=target, engine=has_engine, cache=False, runtime="cpu"
        )
        site, examples = (made_up_images(count, seed)[0].numpy() for count, seed in ((30, 3), (10, 4)))
        edgeood.update(out, updated, data=0.6 * site - 0.5, reject=examples[:, ::-1], force=True, runtime=runtime)
        same = min(same_verdicts(each, runtime, fresh) for each in (out, updated))
        engine = edgeood.load(out, runtime)
        same *= not engine(fresh[:2]).is_valid.any()
        results = edgeood.bench(out, batch_sizes=list(MOST_OVERHEAD), seconds=2, runtime=runtime)["results"]
    overheads = {each["batch"]: each["ratio"]["median"] for each in results}
    # Both start from an array on the host, and end with the score there.
    calls = {
        "peer": lambda: peer(torch.from_numpy(fresh[-1:]).to(peer.reference.device)).cpu(),
        "ours": lambda: engine(fresh[-1:]),
    }
    times = interleave(calls, 2, warm_up=10)
    speed_up = ratio(times["peer"], times["ours"])["median"]
    row(precision, same, *overheads.values(), speed_up, digits=3)
    is_cheap = all(overheads[size] <= most for size, most in MOST_OVERHEAD.items())
    return same >= LEAST_SAME_VERDICTS and is_cheap and speed_up >= LEAST_SPEED_UP


def starts(runtime):
    try:
        BACKENDS[runtime]().require()
        if runtime == "tensorrt":
            require_builder(0)
    except edgeood.EdgeoodError as problem:
        print(f"Not on {runtime}: {problem}", flush=True)
        return False
    return True


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="resnet50", help="a ResNet of timm's")
    parser.add_argument("--precisions", nargs="+", default=["fp16", "int8", "fp32"])
    parser.add_argument("--runtime", choices=list(BACKENDS), help="Default: tensorrt, or else cuda.")
    given, started = parser.parse_args(), time.monotonic()
    runtime = next(filter(starts, [given.runtime] if given.runtime else ["tensorrt", "cuda"]), None)
    if runtime is None:
        sys.exit("Nothing was checked.")
    device, passed = "cpu" if runtime == "cpu" else "cuda", True
    library = tensorrt_version() if runtime == "tensorrt" else f"ONNX Runtime {onnxruntime().__version__}"
    print(f"{'No GPU' if runtime == 'cpu' else torch.cuda.get_device_name(0)}, {library}", flush=True)
    if runtime == "tensorrt":
        tests = Path(__file__).parent.parent / "tests"
        files = [tests / "test_running_engines.py", tests / "test_tensorrt.py"]
        pytest = [sys.executable, "-m", "pytest", "-q", "-n", "4", "-m", "gpu", "--tb=short", *files]
        passed = subprocess.run(pytest, check=False).returncode == 0

    images, labels = made_up_images(100, seed=1)
    fresh = torch.cat([made_up_images(80, seed=2)[0], torch.randn(20, 3, 224, 224)]).numpy()
    model = classifier(given.model, images.to(device), labels.to(device))
    with tempfile.TemporaryDirectory() as folder:
        network = Path(folder, "network.onnx")  # converted once for all precisions
        shapes = ({0: torch.export.Dim.DYNAMIC},)
        torch.onnx.export(model.cpu(), (images[:2],), network, dynamic_shapes=shapes, verbose=False)
        peer = EagerProjection(model.to(device), images.to(device), labels.to(device))
        heading(given.model, "Same verdicts", "Fused / forward at 1", "at 32", "Eager PyTorch / ours at 1")
        for precision in given.precisions:
            try:
                passed &= measure(network, peer, precision, (images.numpy(), labels.numpy()), fresh, runtime)
            except edgeood.EdgeoodError as problem:
                row(precision, " ".join(str(problem).split()))
                passed = False
    print(f"{'Passed' if passed else 'Failed'} in {time.monotonic() - started:.0f} s")
    sys.exit(int(not passed))


if __name__ == "__main__":
    main()
