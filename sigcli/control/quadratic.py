"""The matrices of a linear-quadratic problem, read off its functions."""

from collections.abc import Callable

import torch
from torch import Tensor

from sigcli.control.dynamics import Dynamics
from sigcli.control.problem import ControlProblem
from sigcli.control.recursion import linear_recursion
from sigcli.core.errors import InputError
from sigcli.core.linalg import gram, running_sum, sum_of_products


class Quadratic:
    """With z = (1, Y, U): b = drift · z, f = ½ zᵀ running z and g = ½ zᵀ terminal z.

    The cost of a path is then ½ Uᵀ K U + (its gradient at U = 0)ᵀ U + a constant, with the same
    Hessian K on every path.
    """

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        payoff, states = dynamics.payoff, dynamics.states
        size = states + dynamics.controls
        if payoff.steers_noise:
            raise InputError(
                f"payoff={payoff.label()}: declares linear_quadratic, but its diffusion depends "
                "on the control"
            )

        if payoff.reads_channels or type(payoff).driver is not ControlProblem.driver:
            raise InputError(
                f"payoff={payoff.label()}: declares linear_quadratic, which rules out `now` and "
                "`driver`; declare convex in its place"
            )

        def drift(z: Tensor) -> Tensor:
            return payoff.drift(z[:states], z[states:])

        def running(z: Tensor) -> Tensor:
            times = torch.linspace(0, dynamics.grid.horizon, z.shape[1], dtype=z.dtype)
            return payoff.running_cost(times, z[:states], z[states:])

        corners = drift(torch.eye(1 + size, dtype=torch.float64)[1:])
        self.drift = torch.cat([corners[:, :1], corners[:, 1:] - corners[:, :1]], dim=1)
        moves = torch.eye(dynamics.drivers, dtype=torch.float64)
        self.noise = payoff.diffusion(moves.new_zeros(states, dynamics.drivers), moves)
        self.running = _quadratic_form(running, size)
        self.terminal = _quadratic_form(lambda z: payoff.terminal_cost(z[:states]), size)

        z = 3 * torch.randn(1 + size, 64, generator=torch.Generator().manual_seed(0)).double()
        z[0] = 1
        claims = {
            "drift is not affine": (drift(z[1:]), self.drift @ z),
            "running_cost is not quadratic, or depends on time": (
                running(z[1:]),
                (z * (self.running @ z)).sum(0) / 2,
            ),
            "terminal_cost is not quadratic": (
                payoff.terminal_cost(z[1 : 1 + states]),
                (z * (self.terminal @ z)).sum(0) / 2,
            ),
        }
        faults = [f for f, (a, b) in claims.items() if not (a - b).norm() <= 1e-8 * a.norm()]
        if dynamics.noise_sees_state:
            faults.append("diffusion depends on the state")
        if faults:
            raise InputError(
                f"payoff={payoff.label()}: declares linear_quadratic, but its {faults[0]}"
            )

    def curvature(self, directions: Tensor) -> Tensor:
        """Σ over paths of Φᵀ K Φ, for (steps, features, paths) features Φ used in each control.

        Gives (controls · features, controls · features). It takes one pass, and K is never formed.
        """
        steps, size, _ = directions.shape
        controls, dt = self.dynamics.controls, self.dynamics.grid.dt
        series, loadings = self._responses(directions)
        total = directions.new_zeros(controls, size, controls, size)
        for form, times in ((dt * self.running, slice(steps)), (self.terminal, slice(steps, None))):
            weights = torch.einsum("ias,ab,jbt->stij", loadings, form, loadings)
            for first, second in weights.flatten(2).any(2).nonzero().tolist():
                pair = series[first][times], series[second][times]
                products = gram(pair[0]) if first == second else sum_of_products(*pair)
                total += weights[first, second].to(total)[:, None, :, None] * products[:, None]
        return total.flatten(2).flatten(0, 1)

    def product(self, controls: Tensor) -> Tensor:
        """K times (steps, controls, paths): a pass forward for the state, and one back."""
        count, dt = self.dynamics.states, self.dynamics.grid.dt
        drift, running = dt * self.drift.to(controls), dt * self.running.to(controls)
        states, own = slice(1, 1 + count), slice(1 + count, None)
        moved = self._accumulated(_times(drift[:, own], controls), drift[:, states])
        pulls = _times(running[1:, states], moved[:-1]) + _times(running[1:, own], controls)
        sources = pulls[:, :count].flip(0).roll(1, 0)
        sources[0] = self.terminal[states, states].to(controls) @ moved[-1]
        adjoints = self._accumulated(sources, drift[:, states].T)[1:].flip(0)
        return _times(drift[:, own].T, adjoints).add_(pulls[:, count:])

    def hessian(self, like: Tensor) -> Tensor:
        """K, on the device of `like`, with rows and columns ordered by step and then by control."""
        steps, controls = self.dynamics.grid.steps, self.dynamics.controls
        hessian = torch.eye(steps * controls, dtype=torch.float64, device=like.device)
        for pulses in hessian.view(steps, controls, -1).split(256, 2):
            pulses.copy_(self.product(pulses))
        return hessian

    def _accumulated(self, pushes: Tensor, growth: Tensor) -> Tensor:
        """Y_0 = 0 and Y_{j+1} = Y_j + growth · Y_j + pushes_j, for (steps, states, paths)."""
        if not self.dynamics.drift_sees_state:
            return running_sum(pushes)
        matrix = growth + torch.eye(len(growth)).to(growth)
        return linear_recursion(
            matrix[..., None].expand(len(pushes), -1, -1, pushes.shape[2]), pushes
        )

    def _responses(self, directions: Tensor) -> tuple[list[Tensor], Tensor]:
        """Series s and loadings L: with the directions as control i, Δz = Σ L[i, :, k] s[k]."""
        states, controls = self.dynamics.states, self.dynamics.controls
        dt = self.dynamics.grid.dt
        pushes = dt * self.drift[:, 1 + states :].T
        if self.dynamics.drift_sees_state:
            growth, flat = dt * self.drift[:, 1 : 1 + states].to(directions), directions.flatten(1)
            series = [
                state.unflatten(1, directions.shape[1:])
                for push in pushes.to(directions)
                for state in self._accumulated(push[:, None] * flat[:, None], growth).unbind(1)
            ]
            effects = torch.eye(len(series)).view(controls, states, -1)
        else:
            series, effects = [running_sum(directions)], pushes[..., None]
        loadings = pushes.new_zeros(controls, len(self.running), 1 + len(series))
        loadings[:, 1 + states :, 0] = torch.eye(controls)
        loadings[:, 1 : 1 + states, 1:] = effects
        return [directions, *series], loadings


def _times(matrix: Tensor, series: Tensor) -> Tensor:
    """At each step. With one column, a batched product is several times slower than this."""
    return matrix * series if matrix.shape[1] == 1 else matrix @ series


def _quadratic_form(function: Callable[[Tensor], Tensor], size: int) -> Tensor:
    """The symmetric M with function(x) = ½ (1, x)ᵀ M (1, x), by differences, which are exact."""
    unit = torch.eye(size, dtype=torch.float64)
    origin, up, down = function(0 * unit[:, :1]), function(unit), function(-unit)
    pairs = function((unit[:, :, None] + unit[:, None]).flatten(1)).view(size, size)
    form = unit.new_empty(1 + size, 1 + size)
    form[0, 0] = 2 * origin[0]
    form[0, 1:] = form[1:, 0] = (up - down) / 2
    form[1:, 1:] = pairs - (up + up[:, None]) + origin
    # What rounding leaves of a zero would cost `curvature` a matrix product.
    sizes = torch.cat([origin.abs(), up.abs() + down.abs()])
    return form * (form.abs() > 1e-14 * (sizes + sizes[:, None] + sizes[0]))
