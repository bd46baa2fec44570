"""The interface of a runtime, and the choice between them."""

from collections.abc import Callable
from typing import Protocol

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError, require_choice
from edgeood.names import RUNTIMES
from edgeood.runtime import nvidia, ort


class Runtime(Protocol):
    name: str

    def run(self, inputs: Array) -> dict[str, Array]:
        """All outputs by name, for a batch of any size. It may be called from several threads."""


def choose_runtime(wanted: str, target: str | None = None) -> str:
    """Settle `auto` on the best runtime present, and refuse one that is not. `target` is that of an integer graph."""
    require_choice("--runtime", wanted, RUNTIMES)
    if wanted == "tensorrt":
        require_tensorrt_form(target)
    problems: dict[str, Callable[[], str | None]] = {
        "tensorrt": nvidia.tensorrt_problem,
        "cuda": ort.cuda_problem,
        "cpu": lambda: None,
    }
    if wanted == "auto":
        return "cpu" if target == "cpu" else next(name for name, problem in problems.items() if problem() is None)
    if (problem := problems[wanted]()) is not None:
        raise EdgeoodError(f"Cannot run on {wanted}: {problem}\nOr use --runtime cpu.")
    return wanted


def require_tensorrt_form(target: str | None) -> None:
    if target == "cpu":
        raise EdgeoodError(
            "This INT8 graph is in the form for the CPU, with asymmetric scales that TensorRT cannot read.\n"
            "Export the float model again with --precision int8 --target tensorrt."
        )
