"""Each domain's images, split into the classes that a network learns and those that it never sees."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

MOST_IMAGES = {"train": 600, "unseen": 400, "test": 700, "new": 300}
UNRELATED_EACH = 75


@dataclass(frozen=True)
class Domain:
    """`train`, `unseen` and `test` are lists of (picture, label). `new` holds pictures of the other classes."""

    train: list
    unseen: list
    test: list
    new: list
    is_small: bool = False  # 32 pixels or fewer
    may_flip: bool = True


def files(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def by_class(folder):
    return [files(each) for each in sorted(Path(folder).iterdir()) if each.is_dir()]


def labelled(classes):
    return [(picture, label) for label, pictures in enumerate(classes) for picture in pictures]


def split(pictures, shares, scene=id):
    """Into consecutive shares of the shuffled scenes."""
    scenes = list(dict.fromkeys(map(scene, pictures)))
    place = dict(zip(scenes, np.random.RandomState(0).permutation(len(scenes)) / len(scenes), strict=True))
    edges = np.cumsum([0, *shares])
    return [[each for each in pictures if low <= place[scene(each)] < high] for low, high in zip(edges, edges[1:])]  # noqa: B905, RUF007


def from_one_folder(classes, known, scene=id, **traits):
    parts = zip(*(split(classes[index], (0.42, 0.25, 0.33), scene) for index in known), strict=True)
    new = [each for index, pictures in enumerate(classes) if index not in known for each in pictures]
    return Domain(*map(labelled, parts), new, **traits)


def from_three_folders(train, unseen, test, known, **traits):
    new = [each for index, pictures in enumerate(test) if index not in known for each in pictures]
    return Domain(*(labelled([part[index] for index in known]) for part in (train, unseen, test)), new, **traits)


def grocery(folder):
    """Each split holds near copies of its own images, so neither is dealt into two, and there is no `unseen`."""
    train, test = by_class(folder / "train"), by_class(folder / "test")
    return from_three_folders(
        train, [[]] * len(train), test, [each for each in range(len(train)) if each % 5 in (0, 2, 3)]
    )


def fashion(folder, part="t10k", each_class=250):
    with (
        gzip.open(folder / f"{part}-images-idx3-ubyte.gz") as images,
        gzip.open(folder / f"{part}-labels-idx1-ubyte.gz") as ids,
    ):
        pixels = np.frombuffer(images.read(), np.uint8, offset=16).reshape(-1, 28, 28)
        labels = np.frombuffer(ids.read(), np.uint8, offset=8)
    classes = [list(pixels[labels == label][:each_class]) for label in range(10)]
    return from_one_folder(classes, [0, 1, 2, 3, 5, 7, 8], is_small=True)


def load_domains(root, fashion_folder):
    cifar = [by_class(root / "cifar10" / part) for part in ("trained-on", "fit", "test")]
    nette = [split(each, (0.6, 0.41)) for each in by_class(root / "imagenette/fit")]
    return {
        "cifar": from_three_folders(*cifar, [0, 1, 2, 3, 6, 7, 8], is_small=True),
        "rubbish": from_one_folder(by_class(root / "trash"), [0, 1, 2, 3]),
        "signs": from_one_folder(
            by_class(root / "signs"),
            [0, 1, 2, 3, 4, 6, 7, 9, 11, 13],
            lambda path: path.name.partition("_")[0],  # a track shows one physical sign
            is_small=True,
            may_flip=False,
        ),
        "imagenette": from_three_folders(*zip(*nette, strict=True), by_class(root / "imagenette/test"), range(7)),
        "packages": grocery(root / "grocery/packages"),
        "vegetables": grocery(root / "grocery/vegetables"),
        "fashion": fashion(fashion_folder),
    }


def public_cifar(root):
    """All ten classes, for the public ResNet-20."""
    parts = (labelled(by_class(root / "cifar10" / part)) for part in ("trained-on", "fit", "test"))
    return Domain(*parts, files(root / "cifar10/cifar100"), is_small=True)


def thin_imagenet(root):
    """700 classes with two or three images each, and their places in the logits."""
    ids = (root / "imagenet/classes.txt").read_text().split()
    known = np.sort(np.random.RandomState(0).permutation(len(ids))[:700]).tolist()
    fit, test = ([files(root / "imagenet" / part / each) for each in ids] for part in ("fit", "test"))
    return from_three_folders(fit, fit, test, known), known


def unrelated(root, name, domains):
    """Textures, landscapes, and two other domains."""
    photographs = {"cifar", "imagenette", "imagenet"}  # these share classes
    others = [each for other, each in domains.items() if other != name and not {other, name} <= photographs]
    pools = [files(root / "ood/textures"), files(root / "ood/scenes")]
    pools += [[picture for picture, _ in each.test] for each in (others[0], others[-1])]
    return [each for pool in pools for each in some(pool, UNRELATED_EACH)]


def some(items, count):
    """In their own order."""
    return [items[index] for index in np.sort(np.random.RandomState(0).permutation(len(items))[:count])]


def frames(pictures, side):
    """uint8 [N, side, side, 3]."""

    def resized(picture):
        with Image.open(picture) if isinstance(picture, Path) else Image.fromarray(picture) as image:
            return np.asarray(image.convert("RGB").resize((side, side), Image.Resampling.BILINEAR))

    return np.stack(list(map(resized, pictures)))
