"""The torch front ends: timm, torchvision, Hugging Face, a function, an exported program, a module."""

import importlib
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from edgeood.data.labels.classes import Classes
from edgeood.data.preprocessing import Preprocessing
from edgeood.errors import EdgeoodError, explained
from edgeood.names import DETECTOR, EMBEDDING, SEGMENTER
from edgeood.options import ModelOptions
from edgeood.sources.checkpoints import Checkpoint
from edgeood.sources.inputs import DeclaredShape
from edgeood.sources.opened import Opened, fingerprint
from edgeood.sources.programs import load_program, program_input
from edgeood.sources.torch_export import export_module, export_program

_LIBRARIES = {"timm": "timm", "torchvision": "torchvision", "hf": "transformers"}
# By how an architecture's name ends in transformers. Any other is taken for an embedding model.
_HUGGING_FACE_HEADS = {
    "ForImageClassification": ("AutoModelForImageClassification", None),
    "ForImageClassificationWithTeacher": ("AutoModelForImageClassification", None),
    "ForObjectDetection": ("AutoModelForObjectDetection", DETECTOR),
    "ForSemanticSegmentation": ("AutoModelForSemanticSegmentation", SEGMENTER),
    "ForDepthEstimation": ("AutoModelForDepthEstimation", SEGMENTER),
}
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class _Configured:
    module: torch.nn.Module
    preprocessing: Preprocessing | None = None
    classes: Classes | None = None
    kind: str | None = None


def open_torch(model: Any, options: ModelOptions, *, cache: bool = False) -> Opened:
    scheme, _, name = model.partition(":") if isinstance(model, str) else ("", "", "")
    is_program = isinstance(model, str) and model.lower().endswith(".pt2")
    if options.weights is not None and (is_program or scheme in ("", "hf")):
        raise EdgeoodError("--weights is for timm:, torchvision: and package.module:function. This model has its own.")
    if is_program:
        program = load_program(Path(model))
        return Opened(partial(export_program, program), _fingerprint(program.state_dict), program_input(program))
    if isinstance(model, torch.nn.Module):
        found = _with_own_configuration(model)
    elif not isinstance(model, str):
        raise EdgeoodError(f"Cannot export a {type(model).__name__}. Pass a torch.nn.Module, a path or a spec.")
    else:
        front_ends: dict[str, Callable[[str, Checkpoint | None], _Configured]] = {
            "timm": _timm,
            "torchvision": _torchvision,
            "hf": _hugging_face,
        }
        weights = None if options.weights is None else Checkpoint(Path(options.weights), takes_ema=not options.no_ema)
        found = front_ends.get(scheme, partial(_function, scheme))(name, weights)
    first = next((each for each in found.module.modules() if isinstance(each, torch.nn.Conv2d)), None)
    declared: DeclaredShape | None = None
    steps = found.preprocessing
    if first is not None and first.in_channels == 1:
        declared = (1, None, None)
        if steps is not None and steps.depth == 3:
            # The architecture's mean and std are of colours, and what training made of them is not known.
            is_known = len({*steps.mean}) == len({*steps.std}) == 1 or None not in (options.mean, options.std)
            grey = replace(steps, channels="gray", mean=steps.mean[:1], std=steps.std[:1])
            declared = declared if is_known or options.size else (1, *steps.size)
            steps = grey if is_known else None
    # The user's own code may change while its name and weights stay, so only a library's models are kept.
    origin = (model, version(_LIBRARIES[scheme])) if cache and scheme in _LIBRARIES else None
    return Opened(
        convert=partial(export_module, found.module, origin=origin),
        fingerprint=_fingerprint(found.module.state_dict()),
        declared=declared,
        preprocessing=steps,
        classes=found.classes,
        kind=found.kind,
    )


def _timm(name: str, weights: Checkpoint | None) -> _Configured:
    import timm

    cure = "Check the name with timm.list_models(), and the network connection."
    create = explained(f"Cannot load timm:{name}", cure)(partial(timm.create_model, name))
    if weights is None:
        return _with_own_configuration(create(pretrained=True))
    module, side = weights.build(create, "img_size")
    if side:
        module.pretrained_cfg = {**module.pretrained_cfg, "input_size": (3, side, side)}
    # A fine-tuned model's classes are the user's, even if there are 1000 of them.
    return replace(_with_own_configuration(module), classes=weights.classes)


