"""The network as it will be deployed: opened, with its taps found, and in its final precision."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from edgeood.arrays import Array
from edgeood.calibration.features.extraction import Extractor, tapped
from edgeood.calibration.features.second_opinion import Joined, join, open_second_opinion, plan_for, require_picture
from edgeood.data.datasets.batches import BATCH_SIZE, Dataset
from edgeood.data.datasets.float_check import require_floats_fit
from edgeood.data.images.depth import usual_depth
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError
from edgeood.graph.anatomy import Anatomy, find_anatomy
from edgeood.graph.core import io
from edgeood.graph.core.probe import Probe
from edgeood.graph.preprocess.layout import pixel_layout
from edgeood.precision.conversion import Plan, convert
from edgeood.precision.search import SAMPLES, plan_precision
from edgeood.recipe import Recipe
from edgeood.request import Request
from edgeood.scores.core.base import Score
from edgeood.scores.core.features import pooled_features, shared_features
from edgeood.sources.source import Source, load_source
from edgeood.storage.cache import kept

_OPINIONS_SAMPLES = 64  # on which its precision is planned; it is slow, and only its features matter
_DEPTH_IMAGES = 128  # from which the depth of 16-bit pictures is told


@dataclass(frozen=True)
class DeployedNetwork:
    source: Source
    anatomy: Anatomy
    plan: Plan
    model: ir.Model
    input_range: tuple[float, float] | None  # of the inputs, where no preprocessing tells it
    joined: Joined | None = None  # a second opinion, which `model` and `anatomy` then include

    def beside(self, second: Source, plan: Plan) -> "DeployedNetwork":
        joined = join(self.model, self.anatomy, self.source.input, second, plan, self.source.network.probe_inputs)
        return replace(self, model=joined.model, anatomy=joined.anatomy, joined=joined)

    def extractor(self, scores: Sequence[Score], request: Request) -> Extractor:
        features = [*shared_features(self.anatomy), *(each for score in scores for each in score.own_features)]
        return Extractor(self.model, self.source.input, features, request.runtime, cache=request.cache)


def open_network(model: Any, data: Dataset, recipe: Recipe, request: Request) -> DeployedNetwork:
    if not request.runtime.allows_cpu:
        request.runtime.start(lambda _: None)  # a missing GPU shows before the model is converted
    options = request.model
    if options.bit_depth is None:
        options = replace(options, bit_depth=usual_depth(data.highest_values(_DEPTH_IMAGES)))
    source = load_source(model, options, next((each.shape for each in data.floats(1)), None), cache=request.cache)
    anatomy = find_anatomy(source.network, request.model.taps)
    require_floats_fit(data, source.input)
    input_range = _input_range(data, source.input)
    anatomy = replace(anatomy, pixels=pixel_layout(source.input, input_range))
    second = None
    if options.second_opinion is not None:
        require_picture(anatomy)
        second = open_second_opinion(options.second_opinion, cache=request.cache)
    network = DeployedNetwork(source, anatomy, *_converted(source, anatomy, data, recipe, request.cache), input_range)
    if second is None:
        return network
    inputs = source.network.probe_inputs if recipe.precision == "fp32" else data.sample(source.input, _OPINIONS_SAMPLES)
    return network.beside(second, plan_for(second, anatomy, source.input, recipe.precision, recipe.target, inputs))


def signature(source: Source, anatomy: Anatomy) -> Array:
    """The pooled taps of the unconverted network for one fixed input."""
    model = tapped(source.network.model, pooled_features(anatomy))
    return np.hstack([each[0] for each in Probe(model)(source.network.probe_inputs[:1]).values()])


def _input_range(data: Dataset, spec: InputSpec) -> tuple[float, float] | None:
    if spec.preprocessing is not None or not data.floats(1):
        return None
    low, high = np.quantile(data.sample(spec, BATCH_SIZE), [0.001, 0.999]).tolist()
    return low, high


def _converted(source: Source, anatomy: Anatomy, data: Dataset, recipe: Recipe, cache: bool) -> tuple[Plan, ir.Model]:
    if recipe.precision == "fp32":
        return Plan(), source.network.model
    if source.network.reduced:
        raise EdgeoodError(
            "This model is already quantised or in float16. Leave out --precision, or give the float32 one."
        )
    if io.weight_bytes(source.network.model) > io.SINGLE_FILE_LIMIT:
        raise EdgeoodError(
            "ONNX Runtime's converters cannot take a model of over 2 GB. Export it with --precision fp32."
        )
    identity = (io.digest(source.network.model), data.identity()) if cache else (None,)
    taps = [tap.tensor for tap in (*anatomy.taps, anatomy.embedding)]
    searched: list[ir.Model] = []

    def search() -> bytes:
        samples = data.sample(source.input, SAMPLES)
        plan, model = plan_precision(source.network, recipe.precision, recipe.target, taps, samples)
        searched.append(model)
        return json.dumps(asdict(plan)).encode()

    plan = Plan(**json.loads(kept(search, *identity, source.input, recipe.precision, recipe.target, taps)))
    return plan, searched[0] if searched else convert(source.network.model, plan)
