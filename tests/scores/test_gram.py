import networks
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import Graph, inputs, normalised, pictures, tensors

import edgeood
from edgeood.scores.gram.parameters import GramParameters


def numbers(activations, options):
    """[N, groups, channels], straight from the definition."""
    if options.act_norm:
        norms = np.linalg.norm(activations.reshape(len(activations), -1), options.act_norm, axis=1)
        activations = (activations.T / norms).T
    if activations.ndim == 3 and options.gram_tokens == "channels":
        f = activations.transpose(0, 2, 1)
    else:
        f = activations.reshape(len(activations), activations.shape[1] if activations.ndim == 4 else 1, -1)
    groups = []
    for p in range(1, options.max_gram_order + 1):
        gram = f**p @ (f**p).transpose(0, 2, 1)
        if options.separate_diagonal and f.shape[1] > 1:
            groups.append(np.einsum("nii->ni", gram) ** (1 / p))
            gram = gram * (1 - np.eye(f.shape[1]))
        groups.append(
            (np.abs(gram).max(axis=2) if options.gram_reduce == "max" else np.abs(gram.sum(axis=2))) ** (1 / p)
        )
    return np.stack(groups, axis=1)


def reference(fit, labels, test, options):
    classes = test[-1].shape[1]
    counts = np.bincount(labels, minlength=classes)
    total = np.zeros((len(test[-1]), classes))
    for known, fresh in zip(fit, test, strict=True):
        known, fresh = numbers(known, options), numbers(fresh, options)
        usual = known.mean(axis=(0, 2))[:, None]
        quantiles = [options.cut_off, 1 - options.cut_off]
        bounds = [
            np.quantile(known[labels == y] if counts[y] >= 5 else known, quantiles, axis=0) for y in range(classes)
        ]

        def deviations(x, bounds=bounds, usual=usual):
            def relative(gap, bound):
                return np.maximum(gap, 0) / np.where(bound < 1e-6 * usual, usual, bound)

            return np.stack(
                [(relative(low - x, low) + relative(x - high, high)).sum(axis=(1, 2)) for low, high in bounds], 1
            )

        total += deviations(fresh) / deviations(known)[np.arange(len(known)), labels].mean() + 4 * (counts == 0)
    is_own = np.arange(classes) == test[-1].argmax(axis=1)[:, None]
    own, rival = total[is_own], np.where(is_own, np.inf, total).min(axis=1)
    relative = {"raw": own, "diff": own - rival, "ratio": own / rival}[options.mode]
    return np.where(own < 1000 * len(fit), relative, own)


def check(detector, model, taps, batch, given_labels=None, fresh=None, **options):
    fresh = np.concatenate([inputs(15, seed=1), normalised(networks.outliers(5))]) if fresh is None else fresh
    fit, test = tensors(model, batch, taps), tensors(model, fresh, taps)
    labels = fit[-1].argmax(axis=1) if given_labels is None else given_labels
    expected = reference(fit, labels, test, GramParameters(**options))
    data, kind = (batch, "auto") if given_labels is None else ((batch, labels), "true")
    found = detector(model, data, method="gram", labels=kind, taps=taps, **options)(fresh).ood_score
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


OPTIONS = [
    {},
    {"max_gram_order": 1},
    {"max_gram_order": 10},
    {"cut_off": 0.25},
    {"separate_diagonal": True},
    {"act_norm": 1},
    {"act_norm": 2},
    {"act_norm": np.inf},
    {"mode": "diff"},
    {"mode": "ratio"},
]


@pytest.mark.sweep
@pytest.mark.parametrize("reduce", ["max", "sum"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_it_follows_the_definition(detector, cnn, reduce, options):
    check(detector, cnn, networks.CNN_TAPS, inputs(100), gram_reduce=reduce, **options)


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{}, {"gram_tokens": "single"}, {"gram_reduce": "sum"}], ids=str)
def test_signed_tokens(detector, vit, options):
    check(detector, vit, ["block1", "block2", "final", "embedding", "scores"], inputs(100), **options)


def test_true_labels_with_a_thin_class_and_an_empty_one(detector, cnn):
    frames, labels = pictures(150)
    kept = (labels < 3) | ((labels == 3) & (np.arange(150) < 12))
    check(detector, cnn, networks.CNN_TAPS, normalised(frames[kept]), labels[kept])