def _torchvision(name: str, weights: Checkpoint | None) -> _Configured:
    from torchvision import models

    architecture, _, tag = name.partition(".")
    families = {models: None, models.segmentation: SEGMENTER, models.detection: DETECTOR}
    if not (kinds := [kind for family, kind in families.items() if architecture in models.list_models(module=family)]):
        raise EdgeoodError(f"torchvision has no image model named {architecture!r}. Try torchvision:resnet50.")
    failure = f"Cannot load torchvision:{name}", "Check the name (resnet50, resnet50.IMAGENET1K_V1) and the network."
    with explained(*failure):
        release = models.get_model_weights(architecture)[tag or "DEFAULT"]
    create = explained(*failure)(partial(models.get_model, architecture))
    if kinds[0] is not None:
        bare = partial(create, weights_backbone=None)  # or it would download its backbone's
        usual = len(release.meta["categories"])
        module = create(weights=release) if weights is None else weights.build(bare, usual_classes=usual)[0]
        return _Configured(module, _whole_picture_preprocessing(module, release.transforms()), kind=kinds[0])
    module, side = (create(weights=release), None) if weights is None else weights.build(create, "image_size")
    if weights is not None and hasattr(module, "transform_input"):
        module.transform_input = True  # as in the pretrained Inception and GoogLeNet that fine-tuning starts from
    steps = release.transforms()
    side = side or steps.crop_size[0]
    size, resize = (side, side), (steps.resize_size[0] * side // steps.crop_size[0],) * 2
    preprocessing = Preprocessing(size, resize, True, tuple(steps.mean), tuple(steps.std), steps.interpolation.value)
    return _Configured(
        module, preprocessing, weights.classes if weights else _with_wordnet_ids(release.meta["categories"])
    )


def _whole_picture_preprocessing(module: Any, steps: Any) -> Preprocessing:
    """A graph has one size, so the picture is stretched to it. torchvision's detectors normalise it themselves."""
    if (own := getattr(module, "transform", None)) is not None:
        width, height = own.fixed_size or own.min_size[-1:] * 2
        return Preprocessing((height, width), (height, width), False, (0.0,) * 3, (1.0,) * 3)
    size = (steps.resize_size[0], steps.resize_size[0])
    return Preprocessing(size, size, False, tuple(steps.mean), tuple(steps.std), steps.interpolation.value)


def _hugging_face(name: str, _: Checkpoint | None) -> _Configured:
    import transformers

    cure = "It must be an image model with safetensors weights and no code of its own."
    with explained(f"Cannot load hf:{name}", cure):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        architecture = (config.architectures or ["ForImageClassification"])[0]
        heads = (each for ending, each in _HUGGING_FACE_HEADS.items() if architecture.endswith(ending))
        loader, kind = next(heads, ("AutoModel", EMBEDDING))
        module, report = getattr(transformers, loader).from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    missing = sorted(key for key in report["missing_keys"] if not key.endswith("num_batches_tracked"))
    if missing and all(key.startswith("pooler.") for key in missing):  # a backbone is often saved without it
        module.pooler = None
    elif missing:
        raise EdgeoodError(f"hf:{name} is not trained throughout: it lacks {missing[0]}.\n{cure}")
    if hasattr(module, "timm_model"):
        preprocessing = _timm_preprocessing(module.config.pretrained_cfg)
    elif not any(_is_in_checkpoint(name, each) for each in _PROCESSOR_FILES):
        preprocessing = None
    else:
        with explained(f"Cannot load the preprocessing of hf:{name}", cure):
            settings = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False).to_dict()
        with explained(f"The preprocessing of hf:{name} lacks a setting", cure, catching=KeyError):
            preprocessing = _hugging_face_preprocessing(settings, is_uncropped=kind in (DETECTOR, SEGMENTER))
    if kind is None:
        return _Configured(module, preprocessing, _with_own_configuration(module).classes)
    return _Configured(_ImageHalf(module) if hasattr(module, "get_text_features") else module, preprocessing, kind=kind)


def _is_in_checkpoint(name: str, file: str) -> bool:
    from transformers.utils import cached_file

    with explained(f"Cannot load the preprocessing of hf:{name}", "Check the network connection."):
        return cached_file(name, file, _raise_exceptions_for_missing_entries=False) is not None


