import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from networks import HALF, inputs, pictures
from PIL import Image

import edgeood
from edgeood.data.images.decoding import read_pixels

torch = pytest.importorskip("torch")
timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")
nn = torch.nn


class Small(nn.Module):
    def __init__(self, wrap=lambda logits, features: logits):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.5))
        self.head, self.wrap = nn.Linear(8, 5), wrap

    def forward(self, image):
        features = self.body(image).mean((2, 3))
        return self.wrap(self.head(features), features)


class LeavesAFile:
    """Stands for any pickled object: loading it shows."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def logits_of(module, batch):
    with torch.no_grad():
        return module.eval()(torch.as_tensor(batch)).numpy()


def photograph(width, height):
    coarse = np.random.default_rng(0).integers(0, 256, (height // 3, width // 3, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height))


PHOTOGRAPHS = [photograph(*size) for size in [(500, 375), (333, 500), (257, 256), (90, 61), (301, 1000)]]


def assert_preprocesses_like(steps, transform):
    for image in PHOTOGRAPHS:
        ours = np.empty(steps.shape, np.float32)
        steps.normalise(read_pixels(image, steps), ours)
        levels = np.abs(ours - np.asarray(transform(image))) * 255 * np.reshape(steps.std, (3, 1, 1))
        assert levels.max() < 2.01
        assert levels.mean() < 0.3


def test_a_module_in_training_mode_is_exported_for_evaluation_and_handed_back(export):
    module = Small().train()
    module.head.eval()
    modes, state = [each.training for each in module.modules()], {k: v.clone() for k, v in module.state_dict().items()}
    out = export(nn.DataParallel(module), inputs(20), taps=["body.1"])
    assert [each.training for each in module.modules()] == modes
    assert all(torch.equal(value, module.state_dict()[key]) for key, value in state.items())
    np.testing.assert_allclose(edgeood.load(out)(inputs(3)).logits, logits_of(module, inputs(3)), atol=1e-5)
    assert edgeood.load(out).description.taps == ("body.1", "logits")
    assert Path(__file__).name.encode() not in (out / "model.onnx").read_bytes()  # no stack trace ships


@pytest.mark.sweep
@pytest.mark.parametrize(
    "wrap",
    [lambda y, z: (z, y), lambda y, z: {"features": z, "loss": None, "out": y}, lambda y, z: [y.softmax(1), y]],
    ids=["tuple", "dict", "softmax and logits"],
)
def test_outputs_in_a_tuple_or_dict(detector, wrap):
    result = detector(Small(wrap), inputs(20))(inputs(3))
    np.testing.assert_allclose(result.logits, logits_of(Small(), inputs(3)), atol=1e-5)
    assert len(result.outputs.keys() - {"reason", "cause", "doubt", "is_accepted"}) == 4


@pytest.mark.sweep
def test_a_data_loader_and_its_class_names(detector, cnn, write_folder):
    frames, labels = pictures(40)
    names = ["e", "d", "c", "b", "a"]  # the loader numbers them the other way round
    steps = torchvision.transforms.Compose(
        [torchvision.transforms.ToTensor(), torchvision.transforms.Normalize(0.5, 0.5)]
    )
    folder = write_folder(frames, [names[label] for label in labels])
    loader = torch.utils.data.DataLoader(torchvision.datasets.ImageFolder(folder, steps), batch_size=7)
    for options in ({}, {"precision": "int8"}):
        found, expected = (detector(cnn, data, classes=names, **HALF, **options) for data in (loader, folder))
        assert found.description.labels.startswith("true")
        assert found.description.threshold == pytest.approx(expected.description.threshold, abs=0.05)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["timm:test_resnet", "torchvision:squeezenet1_1"])
def test_a_fine_tuned_checkpoint_with_its_own_classes(detector, tmp_path, name):
    from safetensors.torch import save_file

    if name.startswith("timm"):
        module, path = timm.create_model("test_resnet", num_classes=3), tmp_path / "best.pt"
        torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in module.state_dict().items()}}, path)
        transform = timm.data.create_transform(**timm.data.resolve_data_config(model=module))
    else:
        module, path = torchvision.models.squeezenet1_1(num_classes=3), tmp_path / "best.safetensors"
        save_file(module.state_dict(), path)
        transform = torchvision.models.SqueezeNet1_1_Weights.DEFAULT.transforms()
    found = detector(name, pictures(20)[0], weights=path, classes=["a", "b", "c"])
    batch = transform(PHOTOGRAPHS[0])[None].numpy()
    np.testing.assert_allclose(found(batch).logits, logits_of(module, batch), atol=1e-4)
    assert_preprocesses_like(found.description.input.preprocessing, transform)


@pytest.mark.parametrize(
    "config",
    [
        {"crop_pct": 0.875},
        {"crop_pct": 0.9, "interpolation": "bilinear"},
        {"crop_mode": "squash"},
        {"input_size": (3, 96, 160)},
    ],
    ids=str,
)
def test_preprocessing_is_timms(config):
    from edgeood.sources.torch_models import _timm_preprocessing

    config = timm.data.resolve_data_config(config)
    assert_preprocesses_like(_timm_preprocessing(config), timm.data.create_transform(**config))


def test_imagenet_models_know_names_and_wordnet_ids():
    from edgeood.sources.torch_models import _with_own_configuration

    classes = _with_own_configuration(timm.create_model("test_resnet")).classes
    assert classes.indices(["n01440764", "goldfish", "n03417042"]) == [0, 1, 569]


def test_a_checkpoint_that_does_not_fit_or_holds_objects(tmp_path):
    torch.save(Small().state_dict(), tmp_path / "other.pt")
    torch.save({"model": LeavesAFile(tmp_path / "ran")}, tmp_path / "pickled.pt")
    for name, message in (("other.pt", "does not fit this architecture"), ("pickled.pt", "never unpickles")):
        with pytest.raises(edgeood.EdgeoodError, match=message):
            edgeood.inspect("timm:test_resnet", weights=tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_function_in_the_current_folder(detector, tmp_path, monkeypatch):
    layers = "Conv2d(3, 4, 16), ReLU(), Flatten(), Linear(4, 2)"
    source = f"from torch.nn import *\ndef build():\n    return Sequential({layers})\n"
    (tmp_path / "my_models.py").write_text(source)
    module = nn.Sequential(nn.Conv2d(3, 4, 16), nn.ReLU(), nn.Flatten(), nn.Linear(4, 2))
    torch.save(module.state_dict(), tmp_path / "weights.pth")
    monkeypatch.chdir(tmp_path)
    found = detector("my_models:build", pictures(20)[0], weights="weights.pth", size=[16, 16], **HALF)
    np.testing.assert_allclose(found(pictures(3)[0]).logits, logits_of(module, inputs(3)), atol=1e-5)


def saved_program(path, module, **options):
    torch.export.save(torch.export.export(module, (torch.zeros(2, 3, 16, 16),), **options), path)
    return path


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_exported_program(detector, tmp_path, dynamic):
    shapes = ({0: torch.export.Dim.DYNAMIC},) if dynamic else None
    path = saved_program(tmp_path / "small.pt2", Small().eval(), dynamic_shapes=shapes)
    np.testing.assert_allclose(detector(path, inputs(20))(inputs(5)).logits, logits_of(Small(), inputs(5)), atol=1e-5)


def test_a_program_in_training_mode_is_refused(tmp_path):
    with pytest.raises(edgeood.EdgeoodError, match="training mode"):
        edgeood.inspect(saved_program(tmp_path / "small.pt2", Small().train()))


@pytest.mark.parametrize("place", ["sample inputs", "formula", "pickled weights"])
def test_a_program_cannot_run_code(tmp_path, place):
    path = saved_program(tmp_path / "small.pt2", Small().eval(), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    torch.save(LeavesAFile(tmp_path / "ran"), pickled := io.BytesIO())
    if place == "sample inputs":
        members["small/data/sample_inputs/model.pt"] = pickled.getvalue()
    elif place == "formula":
        call = json.dumps(f"open({str(tmp_path / 'ran')!r}, 'w') and ")[1:-1].encode()
        members["small/models/model.json"] = members["small/models/model.json"].replace(b"Symbol(", call + b"Symbol(")
    else:
        config = "small/data/weights/model_weights_config.json"
        members[config] = members[config].replace(b'"use_pickle": false', b'"use_pickle": true', 1)
        members["small/data/weights/weight_0"] = pickled.getvalue()
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(edgeood.EdgeoodError, match="safely"):
        edgeood.inspect(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["ViT", "ConvNext"])
def test_a_hugging_face_classifier(detector, tmp_path, kind):
    transformers = pytest.importorskip("transformers")
    labels = {"id2label": {0: "cat", 1: "dog", 2: "fox"}}
    if kind == "ViT":
        sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
        config, size = (
            transformers.ViTConfig(image_size=32, patch_size=8, **sizes, **labels),
            {"height": 32, "width": 32},
        )
    else:
        config = transformers.ConvNextConfig(hidden_sizes=[8, 16], depths=[1, 1], num_stages=2, **labels)
        size = {"shortest_edge": 32}
    module, processor = (
        getattr(transformers, f"{kind}ForImageClassification")(config),
        getattr(transformers, f"{kind}ImageProcessor")(size=size),
    )
    for part in (module, processor):
        part.save_pretrained(tmp_path / "model")
    found = detector(f"hf:{tmp_path / 'model'}", pictures(20)[0])
    assert (found.description.model, found.description.classes.names) == ("hf:model", ("cat", "dog", "fox"))
    assert_preprocesses_like(found.description.input.preprocessing, lambda image: processor(image)["pixel_values"][0])
    batch = processor(PHOTOGRAPHS, return_tensors="pt")["pixel_values"]
    np.testing.assert_allclose(found(batch).logits, module.eval()(batch).logits.detach(), atol=1e-5)

    module.base_model.save_pretrained(tmp_path / "model")
    assert edgeood.inspect(f"hf:{tmp_path / 'model'}", size=32).kind == "embedding"


def test_a_timm_model_without_a_head_and_an_unknown_name():
    assert edgeood.inspect(timm.create_model("test_resnet", num_classes=0), size=32).kind == "embedding"
    for name in ("timm:resnet5", "torchvision:resnet5"):
        with pytest.raises(edgeood.EdgeoodError, match="resnet5"):
            edgeood.inspect(name)


@pytest.mark.sweep
def test_a_torchvision_segmenter_with_classes_of_its_own(detector, tmp_path):
    module = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    found = detector("torchvision:lraspp_mobilenet_v3_large", pictures(20)[0], weights=tmp_path / "weights.pt", size=64)
    assert found.description.kind == "segmenter"
    assert all(each.startswith("backbone.") for each in found.description.taps)
    batch = torch.randn(2, 3, 64, 64)
    np.testing.assert_allclose(found(batch)["out"], module.eval()(batch)["out"].detach(), atol=1e-5)


@pytest.mark.sweep
def test_a_librarys_model_is_converted_once_for_its_weights(tmp_path, caplog, monkeypatch):
    monkeypatch.setenv("EDGEOOD_CACHE", str(tmp_path / "cache"))
    caplog.set_level("INFO", "edgeood")

    def converts(module):
        caplog.clear()
        torch.save(module.state_dict(), tmp_path / "weights.pt")
        edgeood.export("timm:test_resnet", pictures(20)[0], tmp_path / "out", weights=tmp_path / "weights.pt", size=16)
        np.testing.assert_allclose(
            edgeood.load(tmp_path / "out")(inputs(2)).logits, logits_of(module, inputs(2)), atol=1e-5
        )
        return "Converting" in caplog.text

    module = timm.create_model("test_resnet", num_classes=3)
    assert [converts(module), converts(module)] == [True, False]
    kept = max((tmp_path / "cache").rglob("*.kept"), key=lambda path: path.stat().st_size)
    kept.write_bytes(kept.read_bytes()[:-9])
    assert converts(module)
    assert converts(timm.create_model("test_resnet", num_classes=3))


@pytest.mark.sweep
def test_a_torchvision_detector_keeps_its_boxes(detector, tmp_path):
    torch.manual_seed(0)
    name, batch = "fasterrcnn_mobilenet_v3_large_320_fpn", torch.rand(1, 3, 64, 64)
    module = torchvision.models.get_model(name, weights_backbone=None, num_classes=3)
    module.backbone(torch.randn(4, 3, 64, 64))
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    found = detector(f"torchvision:{name}", pictures(20)[0], weights=tmp_path / "weights.pt", size=64)
    result, (expected,) = found(batch[0]), module.eval()(batch)
    assert (found.description.kind, result["boxes"].shape) == ("detector", expected["boxes"].shape)
    np.testing.assert_allclose(result["scores"][:5], expected["scores"][:5].detach(), atol=1e-3)
