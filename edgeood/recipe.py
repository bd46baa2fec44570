"""What was asked of a calibration. It is saved with it, and every default is resolved here."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

from edgeood import names
from edgeood.data.preprocessing import InputSpec
from edgeood.errors import EdgeoodError, NotApplicableError, require_choice
from edgeood.graph.anatomy import Anatomy
from edgeood.options import flag
from edgeood.scores import DEFAULT_METHOD, METHODS, method_for, owners_of
from edgeood.scores.core.base import Score


@dataclass(frozen=True)
class Recipe:
    method: str = DEFAULT_METHOD
    parameters: dict[str, Any] = field(default_factory=dict)  # all the method's: its options and its constants
    false_alarm_rate: float = 0.05
    refusal_rate: float | None = None  # None for twice the false-alarm rate, or with `max_error`
    max_error: float | None = None
    labels: str = "auto"
    precision: str = "fp32"
    target: str | None = None  # whose INT8 form; None in any other precision
    input: str = "float32"
    unseen: bool = False  # whether the user vouches that the network was not trained on the images
    keep_strangers: bool = False
    # The model decides these three.
    logits: str | None = None  # the output that was named, if one was
    taps: tuple[str, ...] = ()  # tensors
    network_input: InputSpec | None = None

    def __post_init__(self) -> None:
        require_choice("--method", self.method, METHODS)
        require_choice("--labels", self.labels, names.LABELS)
        require_choice("--precision", self.precision, names.PRECISIONS)
        require_choice("--input", self.input, names.INPUTS)
        for name in ("false_alarm_rate", "refusal_rate", "max_error"):
            if (share := getattr(self, name)) is not None and not 0 < share < 1:
                raise EdgeoodError(f"{flag(name)} is a share between 0 and 1, like 0.05, not {share}.")
        if self.refusal_rate is not None and self.max_error is not None:
            raise EdgeoodError("Give either --refusal-rate or --max-error, since each decides the other.")

    def with_options(self, given: Mapping[str, Any]) -> "Recipe":
        """This recipe, changed where the user gave one of its fields or an option of its method."""
        own = {name: value for name, value in given.items() if name in OPTIONS}
        if own.keys() & _GOALS:  # one takes the place of the other
            own = dict.fromkeys(_GOALS) | own
        recipe = replace(self, **own)
        require_choice("--target", target := recipe.target or names.TARGETS[0], names.TARGETS)
        for_method = {name: value for name, value in given.items() if name not in own}
        require_method_options(for_method, [recipe.method])
        kept = self.parameters if recipe.method == self.method else {}
        parameters = METHODS[recipe.method].Parameters(**kept | for_method)
        return replace(recipe, target=target if recipe.precision == "int8" else None, parameters=asdict(parameters))

    def for_network(self, logits: str | None, anatomy: Anatomy, network_input: InputSpec) -> "Recipe":
        taps = tuple(tap.tensor for tap in anatomy.taps)
        return replace(self, logits=logits, taps=taps, network_input=network_input)

    def make_score(self, anatomy: Anatomy) -> Score:
        method = method_for(self.method, has_classes=anatomy.logits is not None)
        if method.needs_classes and anatomy.logits is None:
            others = ", ".join(name for name, each in METHODS.items() if not each.needs_classes)
            raise NotApplicableError(
                f"{self.method} needs a classifier's classes, and this network has none.\n"
                f"Leave out --method, or choose from: {others}."
            )
        if method.needs_head and anatomy.head is None:
            raise NotApplicableError(
                f"{self.method} needs logits that are one linear layer of a feature vector, and this network's are "
                "not.\nChoose another --method."
            )
        return method(anatomy, method.Parameters(**self.parameters))

    def differences_from(self, other: "Recipe", ignoring: Collection[str]) -> list[str]:
        """What this recipe has where the other has something else, in the words of the command line."""
        mine, theirs = (asdict(each) | each.parameters for each in (self, other))
        compared = [each.name for each in fields(self) if each.name != "parameters"]
        compared += self.parameters if self.method == other.method else []
        in_words = {"taps": "other taps", "network_input": "other preprocessing"}
        return [
            in_words.get(name) or (f"no {flag(name)}" if mine[name] is None else f"{flag(name)} {mine[name]}")
            for name in compared
            if name not in ignoring and mine[name] != theirs[name]
        ]


_GOALS = ("refusal_rate", "max_error")
OPTIONS = ("method", "false_alarm_rate", *_GOALS, "labels", "precision", "target", "input", "unseen", "keep_strangers")


def require_method_options(given: Collection[str], methods: Collection[str]) -> None:
    """Each of the options must belong to one of the methods."""
    for name in given:
        if not (owners := owners_of(name)):
            raise TypeError(f"unknown option: {name}")
        if set(owners).isdisjoint(methods):
            raise EdgeoodError(f"{flag(name)} has no effect on this method. Leave it out, or choose {owners[0]}.")
