"""The verdict among Ultralytics' own results, from the one inference that it runs. Ultralytics is not imported."""

from pathlib import Path
from typing import Any, TypeVar

from edgeood.errors import EdgeoodError
from edgeood.names import PIXEL_SAMPLE
from edgeood.runtime.description import Description
from edgeood.runtime.pixel_sample import pixel_sample
from edgeood.runtime.result import Result

_Model = TypeVar("_Model")


def with_verdicts(model: _Model) -> _Model:
    """Make each result of `YOLO("out/model.onnx")` carry a `verdict`, which is edgeood's `Result` for its frame."""
    listener = _Listener()
    for event in ("on_predict_start", "on_predict_batch_end"):  # a tracker replaces the results before the second
        model.add_callback(event, getattr(listener, event))  # type: ignore[attr-defined]
    return model


class _Listener:
    def __init__(self) -> None:
        self._network: Any = None

    def on_predict_start(self, predictor: Any) -> None:
        network = predictor.model
        if network is self._network:
            return
        if (session := getattr(network, "session", None)) is None:
            raise EdgeoodError("Only a graph that edgeood exported gives verdicts. Open OUT/model.onnx, with no `dnn`.")
        self._description = Description.from_metadata(session.get_modelmeta().custom_metadata_map, Path("This model"))
        self._names = [each.name for each in session.get_outputs()]
        network.register_forward_hook(self._keep)
        self._network = network

    def on_predict_batch_end(self, predictor: Any) -> None:
        for result, verdict in zip(predictor.results, self._verdicts, strict=True):
            result.verdict = verdict

    def _keep(self, _network: Any, arguments: Any, tensors: Any) -> None:
        named = zip(self._names, tensors, strict=True)
        outputs = {name: each.cpu().numpy().copy() for name, each in named if each.ndim == 2}  # all of ours are
        outputs[PIXEL_SAMPLE] = pixel_sample(arguments[0], self._description.input, None)
        self._verdicts = Result(outputs, self._description.classes.names, kind=self._description.kind)
