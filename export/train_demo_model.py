"""Train the demo's CNN on the digits 0 to 6, and write it into the package. Needs the `torch` extra.

    python export/train_demo_model.py

The artifact in calibration_artifacts/ belongs to the weights that are committed now. New weights would orphan it.
"""

import torch
from torch import nn
from torch.nn import functional

from edgeood.demo.images import KNOWN_DIGITS, SIZE, digits
from edgeood.demo.run import MODEL
from edgeood.graph.core import io
from edgeood.options import ModelOptions
from edgeood.sources.source import load_source


def convolution(before: int, after: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after))


class Stage(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.entry = convolution(before, after, stride)
        self.branch = convolution(after, after)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.entry(x).relu()
        return (x + self.branch(x)).relu()


def main() -> None:
    torch.manual_seed(0)
    images, labels = map(torch.from_numpy, digits()["train"])
    inputs = functional.interpolate(images[:, None] / 127.5 - 1, size=SIZE, mode="bilinear")
    stages = [Stage(1, 16, 1), Stage(16, 32, 2), Stage(32, 48, 2)]
    model = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(48, KNOWN_DIGITS))
    steps = 600
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(steps):
        batch = torch.randint(len(inputs), (32,))
        optimiser.zero_grad()
        functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    io.save(load_source(model, ModelOptions(size=[SIZE])).network.model, MODEL)


if __name__ == "__main__":
    main()
