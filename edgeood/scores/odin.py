"""ODIN (Liang et al., 2018)."""

from edgeood.scores.msp import Msp


class Odin(Msp):
    """The maximum softmax at T = 1000. There is no input noise, which would need a backward pass."""

    temperature = 1000.0
