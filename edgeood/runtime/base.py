"""The interface of a runtime."""

from typing import Protocol

from edgeood.arrays import Array
from edgeood.errors import EdgeoodError


class Runtime(Protocol):
    name: str

    def run(self, inputs: Array) -> dict[str, Array]:
        """All outputs by name, for a batch of any size. It may be called from several threads."""


def require_tensorrt_form(target: str | None) -> None:
    if target == "cpu":
        raise EdgeoodError(
            "This INT8 graph is in the form for the CPU, with asymmetric scales that TensorRT cannot read.\n"
            "Export the float model again with --precision int8 --target tensorrt."
        )
