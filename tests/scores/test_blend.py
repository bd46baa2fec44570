import networks
import numpy as np
import pytest
from networks import inputs, normalised, pictures, pooled, unit
from scipy.special import softmax


@pytest.mark.parametrize("classes", [5, 30])
def test_its_measures_follow_their_definitions(detector, save, classes):
    model = save(networks.classifier(classes=classes))
    frames, labels = pictures(8 * classes, classes=classes)
    fresh = inputs(20, seed=1, classes=classes)
    (*maps, embedding, _), (*fresh_maps, fresh_embedding, logits) = (
        pooled(model, normalised(frames)),
        pooled(model, fresh),
    )

    shortfalls = []
    for known, found in zip(maps, fresh_maps, strict=True):
        spread = known.std(axis=0) + 0.1 * known.std(axis=0).mean()
        shortfalls.append(np.sqrt(np.mean(np.maximum(0.5 - (found - known.mean(axis=0)) / spread, 0) ** 2, axis=1)))
    weights = networks.head(model)[0].T
    prior = unit(unit(embedding).mean(axis=0) + 0.5 * unit(weights - weights.mean(axis=0)))
    prototypes = unit(8 * prior + [unit(embedding)[labels == y].sum(axis=0) for y in range(classes)])
    p = softmax(logits, axis=1)
    likeliest = p * (p >= np.sort(p, axis=1)[:, [-min(16, classes)]])
    agreement = np.sum(likeliest * (unit(fresh_embedding) @ prototypes.T), axis=1)

    result = detector(model, (normalised(frames), labels), method="blend", outputs=["trajectory"])(fresh)
    np.testing.assert_allclose(result.trajectory, np.column_stack([*shortfalls, agreement, p.max(axis=1)]), atol=2e-4)


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["blend", "composite"])
@pytest.mark.parametrize("family", ["cnn", "vit"])
def test_it_flags_strangers_blanks_and_inputs_scaled_far_up(detector, request, family, method):
    found = detector(request.getfixturevalue(family), inputs(200), method=method)
    assert found(normalised(networks.outliers(50))).is_ood.mean() > 0.9
    assert found(np.zeros((1, 3, 16, 16), np.float32)).is_ood.all()
    for scale in (255, 1e10, 1e20, 1e36):
        result = found(inputs(20, seed=1) * np.float32(scale))
        assert np.isfinite(result.ood_score).all()
        assert result.is_ood.all(), scale


@pytest.mark.parametrize("method", ["blend", "composite"])
def test_a_stray_prediction_does_not_open_a_class(detector, cnn, method):
    frames, labels = pictures(400)
    known = np.concatenate([frames[labels < 4], frames[labels == 4][:1]])
    fresh, fresh_labels = pictures(100, seed=1)
    assert detector(cnn, normalised(known), method=method, keep_strangers=True)(
        normalised(fresh[fresh_labels == 4])
    ).is_ood.all()


@pytest.mark.sweep
@pytest.mark.parametrize("family", ["cnn", "vit"])
def test_its_score_is_about_zero_for_a_usual_image_and_one_at_the_edge(detector, request, family):
    scores = detector(request.getfixturevalue(family), inputs(1000), method="blend")(inputs(1000, seed=1)).ood_score
    assert np.quantile(scores, [0.5, 0.95]) == pytest.approx([0.1, 1.05], abs=0.25)
