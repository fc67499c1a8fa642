"""What a stored policy is made of, beside its config and its fitted numbers."""

from dataclasses import dataclass

from sigcli.hedging.problems import Trading
from sigcli.solving.setup import Setup


@dataclass(frozen=True)
class HedgingLayout:
    tabulated: bool = False
    """Whether the claim is on one final price. If not, a network learns its delta."""
    delta_cells: int = 2048
    """The log-prices in the table of deltas."""
    delta_width: int = 32
    delta_layers: int = 2
    delta_depth: int = 2
    """The depth of the log-signature that the delta's network sees."""
    width_gain: float = 4.0
    """A band's raw width is this multiple of an output, so that it is learnt as fast as a shift."""
    forecast_gain: float = 4.0
    """A linear policy weighs its forecast by the hyperbolic sine of this times a parameter."""


HedgingSetup = Setup[Trading, HedgingLayout]
