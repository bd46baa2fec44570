"""ODIN (Liang et al., 2018)."""

from dataclasses import dataclass

from edgeood.scores.baselines.logits.msp import Msp, MspParameters


@dataclass(frozen=True)
class OdinParameters(MspParameters):
    temperature: float = 1000.0  # the paper's


class Odin(Msp):
    """The maximum softmax at T = 1000. There is no input noise, which would need a backward pass."""

    Parameters = OdinParameters
