"""What trial controls show of a problem, and the inner problem that suits it."""

import math

import torch
from torch import Tensor

from sigcli.control.convex import Convex
from sigcli.control.dynamics import Dynamics
from sigcli.control.policies import Policy
from sigcli.control.problem import ControlSetup
from sigcli.control.stages import ControlledState
from sigcli.control.tangents import not_convex
from sigcli.core.errors import InputError
from sigcli.solving.duality.hindsight import Hindsight
from sigcli.solving.duality.one_state import MOST_CONTROLS

PATHS, TRIALS = 64, 8
"""The trials on each path."""
HUGE = 1e9


def inner_problem(setup: ControlSetup, policy: Policy, aversion: float) -> Hindsight | str:
    """Or the reason why there is none. Where both would do, dynamic programming copes better with
    kinks and limits, and tangents are faster."""
    payoff = setup.payoff
    if own := payoff.hindsight(setup, policy):
        return own
    trials = Trials(setup)
    if not trials.grows_fast:
        return (
            "the running cost does not grow faster than linearly in the control, whose range is "
            "open; set both ends of payoff.control_bounds"
        )
    controlled, count = trials.controlled, policy.dynamics.controls
    is_small = len(controlled) == 1 and count <= MOST_CONTROLS
    is_convex = payoff.convex or (payoff.linear_quadratic and trials.is_convex)
    is_smooth = payoff.linear_quadratic and not payoff.has_limits
    if is_convex and (is_smooth or not is_small or count > 1) and trials.limits_are_convex:
        return Convex(policy, controlled or [0], aversion)
    if len(controlled) <= 1 and count <= MOST_CONTROLS:
        return ControlledState(policy, max(controlled, default=0), aversion)
    if is_convex:
        return "a limited state is not affine in the controls, so its limits are not convex"
    return (
        f"it has {len(controlled)} controlled states and {count} controls; that needs a problem "
        "that declares convex = True"
    )


def check_claims(setup: ControlSetup) -> None:
    payoff = setup.payoff
    if not (payoff.has_limits or (payoff.convex and not payoff.trusted)):
        return
    trials = Trials(setup)
    trials.check_limits()
    if payoff.convex and not trials.is_convex:
        raise not_convex(payoff)


class Trials:
    """Pairs of controls of all sizes, constant and rough, far apart and close, and their means."""

    def __init__(self, setup: ControlSetup) -> None:
        self.limiting, self.dynamics = Dynamics(setup), Dynamics(setup).without_limits()
        driven = self.dynamics.drive(setup.sampler.example(PATHS).channels)
        self.start, self.moves = (part.tile(TRIALS) for part in driven)
        generator = torch.Generator().manual_seed(0)
        shape = self.dynamics.controls, setup.grid.steps, self.start.shape[1]

        def drawn(*shape: int) -> Tensor:
            return torch.rand(shape, generator=generator, dtype=torch.float64)

        low, high = setup.payoff.control_ends

        def control() -> Tensor:
            shares = drawn(shape[0], 1, shape[2]).lerp(drawn(*shape), drawn(shape[2]).round())
            if high - low < math.inf:
                return low + (high - low) * shares
            rest = self.dynamics.admissible(shares.new_zeros(()))
            return self.dynamics.admissible(rest + sizes * (2 * shares - 1))

        sizes = 10 ** (8 * drawn(shape[2]) - 3)
        first = control()
        second = first.lerp(control(), 10 ** (-3 * drawn(shape[2])).mul(drawn(shape[2]).round()))
        self.runs = [
            self.dynamics.run(self.start, self.moves, u)
            for u in (first, second, (first + second) / 2)
        ]

    @property
    def controlled(self) -> list[int]:
        """The states that the control moves."""
        first, second = (run.states.nan_to_num() for run in self.runs[:2])
        return (first != second).flatten(1).any(1).nonzero()[:, 0].tolist()

    @property
    def is_convex(self) -> bool:
        return not _exceeds(*(run.cost for run in self.runs)).any()

    @property
    def limits_are_convex(self) -> bool:
        limited = [run.states[self.limiting.limited] for run in self.runs]
        return not (_exceeds(*limited) | _exceeds(*(-states for states in limited))).any()

    @property
    def grows_fast(self) -> bool:
        """Whether the running cost grows faster than linearly towards each open end."""
        states, controls, _ = self.runs[0]
        states = states[:, :1].expand_as(states[:, 1:])
        rest = self.dynamics.admissible(torch.zeros_like(controls))
        for end in filter(math.isinf, self.dynamics.payoff.control_ends):
            for direction in math.copysign(HUGE, end) * torch.eye(len(rest))[..., None, None]:
                base, far, farther = (
                    self.dynamics.running_costs(states, rest + size * direction, self.moves)
                    for size in (0, 1, 2)
                )
                if not ((farther - base > 2.02 * (far - base).abs()) | (far == math.inf)).all():
                    return False
        return True

    def check_limits(self) -> None:
        dynamics, (states, controls, _) = self.limiting, self.runs[0]
        noise = dynamics.noise(states[:, :-1], controls, self.moves).nan_to_num(0)
        for place, index in enumerate(dynamics.limited):
            key = f"payoff.state_bounds: state {index + 1}"
            if noise[index].any() or index not in self.controlled:
                raise InputError(
                    f"{key} must be moved by the control and not by the driver, for a control to "
                    "keep it within limits"
                )
            low, high = (end[place] for end in dynamics.limits_at(states.new_zeros(())))
            if not low <= states[index, 0].min() <= states[index, 0].max() <= high:
                raise InputError(f"{key} starts at {states[index, 0, 0]:g}, outside its limits")
        dynamics.check_limits(dynamics.run(self.start, self.moves, controls), self.moves)


def _exceeds(first: Tensor, second: Tensor, middle: Tensor) -> Tensor:
    rounding = 1e-9 * (first.abs() + second.abs()) + 1e-12 * first.abs().nanmedian()
    return middle - (first + second) / 2 > rounding
