"""Tap discovery on small members of real families."""

from functools import partial

import numpy as np
import pytest

import edgeood

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
models = pytest.importorskip("torchvision.models")


def small(name, **options):
    return lambda: timm.create_model(name, num_classes=7, **options)


TOKENS = {"img_size": 64, "embed_dim": 24, "depth": 2}
FAMILIES = {
    "resnet": (small("resnet10t", layers=(2, 1, 2, 1), channels=(8, 16, 24, 32)), "layer1 layer2 layer3 layer4"),
    "bit": (
        lambda: timm.models.ResNetV2(
            [1, 2, 1, 1],
            (32, 64, 96, 128),
            num_classes=7,
            stem_type="fixed",
            conv_layer=timm.layers.StdConv2d,
            norm_layer=partial(timm.layers.GroupNormAct, num_groups=8),
        ),
        "stages.0 stages.1 stages.2 stages.3",
    ),
    "densenet": (
        small("densenet121", block_config=(2, 2, 2, 2), growth_rate=4),
        "features.transition1 features.transition2 features.transition3 features.norm5",
    ),
    "mobilenetv3": (small("mobilenetv3_large_100"), " ".join(f"blocks.{index}" for index in range(7))),
    "vit": (small("vit_tiny_patch16_224", **TOKENS), "blocks.0 blocks.1 norm"),
    "deit with two tokens": (small("deit_tiny_distilled_patch16_224", **TOKENS), "blocks.0 blocks.1 norm"),
    "vit with no class token": (
        small("vit_tiny_patch16_224", class_token=False, global_pool="avg", **TOKENS),
        "blocks.0 blocks.1",
    ),
    "convnext": (
        small("convnext_atto", depths=(1, 2, 1, 1), dims=(8, 16, 24, 32)),
        "stages.0 stages.1 stages.2 stages.3",
    ),
    "swin": (
        lambda: models.SwinTransformer([4, 4], 12, [2, 1], [2, 2], [4, 4], num_classes=7),
        "features.1 features.3",
    ),
}


def pool(family, activation):
    if family == "swin":
        return activation.amax((1, 2))
    if activation.ndim == 3:
        return activation.amax(1) if "no class token" in family else activation[:, 0]
    return activation.amax((2, 3))


@pytest.mark.sweep
@pytest.mark.parametrize("family", FAMILIES)
def test_the_taps_are_the_stages_and_are_pooled_over_the_right_axes(export, family):
    torch.manual_seed(0)
    make, stages = FAMILIES[family]
    module, stages, seen = make().eval(), stages.split(), []
    batch = torch.randn(20, 3, 64, 64)
    out = export(module, batch, method="projection")
    hooks = [
        module.get_submodule(name).register_forward_hook(lambda *call: seen.append(call[2].clone())) for name in stages
    ]
    with torch.no_grad():
        logits = module(batch)
    for hook in hooks:
        hook.remove()

    described = edgeood.inspect(out)
    assert list(described["taps"][: len(stages)]) == stages
    assert len(described["taps"]) == len(stages) + (1 if "deit" in family else 2)  # DeiT's two heads share no vector
    assert described["opset"] == 17
    # The first prototype is the unit-length mean of each tap's pooled vectors over the first predicted class.
    members = logits.argmax(1) == logits.argmax(1).min()
    expected = torch.cat([torch.nn.functional.normalize(pool(family, each)[members].mean(0), dim=0) for each in seen])
    with np.load(out / "calibration.npz") as saved:
        np.testing.assert_allclose(saved["fitted/statistics/prototypes"][0, : len(expected)], expected, atol=1e-4)
