"""Fitting `doubt`, and giving each example the doubt of a fit that has not seen its scene."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from edgeood.arrays import Array, spread
from edgeood.calibration.held_out.conformal import FOLDS
from edgeood.calibration.held_out.doubt_examples import Examples, TrainingSet
from edgeood.calibration.held_out.memorisation import moved_like
from edgeood.graph.core.probe import Nodes
from edgeood.scores.core.kernel import kernel
from edgeood.scores.verdict.doubt import Doubt

_LANDMARKS_A_DIMENSION, _SHARPNESS = 3, 3.0
_RIDGE, _LINEAR_RIDGE = 0.1, 0.3
_REJECTED = -0.5  # a rejected example's target, for every class
_PRIOR_EXAMPLES = 4  # how many of a class the network's own confidence counts for
_COMPARED_AT = 0.8  # the quantile at which the conditions' doubts are lined up
_BLOCK = 512


@dataclass(frozen=True)
class DoubtFit:
    doubt: Doubt
    judged: Examples  # those that stand for fresh images
    held_out: Array  # their doubts
    labelled: int  # examples with a true label


def fit_doubt(training_set: TrainingSet, classes: int, conditions: int) -> DoubtFit:
    """By Nyström's method: all the examples are fitted, and the graph compares an input with some of them."""
    examples, dimensions = training_set.examples, training_set.examples.vectors.shape[1]
    rejected = np.zeros((0, dimensions), np.float32) if training_set.rejected is None else training_set.rejected
    room, by_class = _LANDMARKS_A_DIMENSION * dimensions, np.argsort(examples.labels, kind="stable")
    chosen, rejected_landmarks = examples[by_class[spread(len(examples), room)]], rejected[spread(len(rejected), room)]
    landmarks = np.vstack([chosen.vectors, rejected_landmarks])
    term_folds = np.append(chosen.folds, np.full(len(rejected_landmarks) + dimensions, -1))
    blank = Doubt(
        training_set.features, training_set.embedding, landmarks, _SHARPNESS, np.zeros(0), np.zeros(conditions)
    )

    terms_of, doubts_of = Nodes(blank.emit_terms), Nodes(blank.emit_given)

    def sums(vectors: Array, labels: Array | None) -> tuple[Array, Array]:
        """Of the normal equations. Without labels, the vectors are rejected ones."""
        products, targets = np.zeros((len(penalty),) * 2), np.zeros((classes, len(penalty)))
        for first in range(0, len(vectors), _BLOCK):
            block = vectors[first : first + _BLOCK]
            terms = terms_of(block, np.zeros((len(block), 1)))[:, :-1].astype(np.float64)
            products += terms.T @ terms
            if labels is None:
                targets += _REJECTED * terms.sum(axis=0)
            else:
                np.add.at(targets, labels[first : first + _BLOCK], terms)
        return products, targets

    def weights_from(products: Array, targets: Array, is_used: Array) -> Array:
        regression = np.zeros_like(targets)
        factors = linalg.cho_factor((products + penalty)[np.ix_(is_used, is_used)])
        regression[:, is_used] = linalg.cho_solve(factors, targets[:, is_used].T).T
        return np.column_stack([trust[:, None] * regression, 1 - trust]).astype(np.float32)

    def doubts(weights: Array, of: Examples) -> Array:
        if not len(of):
            return np.zeros(0)
        return doubts_of(of.vectors, of.confidence[:, None], weights[of.predicted])[:, 0]

    # A little of the identity keeps landmarks that are copies of each other from making it singular.
    smoothness = kernel(landmarks, landmarks, _SHARPNESS) + 1e-3 * np.eye(len(landmarks))
    penalty = linalg.block_diag(_RIDGE * smoothness, _LINEAR_RIDGE * np.eye(dimensions))
    counts = np.bincount(examples.labels, minlength=classes)
    trust = counts / (counts + _PRIOR_EXAMPLES)
    all_products, all_targets = map(np.add, sums(examples.vectors, examples.labels), sums(rejected, None))

    judged, warps = examples[examples.is_judged], training_set.warps
    held_out = np.zeros(len(judged))
    originals: list[Array] = []
    copies: list[Array] = []
    for fold in np.unique(judged.folds):
        own = examples[examples.folds == fold]
        products, targets = sums(own.vectors, own.labels)
        # Its landmarks go too, since the fit is closest at those.
        weights = weights_from(all_products - products, all_targets - targets, term_folds != fold)
        held_out[judged.folds == fold] = doubts(weights, judged[judged.folds == fold])
        for found, each in ((originals, warps.originals), (copies, warps.copies)) if warps else ():
            found.append(doubts(weights, each[(each.folds == fold) & each.is_right]))
    if warps is not None and (is_raised := judged.may_be_trained_on & judged.is_right).any():
        moves = moved_like(held_out[is_raised], np.concatenate(originals), np.concatenate(copies))
        held_out[is_raised] += warps.weight * moves

    offsets = _offsets(held_out[judged.is_right], judged.conditions[judged.is_right], conditions)
    doubt = replace(
        blank, weights=weights_from(all_products, all_targets, np.ones(len(penalty), bool)), offsets=offsets
    )
    return DoubtFit(doubt, judged, held_out - offsets[judged.conditions], int(examples.is_labelled.sum()))


def _offsets(doubts: Array, conditions: Array, count: int) -> Array:
    """How much higher each condition's right answers are doubted than the first's."""
    own = [doubts[conditions == each] for each in range(count)]
    usual = np.array([np.quantile(each, _COMPARED_AT) if len(each) >= FOLDS else np.nan for each in own])
    return np.asarray(np.nan_to_num(usual - usual[0]))
