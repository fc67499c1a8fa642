"""The matrices of a linear-quadratic problem, read off its functions."""

from collections.abc import Callable

import torch
from torch import Tensor

from sigcli.control.dynamics import Dynamics
from sigcli.core.errors import InputError
from sigcli.core.linalg import running_sum


class Quadratic:
    """With z = (1, Y, U): b = drift · z, f = ½ zᵀ running z and g = ½ zᵀ terminal z.

    The cost of a path is then ½ Uᵀ K U + (its gradient at U = 0)ᵀ U + a constant, with the same
    Hessian K on every path.
    """

    def __init__(self, dynamics: Dynamics) -> None:
        self.dynamics = dynamics
        payoff, states = dynamics.payoff, dynamics.states
        size = states + dynamics.controls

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
        dynamics, dt = self.dynamics, self.dynamics.grid.dt
        size = directions.shape[1]
        total = directions.new_zeros(dynamics.controls, size, dynamics.controls, size)
        responses = [self._response(directions, control) for control in range(dynamics.controls)]
        for i, first in enumerate(responses):
            for j, second in enumerate(responses):
                for a, left in first.items():
                    for b, right in second.items():
                        if weight := float(self.running[a, b]):
                            products = left[: len(directions)] @ right[: len(directions)].mT
                            total[i, :, j] += weight * dt * products.sum(0)
                        if weight := float(self.terminal[a, b]):
                            total[i, :, j] += weight * left[-1] @ right[-1].T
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

    def _response(self, directions: Tensor, control: int) -> dict[int, Tensor]:
        """By index into z: how each component that moves at all moves with the given control."""
        states, dt = self.dynamics.states, self.dynamics.grid.dt
        push = dt * self.drift[:, 1 + states + control]
        if self.dynamics.drift_sees_state:
            growth = (torch.eye(states) + dt * self.drift[:, 1 : 1 + states]).to(directions)
            path = directions.new_zeros(len(directions) + 1, states, *directions.shape[1:])
            path[1:] = push.to(directions)[:, None, None] * directions[:, None]
            for step in range(1, len(path)):
                path[step].flatten(1).addmm_(growth, path[step - 1].flatten(1))
            moved = dict(enumerate(path.unbind(1), start=1))
        else:
            moved = {
                1 + state: running_sum(directions).mul_(size)
                for state, size in enumerate(push.tolist())
                if size
            }
        return moved | {1 + states + control: directions}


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
