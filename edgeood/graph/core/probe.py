"""Running a graph on the CPU to learn its shapes and values, where static inference would give up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array, Shape
from edgeood.batching import Batching
from edgeood.errors import raise_if_exhausted
from edgeood.graph.core import io
from edgeood.graph.core.builder import Builder, name_of, prune
from edgeood.graph.core.flow import data_values
from edgeood.ort_library import onnxruntime


class GraphRunError(Exception):
    """ONNX Runtime failed on a graph. That is the model's fault if the graph is the user's, and else ours."""


class Probe:
    """A graph loaded to return the named tensors, or else its outputs."""

    def __init__(
        self, model: ir.Model, tensors: Iterable[str] | None = None, *, optimise: bool = False, is_light: bool = False
    ) -> None:
        """A graph that `is_light` has less work than starting threads would take."""
        if tensors is not None:
            model = model.clone()
            values = ir.convenience.create_value_mapping(model.graph)
            model.graph.outputs.clear()
            model.graph.outputs.extend(values[name] for name in dict.fromkeys(tensors))
            prune(model)
        options = onnxruntime().SessionOptions()
        options.log_severity_level = 4
        options.enable_cpu_mem_arena, options.intra_op_num_threads = optimise, int(is_light)
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if not optimise:
            options.graph_optimization_level = onnxruntime().GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        with io.loadable(model) as source, _running():
            self._session = onnxruntime().InferenceSession(source, options, providers=["CPUExecutionProvider"])
        self._session._model_bytes = None  # a second copy of the weights, kept only for a fallback
        self._inputs = [name_of(value) for value in model.graph.inputs]
        self._outputs = [name_of(value) for value in model.graph.outputs]
        self._batching = Batching(model.metadata_props)

    def __call__(self, *inputs: Array) -> dict[str, Any]:
        if len(inputs[0]) == 1:  # the passes want every tensor as it is
            return self._run(*inputs)
        return self._batching.run(lambda rows: self._run(inputs[0][rows], *inputs[1:]), len(inputs[0]))

    def _run(self, *inputs: Array) -> dict[str, Any]:
        feeds = dict(zip(self._inputs, inputs, strict=True))
        with _running():
            results = self._session.run(None, feeds)
        return dict(zip(self._outputs, results, strict=True))


def shapes(model: ir.Model, batches: Sequence[Array], tensors: Iterable[str] | None = None) -> list[dict[str, Shape]]:
    """For each batch, the shapes of the named tensors, or else of every one that depends on the input."""
    op = Builder(model.clone())
    if tensors is None:
        tensors = [name_of(value) for value in data_values(op.model.graph) if not _is_sequence(value)]
    watched = {name: name_of(op.Shape(op.tensors[name])) for name in tensors}
    probe = Probe(op.model, watched.values())
    return [{name: tuple(found[shape].tolist()) for name, shape in watched.items()} for found in map(probe, batches)]


def note_types(model: ir.Model, values: Iterable[ir.Value], batch: Array) -> None:
    """Give a type to those of `values` that have none. Many exporters note only the graph's inputs and outputs."""
    if untyped := {name_of(value): value for value in values if value.dtype is None}:
        for name, array in Probe(model, untyped)(batch).items():
            untyped[name].dtype = ir.DataType.from_numpy(array.dtype)


def probe_inputs(shape: Shape, dtype: Any, count: int = 3) -> Array:
    """Fixed inputs with structure at several scales. RandomState's stream is the same in every NumPy release."""
    random = np.random.RandomState(0)
    inputs = 0.3 * random.standard_normal((count, *shape))
    for axis, size in enumerate(shape, start=1):
        wave = np.sin(
            np.outer(random.uniform(3, 30, count), np.linspace(0, 1, size)) + random.uniform(0, 6, (count, 1))
        )
        inputs += 0.5 * np.expand_dims(wave, [other for other in range(1, inputs.ndim) if other != axis])
    if np.issubdtype(dtype, np.integer):
        inputs = np.clip(128 + 60 * inputs, 0, 255)
    return inputs.astype(dtype)


def relative_difference(actual: Array, expected: Array) -> float:
    """The largest difference as a share of the largest expected value; infinite if they cannot be compared."""
    if actual.size != expected.size or not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return np.inf
    difference = np.abs(actual.astype(np.float64).ravel() - expected.ravel()).max(initial=0)
    return float(difference / max(float(np.abs(expected).max(initial=0)), 1e-30))


class Nodes:
    """What `emit(op, *values)` computes of arrays, in float32. The first call's arrays give the shapes of a row."""

    def __init__(self, emit: Callable[..., ir.Value]) -> None:
        self._emit = emit
        self._probe: Probe | None = None

    def __call__(self, *arrays: Array) -> Array:
        if self._probe is None:
            op = Builder.empty()
            values = [op.input(f"input {index}", each.shape[1:]) for index, each in enumerate(arrays)]
            op.model.graph.outputs.append(op.Identity(self._emit(op, *values)))
            self._probe = Probe(op.model, is_light=True)
        (result,) = self._probe(*(np.ascontiguousarray(each, np.float32) for each in arrays)).values()
        return np.asarray(result)


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no other base class
        raise_if_exhausted(error)
        raise GraphRunError(str(error)) from error


def _is_sequence(value: ir.Value) -> bool:
    node = value.producer()
    if isinstance(value.type, ir.SequenceType):
        return True
    return node is not None and "Sequence" in node.op_type and node.op_type not in ("SequenceAt", "ConcatFromSequence")
