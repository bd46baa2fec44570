"""The symptoms of made-up faults on a condition's own images. They need the pixels alone, and not the network."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array, spread
from edgeood.calibration.augmentation.cause_faults import FAULTS_BY_CAUSE
from edgeood.calibration.held_out.conformal import FOLDS
from edgeood.graph.core.builder import Builder
from edgeood.graph.core.probe import Probe
from edgeood.graph.preprocess.pixels import PixelLayout
from edgeood.names import CAUSES
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import ScoreBuilder, view_of
from edgeood.scores.verdict.causes import Causes, fit_causes, symptom_features
from edgeood.scores.verdict.view import View, emit_map

IMAGES, FURTHER_IMAGES = 32, 12  # of the first condition and of each further one; each gets every fault
_MOST_EXAMPLES = 768  # that a graph compares an input with


@dataclass(frozen=True)
class CauseExamples:
    symptoms: Array  # the last is the view's dissimilarity, which is 0 without a fixed camera
    causes: Array  # places in `CAUSES`

    def __add__(self, other: "CauseExamples | None") -> "CauseExamples":
        if other is None:
            return self
        return CauseExamples(np.vstack([other.symptoms, self.symptoms]), np.append(other.causes, self.causes))

    def fit(self, *, with_view: bool) -> Causes:
        by_cause = np.argsort(self.causes, kind="stable")
        kept = by_cause[spread(len(by_cause), _MOST_EXAMPLES)]
        symptoms = self.symptoms[kept, : None if with_view else -1].astype(np.float64)
        return fit_causes(symptoms, self.causes[kept], with_view=with_view)


def make_examples(score: Score, layout: PixelLayout, inputs: Iterable[Array], view: View | None) -> CauseExamples:
    """`layout` is that of the inputs."""
    random, rows, causes, probe = np.random.default_rng(0), [], [], None
    faults = [(cause, fault) for cause, fault in FAULTS_BY_CAUSE if cause != "moved" or view]

    def damaged(pixels: Array, place: int) -> Array:
        return np.asarray(np.rint(255 * faults[place][1](pixels, random).clip(0, 1)) / 255)

    for image in inputs:
        probe = probe or _symptom_probe(score, layout, image, with_view=view is not None)
        copies = [layout.changed(image, partial(damaged, place=place)) for place in range(len(faults))]
        symptoms, *maps = probe(np.array([image, *copies])).values()
        dissimilarity = np.zeros(len(symptoms))
        if view is not None:
            # The kept maps that are most like the original are left out, as for a frame that is held out.
            similarity = maps[0] @ view.maps.T
            others = np.argsort(similarity[0])[: max(1, len(view.maps) * (FOLDS - 1) // FOLDS)]
            dissimilarity = -similarity[:, others].max(axis=1)
        rows.append(np.column_stack([symptoms, dissimilarity]))
        causes += ["unfamiliar", *(cause for cause, _ in faults)]
    return CauseExamples(np.vstack(rows).astype(np.float32), np.array(list(map(CAUSES.index, causes))))


def _symptom_probe(score: Score, layout: PixelLayout, image: Array, *, with_view: bool) -> Probe:
    (empty := Builder.empty()).input("image", image.shape, ir.DataType.from_numpy(image.dtype))
    op = ScoreBuilder(empty.model)
    outputs = [op.take_joined(symptom_features(layout))]
    if with_view:
        outputs.append(emit_map(op, view_of(layout, score.parameters.view_cells), score.parameters.view_gain))
    op.model.graph.outputs.extend(outputs)
    return Probe(op.model, optimise=True, is_light=True)
