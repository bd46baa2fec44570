"""The steps that calibration, export and comparison share, up to the network that will be deployed."""

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.calibration.cache import cache_folder
from edgeood.calibration.extraction import Extractor, tapped
from edgeood.data.datasets import Dataset
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError
from edgeood.files import staged_file
from edgeood.graph import io
from edgeood.graph.anatomy import Anatomy, examine
from edgeood.graph.precision import Plan, convert
from edgeood.graph.probe import Probe
from edgeood.options import CalibrationOptions, ModelOptions
from edgeood.pipelines.reduction import SAMPLES, plan_precision
from edgeood.runtime.backends import RuntimeChoice
from edgeood.scores.features import pooled_features
from edgeood.sources.source import Source, load_source


@dataclass(frozen=True)
class Prepared:
    source: Source
    anatomy: Anatomy
    plan: Plan
    model: ir.Model  # the network in the precision that is deployed

    def extractor(self, options: CalibrationOptions) -> Extractor:
        choice = RuntimeChoice(options.runtime, options.gpu)
        return Extractor(self.model, self.source.input, choice, cache=options.cache)


def prepare(model: Any, data: Dataset, options: ModelOptions, settings: CalibrationOptions) -> Prepared:
    if not (choice := RuntimeChoice(settings.runtime, settings.gpu)).allows_cpu:
        choice.start(lambda _: None)  # a missing GPU shows before the model is converted
    source = load_source(model, options, data.ready_shape())
    anatomy = examine(source.network, options.taps)
    _refuse_raw_pixels(data, source.input)
    plan = _plan(source, anatomy, data, settings)
    return Prepared(source, anatomy, plan, convert(source.network.model, plan))


def signature(source: Source, anatomy: Anatomy) -> Array:
    """The pooled taps of the unconverted network for one fixed input."""
    model, _ = tapped(source.network.model, pooled_features(anatomy))
    return np.hstack([each[0] for each in Probe(model)(source.network.probe_inputs[:1]).values()])


def _plan(source: Source, anatomy: Anatomy, data: Dataset, settings: CalibrationOptions) -> Plan:
    precision = settings.precision or "fp32"
    if precision == "fp32":
        return Plan()
    if source.network.reduced:
        raise EdgeoodError(
            "This model is already quantised or in float16. Leave out --precision, or give the float32 one."
        )
    if io.weight_bytes(source.network.model) > io.SINGLE_FILE_LIMIT:
        raise EdgeoodError(
            "ONNX Runtime's converters cannot take a model of over 2 GB. Export it with --precision fp32."
        )
    target = (settings.target or "cpu") if precision == "int8" else None
    identity = (io.digest(source.network.model), data.identity()) if settings.cache else (None,)
    taps = [tap.tensor for tap in (*anatomy.taps, anatomy.embedding)]
    with cache_folder(*identity, source.input, precision, target, taps, asdict(Plan())) as folder:
        saved = folder / "plan.json"
        if not saved.exists():
            plan = plan_precision(source.network, precision, target, taps, data.sample(source.input, SAMPLES))
            with staged_file(saved) as scratch:
                scratch.write_text(json.dumps(asdict(plan)))
        return Plan(**json.loads(saved.read_text()))


def _refuse_raw_pixels(data: Dataset, spec: InputSpec) -> None:
    """Floats count as preprocessed. Statistics of 0..255 values would be wrong for a model that takes others."""
    if spec.preprocessing is None or data.ready_shape() is None:
        return
    scale, shift = spec.preprocessing.affine
    inputs = data.sample(spec, 4)
    if inputs.min() >= 0 and 10 * np.abs(255 * scale + shift).max() < inputs.max() <= 255:
        raise EdgeoodError(
            f"The float array holds values up to {inputs.max():.0f}, which look like raw pixels, and floats are taken "
            "as already preprocessed.\nPass the pixels as uint8, or normalise them first."
        )