@pytest.mark.sweep
@pytest.mark.parametrize("separate", [False, True])
def test_a_wide_layer_made_in_blocks(detector, save, separate):
    g = Graph(["N", 3, 16, 16])
    wide = g.conv(g.input, 3, 700, stride=4, name="wide")
    g.Gemm(g.Flatten(g.GlobalAveragePool(wide)), g.normal(700, 2, fan_in=700), name="scores")
    check(
        detector,
        save(g.model(scores=["N", 2])),
        ["wide", "scores"],
        inputs(20),
        max_gram_order=3,
        separate_diagonal=separate,
    )


def scaled_network(scale, dead=0):
    """Its one hidden tap is `scale` times as large as usual, and its first `dead` channels never fire on the data."""
    g = Graph(["N", 3, 16, 16])
    shift = np.where(np.arange(8) < dead, -30.0, 0.0).reshape(8, 1, 1)
    tap = g.Mul(g.Relu(g.Add(g.conv(g.input, 3, 8), shift)), scale, name="tap")
    g.Gemm(g.Div(g.Flatten(g.GlobalAveragePool(tap)), scale), g.normal(8, 2, fan_in=1), name="scores")
    return g.model(scores=["N", 2])


def test_a_dead_channel_that_wakes_counts_but_stays_finite(detector, save):
    check(detector, save(scaled_network(1.0, dead=3)), ["tap", "scores"], inputs(60), fresh=30 * inputs(8, seed=1))


@pytest.mark.sweep
@settings(max_examples=12)
@given(
    exponent=st.integers(-20, 20),
    reduce=st.sampled_from(["max", "sum"]),
    mode=st.sampled_from(["raw", "diff", "ratio"]),
)
def test_the_score_does_not_depend_on_the_scale_of_the_activations(detector, save, exponent, reduce, mode):
    options = {"method": "gram", "taps": ["tap"], "max_gram_order": 10, "gram_reduce": reduce, "mode": mode}
    usual, scaled = (detector(save(scaled_network(scale)), inputs(40), **options) for scale in (1.0, 10.0**exponent))
    fresh = inputs(10, seed=1)
    np.testing.assert_allclose(scaled(fresh).ood_score, usual(fresh).ood_score, rtol=2e-3, atol=2e-3)
    assert scaled(1e6 * fresh).is_ood.all()


@pytest.mark.sweep
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("reduce", ["max", "sum"])
def test_any_input_scale_gives_a_finite_score_and_far_up_is_flagged(detector, cnn, precision, reduce):
    found = detector(cnn, inputs(60), method="gram", max_gram_order=10, gram_reduce=reduce, precision=precision)

    @given(exponent=st.floats(-20, 20), seed=st.integers(1, 100))
    def holds(exponent, seed):
        result = found(inputs(3, seed=seed) * np.float32(10**exponent))
        assert np.isfinite(result.ood_score).all()
        assert result.is_ood.all() or exponent < 1

    holds()


def test_order_ten_is_accurate_on_a_float16_network(detector, cnn):
    batch, fresh = 5 * inputs(100), 5 * inputs(20, seed=1)  # activations far above 2, where x^8 x^8 overflows float16
    fit, test = tensors(cnn, batch, networks.CNN_TAPS), tensors(cnn, fresh, networks.CNN_TAPS)
    assert fit[0].max() > 10
    expected = reference(fit, fit[-1].argmax(axis=1), test, GramParameters(max_gram_order=10))
    found = detector(cnn, batch, method="gram", max_gram_order=10, precision="fp16")(fresh).ood_score
    np.testing.assert_allclose(found, expected, rtol=0.05, atol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"max_gram_order": 11}, "max-gram-order"), ({"cut_off": 0.5}, "between 0 and 0.5"), ({"act_norm": 0}, "norm")],
)
def test_bad_options_are_named(export, cnn, options, message):
    with pytest.raises(edgeood.EdgeoodError, match=message):
        export(cnn, inputs(20), method="gram", **options)


def test_its_options_are_not_swallowed_by_another_method(export, cnn):
    with pytest.raises(edgeood.EdgeoodError, match="no effect on this method"):
        export(cnn, inputs(20), cut_off=0.2)
