"""Export many architectures with random weights, and list the taps found. Each export checks its own logits."""

import argparse
import sys
import tempfile
from itertools import groupby
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from torch import nn

import edgeood
from benchmarks.common import heading, row
from edgeood.calibration.artifact.loading import load_calibration

TIMM = """resnet18 resnetv2_50x1_bit densenet121 mobilenetv2_100 mobilenetv3_large_100 mobilenetv4_conv_small
convnext_atto efficientnet_b0 regnety_002 ghostnet_100 inception_v3 dla34 hrnet_w18_small repvgg_a0
vit_tiny_patch16_224 deit_tiny_distilled_patch16_224 vit_medium_patch16_gap_256 swin_tiny_patch4_window7_224
mobilevit_xxs levit_128s pit_ti_224 pvt_v2_b0 poolformer_s12 mixer_s32_224 maxvit_pico_rw_256"""
TORCHVISION = "shufflenet_v2_x0_5 squeezenet1_1 vgg11 mnasnet0_5"


def unit(before, after, kernel=1, stride=1):
    return nn.Sequential(nn.Conv2d(before, after, kernel, stride, kernel // 2), nn.BatchNorm2d(after), nn.SiLU())


class CrossStage(nn.Module):
    """Half the channels skip a residual block, as in YOLO's backbones."""

    def __init__(self, width):
        super().__init__()
        self.entry, self.exit = unit(width, width), unit(3 * width // 2, width)
        self.block = nn.Sequential(unit(width // 2, width // 2, 3), unit(width // 2, width // 2, 3))

    def forward(self, x):
        kept, worked = self.entry(x).chunk(2, 1)
        return self.exit(torch.cat([kept, worked, worked + self.block(worked)], 1))


def pooled_head(width, pool):
    return pool, nn.Flatten(), nn.Linear(width, 10)


def models():
    for name in TIMM.split():
        yield name, lambda name=name: timm.create_model(name), None
    for name in TORCHVISION.split():
        yield name, lambda name=name: torchvision.models.get_model(name), (3, 224, 224)
    stages = [layer for width in (32, 64, 128) for layer in (unit(width // 2, width, 3, 2), CrossStage(width))]
    yolo = nn.Sequential(
        unit(3, 16, 3, 2), *stages, unit(128, 320), *pooled_head(320, nn.AdaptiveAvgPool2d(1)), nn.Softmax(1)
    )
    yield "YOLO-style", lambda: yolo, (3, 128, 128)
    layers = [each for width in (8, 16, 32) for each in (nn.Conv1d(width // 2, width, 5, 2, 2), nn.ReLU())]
    yield "1-D CNN", lambda: nn.Sequential(*layers, *pooled_head(32, nn.AdaptiveAvgPool1d(1))), (4, 256)
    yield (
        "MLP",
        lambda: nn.Sequential(nn.Linear(20, 64), nn.GELU(), nn.Linear(64, 32), nn.GELU(), nn.Linear(32, 5)),
        (20,),
    )


def describe(taps):
    words = [
        f"{tap.channels}" + {"none": "", "class token": "c", "maximum": f"@{tap.positions}"}[tap.pooling]
        for tap in taps
    ]
    return ", ".join(word + (f" ({count}x)" if (count := len(list(run))) > 1 else "") for word, run in groupby(words))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+")
    only, failures = parser.parse_args().only, 0
    heading("Architecture", "Opset", "Hidden taps")
    for name, make, shape in models():
        if only and name not in only:
            continue
        torch.manual_seed(0)
        module = make()
        batch = np.random.default_rng(0).standard_normal(
            (20, *(shape or module.pretrained_cfg["input_size"])), np.float32
        )
        classes = list(map(str, range(1000))) if "squeeze" in name else None
        with tempfile.TemporaryDirectory() as out:
            try:
                edgeood.export(module, batch, out, classes=classes, cache=False)
            except edgeood.EdgeoodError as error:
                failures += 1
                row(name, "refused", str(error).splitlines()[0])
                continue
            row(
                name,
                edgeood.inspect(out)["opset"],
                describe(load_calibration(Path(out, "calibration.npz")).taps[:-1]),
            )
    sys.exit(failures)


if __name__ == "__main__":
    main()
