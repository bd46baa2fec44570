"""An exported folder, opened. Later commands need nothing else."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import onnx_ir as ir

from edgeood import names
from edgeood.bundle.as_written import as_worked_on, as_written
from edgeood.calibration.artifact.format import Calibration, is_artifact
from edgeood.calibration.artifact.loading import load_calibration
from edgeood.data.frame_format import FrameFormat
from edgeood.errors import EdgeoodError
from edgeood.graph.analyse.head import read_head
from edgeood.graph.core import io
from edgeood.graph.core.builder import Builder, name_of, with_outputs
from edgeood.graph.core.probe import probe_inputs
from edgeood.graph.preprocess.flat_inputs import unflattened
from edgeood.graph.preprocess.frames import take_frames
from edgeood.graph.preprocess.inputs import take_pixels, without_front
from edgeood.options import StrPath
from edgeood.progress import printable
from edgeood.runtime.description import Description, model_path
from edgeood.runtime.migration import REASON_NODES_KEY
from edgeood.scores import METHODS
from edgeood.scores.core.base import Score
from edgeood.storage.checksums import check_seal, seal
from edgeood.storage.files import require_replaceable


@dataclass(frozen=True)
class Bundle:
    graph: ir.Model
    description: Description
    path: Path  # of the graph's file

    @classmethod
    def open(cls, bundle: StrPath) -> "Bundle":
        """The folder, or its model.onnx alone."""
        path = model_path(bundle)
        check_seal(path)
        graph = io.load(path)
        description = Description.from_metadata(graph.metadata_props, path)
        return cls(as_worked_on(graph, description), description, path)

    @property
    def folder(self) -> Path:
        return self.path.parent

    @cached_property
    def calibration(self) -> Calibration | None:
        """None if the file beside the graph is missing, or belongs to another export."""
        path = self.folder / names.CALIBRATION_FILE
        found = load_calibration(path) if path.is_file() else None
        mine = self.description.threshold, self.description.updates
        return found if found and (found.description.threshold, found.description.updates) == mine else None

    def require_calibration(self) -> Calibration:
        if self.calibration is None:
            raise EdgeoodError(
                f"{self.folder / names.CALIBRATION_FILE} is missing, or belongs to another graph.\n"
                "Copy the whole folder that `edgeood export` or `edgeood update` wrote."
            )
        return self.calibration

    @property
    def optional_outputs(self) -> list[str]:
        """Of edgeood's. The network may have a heatmap of its own."""
        found = {name_of(value): value.producer() for value in self.graph.graph.outputs}
        return [
            name for name in names.OPTIONAL_OUTPUTS if (node := found.get(name)) and names.PREFIX in (node.name or "")
        ]

    def network(self) -> ir.Model:
        """The network without its score, which takes `description.input`. A second opinion is its last output."""
        bundle = self.without_frames()
        if self.description.second_opinion is not None:
            op = Builder(bundle.graph.clone())
            op.model.graph.outputs.append(features := op.tensors[names.SECOND_OPINION])
            features.dtype = ir.DataType.FLOAT
            bundle = replace(bundle, graph=op.model)
        return bundle.without_score()

    def without_score(self) -> ir.Model:
        ours = names.OOD_SCORE, names.IS_OOD, names.OWN_REASON, *self.optional_outputs
        ours += (names.DOUBT, names.IS_ACCEPTED) if self.description.refusal else ()
        if self.description.has_causes:
            is_taken = any(each.name == names.OWN_CAUSE for each in self.graph.graph.outputs)
            ours += (names.OWN_CAUSE if is_taken else names.CAUSE,)
        network = with_outputs(self.graph, lambda name: name not in ours)
        network.metadata_props.pop(REASON_NODES_KEY, None)
        return network

    def score(self, calibration: Calibration, *, to_fit: bool = False) -> Score:
        """The calibration's score, for this bundle's network. Reading its head takes a while."""
        spec, head = self.description.input, None
        if self.description.has_classes and (to_fit or METHODS[calibration.recipe.method].needs_head):
            head = read_head(self.network(), calibration.embedding.tensor, probe_inputs(spec.shape, spec.dtype))
        return calibration.make_score(head, self.folder / names.CALIBRATION_FILE)

    def with_pixel_input(self, *, planar: bool = False) -> "Bundle":
        """With a graph that takes 0..255 RGB: uint8 [N, H, W, C] or, if `planar`, float32 [N, C, H, W]."""
        steps = self.description.input.require_preprocessing()
        is_bgr = steps.channels == "bgr"
        graph = unflattened(self.graph, steps.shape)
        graph = take_pixels(graph, *steps.affine, channels_last=steps.channels_last, bgr=is_bgr, planar=planar)
        steps = replace(
            steps,
            mean=(0.0,) * steps.depth,
            std=(1 / 255,) * steps.depth,
            channels="rgb" if is_bgr else steps.channels,
            channels_last=not planar,
        )
        dtype = "float32" if planar else "uint8"
        spec = replace(self.description.input, shape=steps.shape, dtype=dtype, preprocessing=steps)
        return replace(self, graph=graph, description=replace(self.description, input=spec))

    def with_frames(self, frame: FrameFormat) -> "Bundle":
        """With a graph that takes such frames, and resizes and crops them."""
        pixels = self.with_pixel_input()
        graph = take_frames(pixels.graph, pixels.description.input.require_preprocessing(), frame.size, frame.channels)
        return replace(self, graph=graph, description=replace(self.description, frame=frame))

    def without_frames(self) -> "Bundle":
        if self.description.frame is None:
            return self
        graph = without_front(self.graph, self.description.input.shape, self.description.input.dtype)
        return replace(self, graph=graph, description=replace(self.description, frame=None))

    def write_graph(self, folder: Path, *, with_maps: bool = True) -> "Bundle":
        """Save the graph there with its description and its checksum."""
        self.graph.metadata_props.update(self.description.to_metadata())
        self.graph.producer_name, self.graph.producer_version = "edgeood", names.VERSION
        io.save(as_written(self.graph, self.description), path := folder / names.MODEL_FILE, with_maps=with_maps)
        seal(path)
        return replace(self, path=path)

    def write_labels(self, path: Path) -> None:
        if self.description.has_classes:
            path.write_text("".join(f"{printable(name)}\n" for name in self.description.classes.names), "utf-8")


def is_bundle_graph(path: Path) -> bool:
    model = io.load_structure(path)
    return model is not None and names.METADATA_KEY in model.metadata_props


def was_updated(graph: Path) -> bool:
    """Then it holds what its model and images cannot give again."""
    model = io.load_structure(graph)
    with suppress(EdgeoodError):
        return model is not None and bool(Description.from_metadata(model.metadata_props, graph).updates)
    return True  # of a later version, or damaged: who knows


def require_replaceable_bundle(folder: Path) -> None:
    require_replaceable(folder / names.MODEL_FILE, is_bundle_graph, "a whole graph of edgeood's")
    require_replaceable(folder / names.CALIBRATION_FILE, is_artifact, "a calibration")
