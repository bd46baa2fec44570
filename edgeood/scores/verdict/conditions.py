"""A condition is a kind of normal image, such as the nights or one site, with all that judges an image as such."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value
from scipy import linalg

from edgeood.arrays import Array
from edgeood.graph.core.builder import Builder
from edgeood.scores.core.parts import Check, Part
from edgeood.scores.verdict.guards import AT_THE_LIMIT, Guard
from edgeood.scores.verdict.tails import ramps
from edgeood.scores.verdict.view import View
from edgeood.scores.verdict.whitening import Whitening


@dataclass(frozen=True)
class Appearance:
    whitenings: dict[str, Whitening]  # each gives the measure of its name
    view: View | None  # if it is a fixed camera's


@dataclass(frozen=True)
class Condition:
    appearance: Appearance
    medians: dict[str, float]  # of its held-out measures
    scales: dict[str, float]  # by which a check divides each. One that it lacks, such as a view, is left out.
    tails: dict[str, Array]  # each check's knots
    guards: dict[str, Guard]


@dataclass(frozen=True)
class Measures:
    """Each measure is linear in some columns, so that all of them fold into the product that follows."""

    columns: Value
    readouts: Mapping[str, Array]  # [columns, conditions]

    def emit(self, op: Builder) -> Value:
        """[N, measures], if there is one condition."""
        return op.MatMul(self.columns, np.hstack(list(self.readouts.values())))


def emit_parts(op: Builder, measures: Measures, conditions: Sequence[Condition], parts: Sequence[Part]) -> Value:
    """[N, conditions x parts]. A check gives its surprise, less that of its equal share of the false alarms."""
    share = -np.log(sum(isinstance(each, Check) for each in parts))
    directions, starts, slopes, floors = [], [], [], []
    for index, condition in enumerate(conditions):
        readouts = {name: each[:, index] for name, each in measures.readouts.items()}
        for part in parts:
            if isinstance(part, Check):
                direction = sum(
                    readouts[name] / condition.scales[name] for name in part.measures if name in condition.scales
                )
                own_starts, own_slopes = ramps(condition.tails[part.name])
            else:
                direction, guard = readouts[part.name], condition.guards.get(part.name)
                own_starts, own_slopes = np.reshape(guard.ramp() if guard else (0.0, 0.0), (2, 1))
            directions += [direction] * len(own_starts)
            starts.append(own_starts)
            slopes.append(own_slopes[:, None])
            floors.append(share if isinstance(part, Check) else -AT_THE_LIMIT)
    excess = op.Relu(op.Gemm(measures.columns, np.column_stack(directions), -np.concatenate(starts)))
    return op.Gemm(excess, linalg.block_diag(*slopes), np.array(floors))


def emit_nearest(op: Builder, measures: Measures, conditions: Sequence[Condition]) -> Value:
    """[N, 1]: the condition under which an image's appearance is likeliest, if each has heavy tails.

    That is not the kindest one: a wide condition pays for its size.
    """
    names = list(conditions[0].appearance.whitenings)
    readout = np.hstack([measures.readouts[name] for name in names])
    usual = [each.medians[name] + each.appearance.whitenings[name].retake for name in names for each in conditions]
    logs = op.Log(op.Gemm(measures.columns, readout, np.array(usual)))
    sizes = [sum(one.log_size for one in each.appearance.whitenings.values()) for each in conditions]
    return op.ArgMin(op.Gemm(logs, np.tile(np.eye(len(conditions)), (len(names), 1)), np.array(sizes)), axis=1)
