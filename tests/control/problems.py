"""Control problems that are not linear-quadratic, each with an independent oracle.

Each function gives the keys of a job, and a function for the least cost.
"""

from functools import partial

import numpy as np
import torch

import sigcli
from benchmarks.oracles.control import least_cost


class Store(sigcli.ControlProblem):
    """A unit store of gas that fills or empties in a quarter. The control is the share of the time
    spent filling, and the best constant one leaves it empty."""

    default_steps = 48
    control_bounds: tuple[float, float] = (0, 1)

    def inflow(self, stock, filling):
        room, content = (48 - 48 * stock).clamp(max=4), (48 * stock).clamp(max=4)
        return filling * room - (1 - filling) * content

    def initial_state(self, driver):
        return torch.cat([torch.zeros_like(driver), driver])

    def drift(self, state, control):
        return torch.stack([self.inflow(state[0], control[0]), torch.zeros_like(state[1])])

    def diffusion(self, state, move):
        return torch.cat([torch.zeros_like(move), move])

    def running_cost(self, time, state, control):
        return self.inflow(state[0], control[0]) * state[1]


def store():
    """The least cost is from dynamic programming over stock and price."""
    model = sigcli.MeanReverting(spot=20, level=20, speed=4, volatility=0.6, rate=0)
    return {"model": model, "payoff": Store()}, lambda: -3.703


class Escape(sigcli.ControlProblem):
    """Push a shaken particle from the left well over the ridge. A weak push only wastes effort."""

    default_steps = 40
    control_bounds: tuple[float, float] = (0, 4)

    def initial_state(self, driver):
        return driver - 1

    def drift(self, state, control):
        return 2 * (state - state**3) + control

    def diffusion(self, state, move):
        return move

    def running_cost(self, time, state, control):
        return 0.3 * control[0] + 0.1 * control[0] ** 2

    def terminal_cost(self, state):
        return -1.5 * torch.sigmoid(4 * state[0])


def escape():
    dt = 2 / 40
    least = partial(
        least_cost,
        -1,
        np.linspace(-2.5, 2.5, 1001),
        np.linspace(0, 4, 81),
        40,
        lambda y, push, z: y + (2 * (y - y**3) + push) * dt + 0.5 * dt**0.5 * z,
        lambda y, push: (0.3 * push + 0.1 * push**2) * dt,
        lambda y: -1.5 / (1 + np.exp(-4 * y)),
    )
    return {"model": sigcli.FBM(hurst=0.5, scale=0.5), "payoff": Escape(), "horizon": 2}, least


class Investor(sigcli.ControlProblem):
    """The state is (wealth, price), and the control the share of wealth that is in the asset."""

    default_steps = 24
    control_bounds: tuple[float, float] = (0, 3)

    def initial_state(self, driver):
        return torch.cat([torch.ones_like(driver), driver])

    def drift(self, state, control):
        return torch.zeros_like(state)

    def controlled_diffusion(self, state, control, move):
        wealth, price = state
        return torch.stack([control[0] * wealth / price * move[0], move[0]])

    def running_cost(self, time, state, control):
        return torch.zeros_like(state[0])

    def terminal_cost(self, state):
        return -state[0].clamp(min=1e-3).log()


class Goal(Investor):
    """Reach a wealth of about 1.25: bet boldly below it, and stop above it."""

    def terminal_cost(self, state):
        return -torch.sigmoid((state[0] - 1.25) / 0.04)


def goal():
    dt = 0.5 / 24
    least = partial(
        least_cost,
        1,
        np.linspace(0, 2.5, 1001),
        np.linspace(0, 3, 61),
        24,
        lambda w, share, z: w * (1 + share * np.expm1(0.01875 * dt + 0.25 * dt**0.5 * z)),
        lambda w, share: 0,
        lambda w: -1 / (1 + np.exp((1.25 - w) / 0.04)),
    )
    model = sigcli.GBM(rate=0.05, volatility=0.25)
    return {"model": model, "payoff": Goal(), "horizon": 0.5}, least


class Advertising(sigcli.ControlProblem):
    """Goodwill fades and pays up to a point. Small campaigns go unnoticed, so at no spending the
    cost has no slope towards any."""

    default_steps = 30
    calculus = "ito"
    control_bounds: tuple[float, None] = (0, None)

    def initial_state(self, driver):
        return torch.full_like(driver, 20)

    def drift(self, state, control):
        return 300 * control**2 / (2500 + control**2) - state

    def diffusion(self, state, move):
        return state * move

    def running_cost(self, time, state, control):
        return control[0] - 150 * (state[0] / 100).tanh()


def advertising():
    dt = 3 / 30
    least = partial(
        least_cost,
        20,
        np.linspace(0, 600, 1201),
        np.linspace(0, 150, 76),
        30,
        lambda y, u, z: y + (300 * u**2 / (2500 + u**2) - y) * dt + y * 0.5 * dt**0.5 * z,
        lambda y, u: (u - 150 * np.tanh(y / 100)) * dt,
        np.zeros_like,
    )
    model = sigcli.FBM(hurst=0.5, scale=0.5)
    return {"model": model, "payoff": Advertising(), "horizon": 3}, least


class Thermostat(sigcli.ControlProblem):
    """Heat or cool a room, at a price, and pay only for temperatures outside 19 to 23 degrees."""

    default_steps = 32
    control_bounds: tuple[float, float] = (-8, 8)

    def initial_state(self, driver):
        return driver + 21

    def drift(self, state, control):
        return 0.3 * (20 - state) + control

    def diffusion(self, state, move):
        return move

    def running_cost(self, time, state, control):
        return 0.2 * control[0].abs() + 3 * ((state[0] - 21).abs() - 2).relu()


def thermostat():
    dt = 4 / 32
    least = partial(
        least_cost,
        21,
        np.linspace(11, 31, 1001),
        np.linspace(-8, 8, 81),
        32,
        lambda y, u, z: y + (0.3 * (20 - y) + u) * dt + 2 * dt**0.5 * z,
        lambda y, u: (0.2 * abs(u) + 3 * (abs(y - 21) - 2).clip(0)) * dt,
        np.zeros_like,
    )
    return {"model": sigcli.FBM(hurst=0.5, scale=2), "payoff": Thermostat(), "horizon": 4}, least