class _ImageHalf(torch.nn.Module):
    """Of a model of images and texts, like CLIP."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        return {"image_embeds": self.model.get_image_features(image).pooler_output}


def _function(package: str, name: str, weights: Checkpoint | None) -> _Configured:
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` would
    try:
        with explained(f"Cannot call {package}:{name}", "It must take no argument and return a torch.nn.Module."):
            module = getattr(importlib.import_module(package), name)()
    finally:
        sys.path.remove(str(Path.cwd()))
    if not isinstance(module, torch.nn.Module):
        raise EdgeoodError(f"{package}:{name} returned a {type(module).__name__}. It must return a torch.nn.Module.")
    if weights is None:
        return _with_own_configuration(module)
    weights.load_into(module)
    return replace(_with_own_configuration(module), classes=weights.classes)


def _with_own_configuration(module: Any) -> _Configured:
    while isinstance(module, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        module = module.module
    module = getattr(module, "_orig_mod", module)  # what torch.compile wrapped
    # Every configuration of transformers has labels, whether or not its model has a head.
    has_no_head = type(module).__module__.startswith("transformers.") and "Classification" not in type(module).__name__
    if not has_no_head and (labels := getattr(getattr(module, "config", None), "id2label", None)):
        return _Configured(module, None, _with_wordnet_ids([labels[index] for index in sorted(labels)]))
    config = getattr(module, "pretrained_cfg", None)
    if not config:
        return _Configured(module)
    if getattr(module, "num_classes", None) == 0:
        return _Configured(module, _timm_preprocessing(config), kind=EMBEDDING)
    from timm.data import infer_imagenet_subset

    names, subset = config.get("label_names"), infer_imagenet_subset(config)
    classes = Classes(tuple(names)) if names else _imagenet(subset) if subset else None
    return _Configured(module, _timm_preprocessing(config), classes)


def _timm_preprocessing(config: Mapping[str, Any]) -> Preprocessing | None:
    depth, height, width = config["input_size"]
    mode, share = config.get("crop_mode") or "center", config.get("crop_pct") or 0.875
    if mode == "border" or share > 1 or depth not in (1, 3):
        return None
    return Preprocessing(
        size=(height, width),
        resize=(math.floor(height / share), math.floor(width / share)),
        keep_ratio=mode == "center",
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        interpolation=config.get("interpolation") or "bicubic",
        channels="gray" if depth == 1 else "rgb",
    )


def _hugging_face_preprocessing(config: Mapping[str, Any], *, is_uncropped: bool = False) -> Preprocessing | None:
    """None for a processor with steps that edgeood does not have, so that the user is asked.

    A model that `is_uncropped` looks at all the picture, at any proportions. A graph has one size, so it is stretched.
    """
    pads = (
        config.get("pad_size") if is_uncropped else config.get("do_pad")
    )  # a detector's pads only a batch to one size
    if pads or config.get("rescale_offset") or config.get("include_top") or not config.get("do_resize"):
        return None
    size, crop = config["size"], config.get("crop_size") if config.get("do_center_crop") else None
    short = size.get("shortest_edge")
    resize = (short, short) if short else (size["height"], size["width"])
    final, keep_ratio = (crop["height"], crop["width"]) if crop else resize, bool(short)
    kind = config.get("image_processor_type", "")
    if is_uncropped and not crop:
        keep_ratio = False
    elif kind.startswith("ConvNext") and short:  # it crops a share below 384 pixels, and stretches from there on
        keep_ratio = short < 384
        resize = (int(short / config["crop_pct"]),) * 2 if keep_ratio else resize
    elif kind.startswith(("Levit", "PoolFormer")) or (short and not crop) or resize < final:
        return None
    factor = 255 * config["rescale_factor"] if config.get("do_rescale") else 255
    mean, std = (config["image_mean"], config["image_std"]) if config.get("do_normalize") else ([0] * 3, [1] * 3)
    return Preprocessing(
        size=final,
        resize=resize,
        keep_ratio=keep_ratio,
        mean=tuple(value / factor for value in mean),
        std=tuple(min(value / factor, 1.0) for value in std),
        interpolation=Image.Resampling(config["resample"]).name.lower(),
        channels="bgr" if config.get("do_flip_channel_order") else "rgb",
        crop_rounding="down",
    )


def _imagenet(subset: str) -> Classes:
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    ids = tuple(info.label_names())
    descriptions = tuple(info.label_name_to_description(each) for each in ids)
    return Classes(tuple(each.split(",")[0] for each in descriptions), (ids,))


def _with_wordnet_ids(names: Sequence[str]) -> Classes:
    if len(names) == 1000 and names[0].startswith("tench") and names[-1].startswith("toilet tissue"):
        imagenet = _imagenet("imagenet-1k")
        return Classes(tuple(names), (imagenet.names, *imagenet.aliases))
    return Classes(tuple(names))


def _fingerprint(state: Mapping[str, Any]) -> str:
    tensors = (each for each in state.values() if isinstance(each, torch.Tensor) and each.is_floating_point())
    return fingerprint(tensor.detach().cpu().float().contiguous().numpy().ravel().data for tensor in tensors)
