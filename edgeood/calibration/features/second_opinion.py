"""Opening a second opinion, bringing it to the detector's precision, and setting it beside the network."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.calibration.features.extraction import tapped
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError
from edgeood.graph.analyse.taps import Tap
from edgeood.graph.anatomy import Anatomy, find_anatomy
from edgeood.graph.core.builder import Builder
from edgeood.graph.core.probe import Nodes, Probe
from edgeood.graph.preprocess.second_opinion import emit_input, with_second_opinion
from edgeood.names import SECOND_OPINION
from edgeood.options import ModelOptions
from edgeood.precision.conversion import Plan, convert
from edgeood.precision.search import plan_precision
from edgeood.runtime.description import SecondOpinionCost
from edgeood.scores.core.features import Feature, averaged, pooled
from edgeood.sources.source import Source, load_source
from edgeood.timing import interleave, ratio

_SECONDS = 0.5  # of timing


@dataclass(frozen=True)
class SecondOpinion:
    """What a calibration knows of it."""

    fingerprint: str
    plan: Plan
    tap: Tap


@dataclass(frozen=True)
class Joined:
    model: ir.Model
    anatomy: Anatomy
    second_opinion: SecondOpinion
    cost: SecondOpinionCost


def open_second_opinion(spec: Any, *, cache: bool) -> Source:
    return load_source(spec, ModelOptions(is_second_opinion=True), cache=cache)


def plan_for(
    second: Source, first: Anatomy, spec: InputSpec, precision: str, target: str | None, inputs: Array
) -> Plan:
    """`inputs` are the first network's. One that comes in reduced precision stays as it is."""
    if precision == "fp32" or second.network.reduced:
        return Plan()
    front = partial(_emit_input, second=second, first=first, spec=spec)
    taps = [tap.tensor for tap in _taps(find_anatomy(second.network))]
    return plan_precision(second.network, precision, target, taps, Nodes(front)(inputs))[0]


def join(model: ir.Model, first: Anatomy, spec: InputSpec, second: Source, plan: Plan, probe: Array) -> Joined:
    """`probe` is an input on which to time it."""
    last, embedding = _taps(find_anatomy(second.network))
    features = list(dict.fromkeys([pooled(embedding), averaged(last)]))
    width = sum(each.width for each in features)
    both = Feature(SECOND_OPINION, width, lambda op: op.join([each.emit(op) for each in features]))
    assert first.pixels is not None
    steps, backbone = second.input.require_preprocessing(), tapped(convert(second.network.model, plan), [both])
    joined = with_second_opinion(model, backbone, first.pixels, _is_bgr(spec), steps)
    calls = {
        name: partial(Probe(each, optimise=True), probe[:1]) for name, each in (("alone", model), ("both", joined))
    }
    times = interleave(calls, _SECONDS, fewest=5)
    added = 1000 * float(np.median(times["both"]) - np.median(times["alone"]))
    cost = SecondOpinionCost(second.name, steps.size, added, ratio(times["both"], times["alone"]).median)
    tap = Tap("second opinion", SECOND_OPINION, (width,), 1)
    return Joined(joined, replace(first, opinion=tap), SecondOpinion(second.fingerprint, plan, tap), cost)


def require_picture(first: Anatomy) -> None:
    if first.pixels is None:
        raise EdgeoodError("A second opinion looks at pictures, and this model's input is none. Leave it out.")


def _taps(anatomy: Anatomy) -> tuple[Tap, Tap]:
    """Its last map, and its embedding or class token."""
    return anatomy.body[-1], anatomy.embedding


def _emit_input(op: Builder, _: ir.Value, *, second: Source, first: Anatomy, spec: InputSpec) -> ir.Value:
    assert first.pixels is not None
    return emit_input(op, first.pixels, _is_bgr(spec), second.input.require_preprocessing())


def _is_bgr(spec: InputSpec) -> bool:
    return spec.preprocessing is not None and spec.preprocessing.channels == "bgr"
