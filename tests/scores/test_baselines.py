"""Each baseline against its formula in float64. benchmarks/agreement checks them against other libraries."""

from types import SimpleNamespace

import networks
import numpy as np
import pytest
from networks import Graph, inputs, normalised, pictures, pooled, unit
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, rel_entr, softmax

import edgeood
from edgeood.scores import METHODS

COUNT = 1000


@pytest.fixture(scope="module")
def known(cnn):
    frames, labels = pictures(COUNT)
    fresh = np.concatenate([inputs(20, seed=1), normalised(networks.outliers(10))])
    fit, test = pooled(cnn, normalised(frames)), pooled(cnn, fresh)
    weights, bias = networks.head(cnn)
    return SimpleNamespace(
        data=(normalised(frames), labels), labels=labels, fresh=fresh, fit=fit, test=test,
        z=test[-2], logits=test[-1], p=softmax(test[-1], axis=1), weights=weights, bias=bias,
    )  # fmt: skip


def by_class(values, labels):
    return np.stack([values[labels == y].mean(axis=0) for y in np.unique(labels)])


def squared_mahalanobis(fit, labels, test):
    means = by_class(fit, labels)
    covariance, size = np.cov(fit - means[labels], rowvar=False, bias=True), fit.shape[1]
    shrinkage = max((size / (2 * COUNT)) ** 2, 1e-6)
    covariance = (1 - shrinkage) * covariance + shrinkage * np.trace(covariance) / size * np.eye(size)
    return cdist(test, means, "mahalanobis", VI=np.linalg.inv(covariance)).min(axis=1) ** 2


def energy(k, z, weights=None):
    return -logsumexp(z @ (k.weights if weights is None else weights) + k.bias, axis=1)


def kl_matching(k):
    typical = by_class(softmax(k.fit[-1], axis=1), k.fit[-1].argmax(axis=1))
    return rel_entr(k.p[:, None], typical).sum(axis=2).min(axis=1)


def igeood(k):
    centroids = softmax(by_class(k.fit[-1], k.labels), axis=1)
    return -2 * np.arccos(np.sqrt(k.p) @ np.sqrt(centroids).T).mean(axis=1)


def relative_mahalanobis(k):
    fit, test = unit(k.fit[-2]), unit(k.z)
    return squared_mahalanobis(fit, k.labels, test) - squared_mahalanobis(fit, 0 * k.labels, test)


def mahalanobis_projection(k):
    known, fresh = (
        np.sqrt([squared_mahalanobis(fit, k.labels, each) for fit, each in zip(k.fit, layers, strict=True)]).T
        for layers in (k.fit, k.test)
    )
    reference = (known / known.max(axis=0)).mean(axis=0)
    return fresh / known.max(axis=0) @ reference / (reference @ reference)


def dice(k):
    contribution = k.fit[-2].mean(axis=0)[:, None] * k.weights
    return energy(k, k.z, k.weights * (contribution > np.percentile(contribution, 70)))


def vim(k):
    origin = -np.linalg.pinv(k.weights.T, rcond=1e-6) @ k.bias
    minor = np.linalg.svd(k.fit[-2] - origin, full_matrices=False)[2][12:].T
    alpha = k.fit[-1].max(axis=1).mean() / np.linalg.norm((k.fit[-2] - origin) @ minor, axis=1).mean()
    return alpha * np.linalg.norm((k.z - origin) @ minor, axis=1) + energy(k, k.z)


def fdbd(k):
    predicted = k.logits.argmax(axis=1)
    apart = cdist(k.weights.T, k.weights.T)[predicted] + np.eye(5)[predicted]
    to_boundaries = (k.logits.max(axis=1, keepdims=True) - k.logits) / apart
    return -to_boundaries.sum(axis=1) / 4 / np.linalg.norm(k.z - k.fit[-2].mean(axis=0), axis=1)


REFERENCES = {
    "fdbd": fdbd,
    "unit-mahalanobis": lambda k: np.sqrt(squared_mahalanobis(unit(k.fit[-2]), k.labels, unit(k.z))),
    "msp": lambda k: -k.p.max(axis=1),
    "odin": lambda k: -softmax(k.logits / 1000, axis=1).max(axis=1),
    "energy": lambda k: energy(k, k.z),
    "max-logit": lambda k: -k.logits.max(axis=1),
    "kl-matching": kl_matching,
    "igeood": igeood,
    "mahalanobis": lambda k: np.sqrt(squared_mahalanobis(k.fit[-2], k.labels, k.z)),
    "relative-mahalanobis": relative_mahalanobis,
    "mahalanobis-projection": mahalanobis_projection,
    "gradnorm": lambda k: -np.abs(k.z[:, :, None] * (5 * k.p - 1)[:, None]).sum(axis=(1, 2)),
    "dice": dice,
    "vim": vim,
    "react": lambda k: energy(k, np.minimum(k.z, np.percentile(k.fit[-2], 90))),
    "scale": lambda k: energy(k, k.z * np.exp(k.z.sum(axis=1) / np.sort(k.z)[:, -4:].sum(axis=1))[:, None]),
    "knn": lambda k: np.sort(cdist(unit(k.z), unit(k.fit[-2])))[:, 9],
}


@pytest.mark.sweep
@pytest.mark.parametrize("method", REFERENCES)
def test_a_baseline_follows_its_formula(detector, cnn, known, method):
    expected = REFERENCES[method](known)
    found = detector(cnn, known.data, method=method)(known.fresh).ood_score
    np.testing.assert_allclose(found, expected, atol=2e-3 * expected.std(), rtol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("method", METHODS)
def test_singular_covariances_zero_probabilities_and_huge_logits_give_finite_scores(detector, save, method):
    g = Graph(["N", 3, 16, 16])
    embedding = g.Mul(networks.cnn_embedding(g), np.arange(24) % 2.0, name="half dead")
    g.Gemm(embedding, 1e5 * g.normal(24, 5, fan_in=1), name="scores")
    found = detector(save(g.model(scores=["N", 5])), inputs(20), method=method)  # fewer images than features
    assert np.abs(found(inputs(10, seed=1)).ood_score).max() < 1e30


@pytest.mark.sweep
@pytest.mark.parametrize("method", METHODS)
def test_a_row_that_is_not_finite_is_flagged_and_disturbs_no_other(export, cnn, method):
    model = export(cnn, inputs(60), method=method, outputs=["p_value"]) / "model.onnx"
    batch = inputs(6, seed=1)
    clean = networks.run(model, batch)
    batch[1, 0, 3, 3], batch[3, 2, 0, 0], batch[4, 1, 15, 15] = np.nan, np.inf, -np.inf
    found = networks.run(model, batch)
    assert found["is_ood"][[1, 3, 4]].all()
    assert np.isfinite(found["ood_score"]).all()
    for name, expected in clean.items():
        np.testing.assert_array_equal(found[name][[0, 2, 5]], expected[[0, 2, 5]])


@pytest.mark.parametrize("method", ["dice", "vim", "react", "scale", "gradnorm", "clipped-projection", "fdbd"])
def test_a_method_that_needs_a_linear_head_says_so(export, save, method):
    g = Graph(["N", 3, 16, 16])
    g.Flatten(g.GlobalAveragePool(g.conv(networks.cnn_body(g, g.input), 24, 5)), name="scores")
    with pytest.raises(edgeood.EdgeoodError, match=f"{method} needs logits that are one linear layer"):
        export(save(g.model(scores=["N", 5])), inputs(20), method=method)
