"""Train small networks as users do, each on part of a domain's classes, and save them with their images.

DATA holds cifar10, trash, signs, grocery, imagenette, imagenet and ood, laid out as docs/benchmarks.md says. A case
that is already in OUT is passed over, so several processes can share the work.
"""

import argparse
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn
from torchvision.transforms import v2

from benchmarks.cases import domains
from benchmarks.cases.loading import MEAN, STD

MOBILENET, RESNET, VIT = (
    "mobilenetv3_large_100.ra_in1k",
    "resnet18.a1_in1k",
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
)
BATCH = 32


@dataclass(frozen=True)
class Training:
    architecture: str | None  # None for a small ResNet from scratch
    learning_rate: float
    epochs: int
    augmentation: str = "light"  # none, light or strong
    head_only: bool = False
    label_smoothing: float = 0.0


TRAININGS = {
    "scratch": Training(None, 4e-3, 25),
    "resnet": Training(RESNET, 1e-3, 8),
    "mobilenet": Training(MOBILENET, 1.5e-3, 32, "strong", label_smoothing=0.1),
    "vit": Training(VIT, 2e-4, 6),
    "head": Training(MOBILENET, 3e-3, 40, "none", head_only=True),
}


def create(training, classes, side):
    if training.architecture is None:
        model = timm.models.ResNet(timm.models.resnet.BasicBlock, (1, 1, 1, 1), classes, channels=(16, 32, 64, 128))
        model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, 1 if side <= 32 else 2, 1, bias=False), nn.MaxPool2d(2)
        return model
    sized = {"img_size": side} if training.architecture == VIT else {}
    return timm.create_model(training.architecture, pretrained=True, num_classes=classes, **sized)


def augmenter(kind, side, may_flip):
    flip = [v2.RandomHorizontalFlip()] if may_flip else []
    if kind == "light":
        return v2.Compose([v2.RandomCrop(side, side // 12, padding_mode="edge"), *flip])
    crop = v2.RandomResizedCrop(side, (0.4, 1))
    return v2.Compose([v2.RandomRotation(15), crop, v2.ColorJitter(0.3, 0.3, 0.3), *flip])


def normalised(pixels):
    return v2.functional.normalize(pixels / 255, MEAN, STD)


def fit(model, training, frames, labels, may_flip):
    pixels, labels = torch.from_numpy(frames).permute(0, 3, 1, 2), torch.from_numpy(labels)
    if training.head_only:
        with torch.no_grad():
            embeddings = model.eval().forward_head(model.forward_features(normalised(pixels)), pre_logits=True)
        trained, batch_of = model.get_classifier(), embeddings.__getitem__
    else:
        augment = augmenter(training.augmentation, frames.shape[1], may_flip)
        trained = model.train().to(memory_format=torch.channels_last)

        def batch_of(rows):
            return normalised(torch.stack(list(map(augment, pixels[rows])))).to(memory_format=torch.channels_last)

    steps = len(labels) // BATCH
    optimiser = torch.optim.AdamW(trained.parameters(), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, training.learning_rate, training.epochs * steps)
    for _ in range(training.epochs):
        for rows in torch.randperm(len(labels))[: steps * BATCH].view(steps, BATCH):
            with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
                loss = nn.functional.cross_entropy(
                    trained(batch_of(rows)), labels[rows], label_smoothing=training.label_smoothing
                )
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()


def save_network(model, side, folder):
    example = (torch.zeros(2, 3, side, side),)
    model = model.eval().to(memory_format=torch.contiguous_format)
    torch.onnx.export(model, example, folder / "network.onnx", dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})


def save_images(domain, unrelated, side, folder, most=domains.MOST_IMAGES):
    arrays = {"new": domains.frames(domains.some(domain.new, most["new"]), side)}
    arrays["unrelated"] = domains.frames(unrelated, side)
    for part in ("train", "unseen", "test"):
        if chosen := domains.some(getattr(domain, part), most[part]):
            pictures, labels = zip(*chosen, strict=True)
            arrays[part], arrays[f"{part}_labels"] = domains.frames(pictures, side), np.array(labels)
    np.savez(folder / "images.npz", **arrays)
    return arrays


def claim(folder):
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return False
    print(folder.name, flush=True)
    torch.manual_seed(0)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--fashion", type=Path, required=True, help="the folder with Fashion-MNIST's .gz files")
    given = parser.parse_args()
    found = domains.load_domains(given.data, given.fashion)

    if claim(folder := given.out / "cifar-public"):
        save_images(domains.public_cifar(given.data), domains.unrelated(given.data, "cifar", found), 32, folder)
        shutil.copyfile(given.data / "cifar10/resnet20.onnx", folder / "network.onnx")
    if claim(folder := given.out / "fashion-large"):  # enough images to measure a rate of 0.1%
        domain, most = domains.fashion(given.fashion, "train", 6000), dict.fromkeys(domains.MOST_IMAGES, 14_000)
        images = save_images(domain, domains.unrelated(given.data, "fashion", found), 32, folder, most | {"new": 1000})
        model = create(training := replace(TRAININGS["scratch"], epochs=4), 7, 32)
        fit(model, training, images["train"], images["train_labels"], domain.may_flip)
        save_network(model, 32, folder)
    for kind, training in TRAININGS.items():
        for name, domain in found.items():
            if (domain.unseen or kind != "scratch") and claim(folder := given.out / f"{name}-{kind}"):
                side = {"scratch": (64, 32), "head": (128, 96), "vit": (96, 80)}.get(kind, (96, 64))[domain.is_small]
                images = save_images(domain, domains.unrelated(given.data, name, found), side, folder)
                model = create(training, int(images["train_labels"].max()) + 1, side)
                fit(model, training, images["train"], images["train_labels"], domain.may_flip)
                save_network(model, side, folder)
    if claim(folder := given.out / "imagenet-head"):  # the pretrained head, cut to the known classes
        domain, known = domains.thin_imagenet(given.data)
        most = domains.MOST_IMAGES | {"train": 1, "unseen": 2000}
        save_images(domain, domains.unrelated(given.data, "imagenet", found), 160, folder, most)
        model = timm.create_model(MOBILENET, pretrained=True)
        head = model.classifier
        head.weight.data, head.bias.data = head.weight.data[known], head.bias.data[known]
        save_network(model, 160, folder)


if __name__ == "__main__":
    main()
