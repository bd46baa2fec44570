import networks
import numpy as np
import pytest
from networks import inputs, normalised, pictures, pooled, unit
from scipy.special import softmax


def algorithms_1_and_2(fit, labels, test, *, cosine=False):
    """The paper's algorithms on lists of pooled layers that end in the logits. Returns s and u / max(U)."""
    classes, scale = fit[-1].shape[1], unit if cosine else np.asarray

    def trajectory(layers):
        weights = softmax(layers[-1], axis=1)
        if cosine:
            weights = weights * (weights >= np.sort(weights, axis=1)[:, [-16]])
        u = np.zeros((len(weights), len(layers)))
        for layer, y in np.ndindex(len(layers), classes):
            if (labels == y).any():
                mean = scale(fit[layer])[labels == y].mean(axis=0)
                u[:, layer] += weights[:, y] * (scale(layers[layer]) @ mean) / np.linalg.norm(mean)
        return u

    known, fresh = trajectory(fit), trajectory(test)
    reference = (known / known.max(axis=0)).mean(axis=0)
    scaled = fresh / known.max(axis=0)
    return scaled @ reference / (reference @ reference), scaled


def fresh_inputs(**options):
    return np.concatenate([inputs(20, seed=1, **options), normalised(networks.outliers(10))])


@pytest.mark.parametrize("family", ["cnn", "vit"])
def test_projection_is_the_papers_algorithm(detector, request, family):
    model = request.getfixturevalue(family)
    taps = networks.CNN_TAPS if family == "cnn" else ["block1", "block2", "final", "embedding", "scores"]
    frames, labels = pictures(100)
    labels[:7] = (labels[:7] + 1) % 5  # so that true labels are not the predicted ones
    fit, test = pooled(model, normalised(frames), taps), pooled(model, fresh_inputs(), taps)
    score, trajectory = algorithms_1_and_2(fit, labels, test)

    result = detector(model, (normalised(frames), labels), method="projection", outputs=["trajectory"])(fresh_inputs())
    np.testing.assert_allclose(result.ood_score, -score, atol=1e-4)
    np.testing.assert_allclose(result.trajectory, trajectory, atol=1e-4)


def test_projection_averages_one_on_its_calibration_set(detector, cnn):
    assert -detector(cnn, inputs(60), method="projection")(inputs(60)).ood_score.mean() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(
    ("method", "covered"), [("projection", 30), ("projection", 22), ("cosine", 30), ("cosine", 22)]
)
def test_many_classes_some_without_images(detector, save, method, covered):
    model = save(networks.classifier(classes=30))
    frames, labels = pictures(180, classes=30)
    batch, labels = normalised(frames[labels < covered]), labels[labels < covered]
    fit, test = pooled(model, batch), pooled(model, fresh_inputs(classes=30))
    score, _ = algorithms_1_and_2(fit, labels, test, cosine=method == "cosine")

    found = detector(model, (batch, labels), method=method)
    assert found.description.classes_without_images == tuple(range(covered, 30))
    np.testing.assert_allclose(found(fresh_inputs(classes=30)).ood_score, -score, atol=1e-4)


def test_clipped_projection_clips_the_embedding_and_remakes_the_logits(detector, cnn):
    frames, labels = pictures(100)
    weights, bias = networks.head(cnn)
    fit, test = pooled(cnn, normalised(frames)), pooled(cnn, fresh_inputs())
    ceiling = np.percentile(fit[-2], 90)
    for layers in (fit, test):
        layers[-2] = np.minimum(layers[-2], ceiling)
        layers[-1] = layers[-2] @ weights + bias
    score, _ = algorithms_1_and_2(fit, labels, test)
    found = detector(cnn, (normalised(frames), labels), method="clipped-projection")
    np.testing.assert_allclose(found(fresh_inputs()).ood_score, -score, atol=1e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["blend", "projection", "cosine", "gram"])
def test_inputs_of_a_class_without_images_are_flagged(detector, cnn, method):
    frames, labels = pictures(200)
    found = detector(cnn, (normalised(frames[labels < 4]), labels[labels < 4]), method=method, unseen=True)
    fresh, fresh_labels = pictures(200, seed=1)
    flagged = found(normalised(fresh)).is_ood
    assert flagged[fresh_labels == 4].mean() > 0.9
    assert flagged[fresh_labels < 4].mean() < 0.15
