"""The Gram score's options, which are the scio library's, and its constants."""

from dataclasses import dataclass
from typing import Literal, get_args

from edgeood.errors import EdgeoodError, require_choice
from edgeood.scores.core.parameters import Parameters, option

Mode = Literal["raw", "diff", "ratio"]
Reduction = Literal["max", "sum"]
Tokens = Literal["channels", "single"]
HIGHEST_ORDER = 10  # past it, float32 keeps too few of a layer's numbers


@dataclass(frozen=True)
class GramParameters(Parameters):
    max_gram_order: int = option(8, f"the highest power, up to {HIGHEST_ORDER}.")
    cut_off: float = option(0.1, "the quantile of the bounds.")
    separate_diagonal: bool = option(False, "bound the diagonal on its own.")
    act_norm: float | None = option(None, "divide activations by their norm of this order.")
    mode: Mode = option("raw", "compare with the best other class.")
    gram_reduce: Reduction = option("max", "what becomes of a row.")
    gram_tokens: Tokens = option("channels", "a token's features as channels, or not.")

    dead: float = 1e-6  # a bound below this share of the usual number counts as zero
    ceiling: float = 1e9  # on √G against its usual size; far enough to be flagged, near enough to stay finite
    far_from_every_class: float = 1000.0  # times the usual deviation

    def __post_init__(self) -> None:
        require_choice("--max-gram-order", self.max_gram_order, range(1, HIGHEST_ORDER + 1))
        require_choice("--mode", self.mode, get_args(Mode))
        require_choice("--gram-reduce", self.gram_reduce, get_args(Reduction))
        require_choice("--gram-tokens", self.gram_tokens, get_args(Tokens))
        if not 0 < self.cut_off < 0.5:
            raise EdgeoodError(f"--cut-off must be between 0 and 0.5, not {self.cut_off}.")
        if self.act_norm is not None and not self.act_norm >= 1:
            raise EdgeoodError(f"--act-norm is the order of a norm: 1 or more, or inf, not {self.act_norm}.")

    @property
    def of_numbers(self) -> tuple[object, ...]:
        """Those that the stored numbers depend on. The others act after the store."""
        return self.max_gram_order, self.separate_diagonal, self.act_norm, self.gram_reduce, self.gram_tokens
