"""Comparing a new engine with its graph, and refusing one that would give other verdicts."""

from collections.abc import Sequence

import numpy as np

from edgeood import names
from edgeood.arrays import Array
from edgeood.errors import EdgeoodError
from edgeood.graph.core.probe import probe_inputs, relative_difference
from edgeood.results import EngineDifference
from edgeood.runtime.base import Runtime
from edgeood.runtime.description import Description

# How far a score may move, as a share of its distance from the threshold: for float32, and for reduced precision,
# where the GPU rounds in other places than the CPU. Other kernels moved INT8 scores by up to 0.05 on three networks.
SCORE_TOLERANCE, REDUCED_SCORE_TOLERANCE = 0.02, 0.25
LOGIT_TOLERANCE = 0.25  # of their range; rounding stays far below it
_SMALLEST_DISTANCE = 0.05  # as a share of the threshold, for scores that saturate next to it

# Each picture's mean level and contrast: dark, bright, flat and harsh ones, since sums overflow at the extremes.
_EXPOSURES = [(128, 60), (128, 25), (100, 45), (160, 45), (40, 20), (215, 25), (128, 110), (240, 8)]


def check_engine(
    engine: Runtime,
    graph: Runtime,
    description: Description,
    *,
    reduced: bool,
    images: Array | None = None,
    own: Sequence[str] = (names.LOGITS,),
) -> EngineDifference:
    """`images` are real inputs, if there are any at hand. Made-up ones are always used too.

    `own` names the network's outputs to compare.
    """
    inputs = made_up_inputs(description)
    inputs = inputs if images is None else np.concatenate([inputs, images])
    expected, actual = graph.run(inputs), engine.run(inputs)
    for _ in range(3):  # a camera's way: one at a time, which ends in a CUDA graph
        alone = engine.run(inputs[:1])
    compared = (*own, names.OOD_SCORE, names.IS_OOD, *[names.DOUBT] * bool(description.refusal))
    expected = {name: np.concatenate([expected[name], expected[name][:1]]) for name in compared}
    actual = {name: np.concatenate([actual[name], alone[name]]) for name in compared}

    scores = expected[names.OOD_SCORE].astype(np.float64)
    moved, distance = np.abs(actual[names.OOD_SCORE] - scores), np.abs(scores - description.threshold)
    # A score that happens to lie at the threshold may move as far as a typical one.
    typical = max(float(np.median(distance)), _SMALLEST_DISTANCE * abs(description.threshold))
    tolerance = REDUCED_SCORE_TOLERANCE if reduced else SCORE_TOLERANCE
    allowed = tolerance * np.maximum(distance, typical)
    agrees = actual[names.IS_OOD] == expected[names.IS_OOD]
    logits = max((relative_difference(actual[name], expected[name]) for name in own), default=0.0)
    problems = {
        f"its {' and '.join(own)} are off by {logits:.2g} of their range": not logits <= LOGIT_TOLERANCE,
        f"its scores are off by up to {moved.max():.3g}": not (moved <= allowed).all(),
        "its verdicts differ from the graph's": not (agrees | (distance <= allowed)).all(),
        "its verdicts do not follow from its scores": not np.array_equal(
            actual[names.IS_OOD], actual[names.OOD_SCORE] > np.float32(description.threshold)
        ),
        "its doubts differ from the graph's": bool(description.refusal)
        # At the median, since rounding may change a close label, and with it the class that is doubted.
        and not np.median(np.abs(actual[names.DOUBT] - expected[names.DOUBT])) <= tolerance,
        "it does not flag a NaN or an infinity": not _flags_what_is_not_finite(engine, inputs),
    }
    if found := [problem for problem, is_present in problems.items() if is_present]:
        raise EdgeoodError(
            f"The engine was not written: {found[0]}.\nExport with a higher --precision, or use --runtime cuda."
        )
    return EngineDifference(logits, float(moved.max()), float(agrees.mean()))


def made_up_inputs(description: Description) -> Array:
    """Patterns over the range that real inputs have."""
    spec = description.graph_input
    steps = spec.preprocessing
    patterns = probe_inputs(spec.shape if steps is None else (*steps.size, steps.depth), np.float32, len(_EXPOSURES))
    pixels = [
        np.clip(level + contrast * each, 0, 255) for each, (level, contrast) in zip(patterns, _EXPOSURES, strict=True)
    ]
    if steps is not None:
        return spec.from_frames(np.array(pixels, np.uint8))
    low, high = description.input_range or (-2.5, 2.5)  # version 1 did not say; this is a standardised image's
    return np.asarray(low + (high - low) / 255 * np.array(pixels), spec.dtype)


def _flags_what_is_not_finite(engine: Runtime, inputs: Array) -> bool:
    if inputs.dtype.kind != "f":
        return True
    spoiled = inputs[-3:].copy()
    spoiled.reshape(3, -1)[:, 0] = np.nan, np.inf, -np.inf
    found = engine.run(spoiled)
    # The verdict alone would not do, since a made-up input is flagged anyway.
    return bool(found[names.IS_OOD].all() and (found[names.OOD_SCORE] == np.float32(names.WORST_SCORE)).all())
