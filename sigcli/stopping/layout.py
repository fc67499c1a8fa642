"""All that a stopping rule is made of, beside its job and its fitted numbers.

It is stored with the rule. So a default here can be retuned, and no saved rule changes.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from sigcli.solving.setup import Setup
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.contracts.moves import Market


@dataclass(frozen=True)
class ViewLayout:
    """How a rule sees many assets. See `View`."""

    ranked: bool
    """Whether the reward follows the highest of the weighted assets, or else their sum."""
    weights: tuple[float, ...]
    logarithmic: bool
    """Whether the assets move in proportion to their values."""
    gaussian: bool
    """Whether their shocks are normal. Other shocks have no known means but their own, and so
    enter only linearly."""
    sources: int
    """The noise terms that the shocks are made of."""
    with_reward: bool
    """Whether the reward joins the features, since the view may not explain it."""
    leaders: int = 10
    """The assets that are followed one by one."""
    contenders: int = 3
    """The leaders that have normals of their own, and the rivals with a kink against the first."""
    pool_levels: tuple[float, ...] = (0.0, 1.5)
    """The others are pooled by their chance to end at these deviations below the best."""
    far: float = 3.0
    """In deviations. An asset that is further behind counts as if it were here. Otherwise its terms
    would be lost in rounding, or be tiny on all but the rarest paths."""


@dataclass(frozen=True)
class Layout:
    deviation: float = 0.0
    """Of the final log-price, if the model has prices."""
    reach: float = 1.0
    """The largest move of a price among some paths, as a share of the spot, if none can jump."""
    positive: bool = False
    """Whether prices are never negative."""
    start_spread: float = 0.0
    """See `Sampler.start_spread`."""
    one_fit: bool = False
    """Whether all strikes of a chain are one contract in different units of money."""
    nets_shares: bool = False
    """Whether the fit leaves out the shares that the contract comes to at high prices."""
    memoryless: bool = False
    """Whether the reward is of the present values alone."""
    view: ViewLayout | None = None
    innovations: int = 0
    """Those of the model."""
    terms: int = 0
    """The centred terms of each step's noise."""
    normals: int = 0
    crossed_normals: int = 5
    """Up to this number of normals, their products are among the terms."""
    jump_terms: bool = True
    """Whether the contract's `jumps` are among them."""
    tempered: bool = True
    """Whether a network takes the model's `tempered_innovations` and `extra_normals`."""
    noise_knots: int = 7
    """Those of a regression's hinges, where a step has one normal."""
    state_rank: int | None = 24
    """A regression with a martingale fits at most this many mixes of the contract's states."""
    clip: float = 5.0
    """In deviations. Signature terms are polynomials of the path, and one outlier should set
    neither a coefficient nor a martingale's increment."""
    hinge_shifts: tuple[float, ...] = (-2.0, -2.0, 0.0)
    """A network's hinges start in both tails and in the middle. Training moves them only slowly."""
    hedge_bump: float = 0.15
    """Of a hedge ratio's differences, in deviations of the log-price over the time that is left."""
    payoff_bump: float = 1e-3
    """Of the differences that give the slope of the payoff."""


StoppingSetup = Setup[Instrument, Layout]


def market_of(setup: StoppingSetup, channels: Tensor) -> Market:
    """What the contract sees of simulated channels."""
    return Market(setup.model, setup.grid, channels)


def flat_market(setup: StoppingSetup) -> Market:
    """For what does not depend on the paths."""
    return market_of(setup, torch.ones(setup.fine_grid.steps + 1, len(setup.channel_names), 2))
