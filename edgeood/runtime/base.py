"""The interface of a runtime."""

from collections.abc import Sequence
from typing import Protocol

from edgeood.arrays import Array
from edgeood.data.placement import Placement
from edgeood.errors import EdgeoodError


class Runtime(Protocol):
    name: str

    def run(self, inputs: Array, placements: Sequence[Placement] = ()) -> dict[str, Array]:
        """All outputs by name, for a batch of any size. It may be called from several threads.

        A graph with further inputs needs each picture's placement, to fill those.
        """


def require_tensorrt_form(target: str | None) -> None:
    if target == "cpu":
        raise EdgeoodError(
            "This INT8 graph is in the form for the CPU, with asymmetric scales that TensorRT cannot read.\n"
            "Export the float model again with --precision int8 --target tensorrt."
        )
