"""A method's score with all that updates have added to it: further sites, and examples to reject.

A site is a shift of the features that makes its images look like the first site's, and a scale and offset for each
part. The method's nodes run once, on a batch that holds every input under every site's shift, and the site that suits
an input best gives its score.
"""

from dataclasses import dataclass

from onnx_ir import Value

from edgeood.graph.builder import Builder
from edgeood.scores.base import Score, Statistics
from edgeood.scores.features import ScoreBuilder
from edgeood.scores.likeness import discriminant, nearest_ball, scaled
from edgeood.scores.parts import LIKE_REJECTED, Part, largest_part

SITE_SHIFTS, SITE_SCALES, SITE_OFFSETS = "site shifts/", "site scales", "site offsets"
USUAL_PARTS, USUAL_SHARES = "usual parts", (0.05, 0.5, 0.95)  # quantiles of normal images, for `explain`
# How the names begin of the statistics that are not the method's own.
ADDED = ("site ", "likeness ", "ball ", USUAL_PARTS)


@dataclass(frozen=True)
class WholeScore:
    value: Value  # [N, 1]
    measures: Value  # [N * sites, measures]
    part_values: Value  # [N * sites, parts], before the knee flattens them
    parts: list[Part]
    sites: int
    by_site: Value  # [N, sites]


def emit_whole(op: ScoreBuilder, score: Score, statistics: Statistics) -> WholeScore:
    sites = len(statistics.get(SITE_OFFSETS, [0]))
    shifts = {name.removeprefix(SITE_SHIFTS): each for name, each in statistics.items() if name.startswith(SITE_SHIFTS)}
    with op.shifted(shifts, sites):
        measures = score.emit(op, statistics)
    values, parts = score.emit_parts(op, measures, statistics), parts_of(score, statistics)
    vectors = scaled(op, score.anatomy, statistics) if "likeness weights" in statistics else None
    if vectors is not None:
        likeness = op.for_each_site(discriminant(op, vectors, statistics), 1, sites)
        values = with_likeness(op, values, likeness, statistics)
    if sites > 1:
        scales, offsets = statistics[SITE_SCALES], statistics[SITE_OFFSETS]
        loosened = op.Add(op.Mul(op.Reshape(values, [-1, *scales.shape]), scales), offsets)
        values = op.Reshape(loosened, [-1, scales.shape[1]])
    if vectors is not None and "ball weights" in statistics:
        values = op.join([values, op.for_each_site(nearest_ball(op, vectors, statistics), 1, sites)])
    value = by_site = largest_part(op, values, parts)
    if sites > 1:
        by_site = op.Reshape(value, [-1, sites])
        value = op.ReduceMin(by_site, axes=[1])
    return WholeScore(value, measures, values, parts, sites, by_site)


def with_likeness(op: Builder, part_values: Value, likeness: Value, statistics: Statistics) -> Value:
    return op.Gemm(op.join([part_values, likeness]), statistics["likeness mixing"], statistics["likeness offset"])


def parts_of(score: Score, statistics: Statistics) -> list[Part]:
    parts = list(score.parts)
    if "likeness weights" in statistics:
        parts.append(Part("rejects", "it is like the rejected examples", LIKE_REJECTED, parts[0].slope))
    if "ball weights" in statistics:
        parts.append(Part("example", "it is very like one rejected example", LIKE_REJECTED))
    return parts
