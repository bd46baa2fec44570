"""Every check that needs a GPU: the marked tests, the engine against its graph, its overhead, and eager PyTorch.

Needs the `gpu`, `torch` and `test` extras, and the libraries that agreement.py names. Exits non-zero on a miss.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import RESNET, VIT, arguments, heading, row, thousand_class_peer

import edgeood
from edgeood.data.opening import open_data
from edgeood.evaluation.timing import interleave, ratio
from edgeood.runtime import nvidia

MOST_OVERHEAD = {1: 1.05, 32: 1.03}
LEAST_SPEED_UP = 5


@torch.no_grad()
def main():
    given = arguments(__doc__, models=[RESNET, VIT], test_sets=False).parse_args()
    if problem := nvidia.tensorrt_problem():
        sys.exit(f"Nothing was checked: {problem}")
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "gpu", Path(__file__).parent.parent / "tests"], check=False
    )
    passed = tests.returncode == 0
    print(f"{nvidia.gpu_name()}, {nvidia.tensorrt_version()}")
    heading("Model", "Precision", "Same verdicts", "Fused / forward at 1", "at 32", "Eager PyTorch / ours at 1")
    for model in given.models:
        peer = thousand_class_peer(model, "cuda")
        for precision in ("fp32", "fp16", "int8"):
            with tempfile.TemporaryDirectory() as out:
                edgeood.export(f"timm:{model}", given.data, out, precision=precision, engine=True)
                engine, graph = edgeood.load(out, "tensorrt"), edgeood.load(out, "cpu")
                images = open_data(given.data).sample(engine.description.input, 100)
                same = float(np.mean(engine(images).is_ood == graph(images).is_ood))
                results = edgeood.bench(out, batch_sizes=list(MOST_OVERHEAD), runtime="tensorrt")["results"]
            overheads = {each["batch"]: each["ratio"]["median"] for each in results}
            # Both start from an array on the host, and end with the score there.
            calls = {
                "peer": lambda x=images[:1], peer=peer: peer(torch.from_numpy(x).cuda()).cpu(),
                "ours": partial(engine, images[:1]),
            }
            times = interleave(calls, 3, warm_up=10)
            speed_up = ratio(times["peer"], times["ours"])["median"]
            row(model, precision, same, *overheads.values(), speed_up, digits=3)
            passed &= (
                same >= 0.97
                and speed_up >= LEAST_SPEED_UP
                and all(overheads[size] <= most for size, most in MOST_OVERHEAD.items())
            )
    sys.exit(int(not passed))


if __name__ == "__main__":
    main()
