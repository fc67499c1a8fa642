"""The matrices of a linear-quadratic problem, read off its functions."""

from collections.abc import Callable

import torch
from torch import Tensor

from sigcli.control.dynamics import Dynamics
from sigcli.core.errors import InputError
from sigcli.core.linalg import running_sum, sum_of_products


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
        faults += ["diffusion depends on the state"] * dynamics.noise_sees_state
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
                products = sum_of_products(series[first][times], series[second][times])
                total += weights[first, second].to(total)[:, None, :, None] * products[:, None]
        return total.flatten(2).flatten(0, 1)

    def hessian(self, like: Tensor) -> Tensor:
        """K, on the device of `like`, with rows and columns ordered by step and then by control."""
        dynamics = self.dynamics
        steps, size = dynamics.grid.steps, dynamics.grid.steps * dynamics.controls
        start = like.new_zeros(dynamics.drivers, 1, dtype=torch.float64)

        def gradients(controls: Tensor) -> Tensor:
            paths = controls.shape[1]
            still = start[:, None].expand(-1, steps, paths)
            pulses = controls.unflatten(0, (steps, -1)).transpose(0, 1)
            return dynamics.gradient(start.expand(-1, paths), still, pulses).transpose(0, 1)

        pulses = torch.eye(size, dtype=torch.float64, device=like.device)
        hessian = torch.cat([gradients(part).flatten(0, 1) for part in pulses.split(512, 1)], 1)
        return hessian.sub_(gradients(start.new_zeros(size, 1)).flatten(0, 1))

    def _responses(self, directions: Tensor) -> tuple[list[Tensor], Tensor]:
        """Series s and loadings L: with the directions as control i, Δz = Σ L[i, :, k] s[k]."""
        states, controls = self.dynamics.states, self.dynamics.controls
        dt = self.dynamics.grid.dt
        pushes = dt * self.drift[:, 1 + states :].T
        if self.dynamics.drift_sees_state:
            growth = (torch.eye(states) + dt * self.drift[:, 1 : 1 + states]).to(directions)
            moved = directions.new_zeros(
                len(directions) + 1, controls, states, directions[0].numel()
            )
            moved[1:] = pushes.to(directions)[..., None] * directions.flatten(1)[:, None, None]
            for step in range(1, len(moved)):
                moved[step] += growth @ moved[step - 1]
            series = [*moved.view(len(moved), -1, *directions.shape[1:]).unbind(1)]
            effects = torch.eye(len(series)).view(controls, states, -1)
        else:
            series, effects = [running_sum(directions)], pushes[..., None]
        loadings = pushes.new_zeros(controls, len(self.running), 1 + len(series))
        loadings[:, 1 + states :, 0] = torch.eye(controls)
        loadings[:, 1 : 1 + states, 1:] = effects
        return [directions, *series], loadings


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
