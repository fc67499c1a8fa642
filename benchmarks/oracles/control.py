"""The least cost of control problems on their steps, by methods that share no code with sigcli.

An `Oracle` takes a fineness, which divides all its cells, and then the keys of a job.
"""

import math
from collections.abc import Callable, Mapping
from itertools import product

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from benchmarks.oracles.terms import Array, Figure, Keys

Oracle = Callable[[int, Keys, Keys, Keys], float]
"""From the fineness and the keys of the model, the payoff and the job."""

WIDEST_CONTROL = 8
"""Where the search for a particle's control ends, if its range is open."""


def optimum(oracle: Oracle, model: Keys, payoff: Keys, job: Keys) -> Figure:
    """By Richardson's extrapolation. The error is the whole of that correction."""
    coarse, fine = (oracle(fineness, model, payoff, job) for fineness in (1, 2))
    return Figure(fine + (fine - coarse) / 3, abs(fine - coarse) / 3)


def least_cost(
    start: float,
    states: Array,
    controls: Array,
    steps: int,
    step: Callable[[Array, Array, Array], Array],
    running: Callable[[Array, Array], Array],
    terminal: Callable[[Array], Array],
    aversion: float = 0.0,
    nodes: int = 61,
) -> float:
    """Dynamic programming over one state. `step(state, control, normal)` is the next state."""
    normals = np.linspace(-6, 6, nodes)
    following, value = step(states[:, None, None], controls[:, None], normals), terminal(states)
    costs, chances = running(states[:, None], controls), _chances(normals)
    for _ in range(steps):
        # A chord lies above a parabola by a twelfth of its second difference, on average.
        value = value - np.pad(np.diff(value, 2), 1) / 12
        later = np.interp(following, states, value)
        value = (costs + _risk(later, lambda values: values @ chances, aversion)).min(1)
    return float(np.interp(start, states, value))


def tracking(fineness: int, model: Keys, payoff: Keys, job: Keys) -> float:
    """Of Brownian motions, each of which is a problem of its own."""
    dt, scale, start = job["horizon"] / job["steps"], model["scale"], payoff["y0"]
    reach = abs(start) + 5 * scale * math.sqrt(job["horizon"])
    return model["dimension"] * least_cost(
        start,
        start + np.linspace(-reach, reach, 400 * fineness + 1),
        np.linspace(*payoff["control_bounds"], 64 * fineness + 1),
        job["steps"],
        lambda y, u, z: y + u * dt - scale * math.sqrt(dt) * z,
        lambda y, u: (y**2 + payoff["control_penalty"] * u**2) * dt / 2,
        np.zeros_like,
        nodes=16 * fineness + 1,
    )


def particle(fineness: int, model: Keys, payoff: Keys, job: Keys) -> float:
    """Two controls share a push so that their marginal costs are equal, as far as bounds allow."""
    dt, key = job["horizon"] / job["steps"], lambda name: payoff.get(name, 0)
    low, high = payoff["control_bounds"] or (None, None)
    low, high = -WIDEST_CONTROL if low is None else low, WIDEST_CONTROL if high is None else high
    levers = [1, key("second_lever")] if key("second_lever") else [1]
    sizes = np.linspace(0, 1, 20 * fineness + 1) ** (1 if high < WIDEST_CONTROL else 2)
    ends = [sizes * end / lever for end in (low, high) for lever in levers]

    def controls(first: Array) -> Array:
        return np.stack([(first * lever).clip(low, high) for lever in levers], -1)

    def step(y: Array, first: Array, z: Array) -> Array:
        push = controls(first) @ levers
        noise = 1 + key("state_noise") * np.tanh(y) + key("control_noise") * push
        drift = key("pull") * (1.5 * np.tanh(2 * y) - y) + push
        return y + drift * dt + noise * model["scale"] * math.sqrt(dt) * z

    def running(y: Array, first: Array) -> Array:
        u = controls(first)
        paid = (key("effort") * u**2 + key("fee") * abs(u) + key("fixed") * (u != 0)).sum(-1)
        wells = key("wells") * (y**2 - 1) ** 2 / (1 + y**2) ** 1.5
        return (paid + wells + key("kink") * abs(y - 0.5)) * dt

    return least_cost(
        key("y0"),
        key("y0") + np.linspace(-6, 6, 400 * fineness + 1),
        np.unique(ends),
        job["steps"],
        step,
        running,
        lambda y: -key("prize") / (1 + np.exp(-4 * y)),
        job.get("objective.aversion", 0),
        nodes=24 * fineness + 1,
    )


def stores(fineness: int, model: Keys, payoff: Keys, job: Keys) -> float:
    """Each is a problem of its own. Capacities and a step's greatest flows are whole numbers."""
    dt, cells = job["horizon"] / job["steps"], 6 * fineness
    prices, moves = _price_chain(model, job["horizon"], dt, 160 * fineness)
    out, into = (round(abs(rate) * dt * cells) for rate in payoff["control_bounds"])
    rates = np.arange(-out, into + 1) / cells / dt
    costs = prices * rates + payoff["spread"] * abs(rates) + payoff["friction"] * rates**2
    least = 0.0
    for capacity in payoff["capacities"]:
        stocks = np.arange(capacity * cells + 1)
        value = -math.exp(-model["rate"] * job["horizon"]) * payoff["salvage"] * prices
        value = value * stocks / cells
        for step in reversed(range(job["steps"])):
            later = moves(prices) @ value
            if payoff["ends_empty"]:
                later[:, stocks > out * (job["steps"] - step - 1)] = 1e9
            later = np.pad(later, ((0, 0), (out, into)), constant_values=1e9)
            choices = np.lib.stride_tricks.sliding_window_view(later, len(rates), axis=1)
            value = (choices + math.exp(-model["rate"] * step * dt) * dt * costs[:, None]).min(2)
        least += value[len(prices) // 2, payoff["stock"] * cells]
    return float(least)


def liquidation(fineness: int, model: Keys, payoff: Keys, job: Keys) -> float:
    """The price is a martingale beside its trend, so the best sales are those of a fixed plan."""
    steps, horizon = job["steps"], job["horizon"]
    dt, lags = horizon / steps, np.subtract.outer(np.arange(steps), np.arange(steps))
    fading = np.tril((1 - payoff["resilience"] * dt) ** (lags - 1.0), -1)
    impact = payoff["push"] * fading + payoff["impact"] / dt * np.eye(steps)
    early = payoff["trend"] * (horizon - dt * np.arange(steps))

    def cost(sold: Array) -> float:
        return sold @ impact @ sold + early @ sold + payoff["leftover"] * (1 - sold.sum()) ** 2

    least = _least(cost, steps, (0, 1), tolerance=1e-6 ** (fineness + 0.5))
    return least - model["start"] - payoff["trend"] * horizon


def least_hedging_risk(
    model: Keys,
    claim: Callable[[Array], Array],
    cost: float,
    aversion: float,
    horizon: float,
    steps: int,
    held: tuple[float, float] = (-1.2, 1.2),
    cash: Mapping[int, float] | None = None,
    fineness: int = 2,
) -> float:
    """Of a short claim: dynamic programming over price and position.

    The risk is entropic, or without aversion the mean. Gains so far then only shift the value, so
    wealth is no state. `cash` has the dividends that are paid just after some steps.
    """
    dt, rate, spot = horizon / steps, model["rate"], model["spot"]
    positions = np.unique([np.linspace(0, end, 80 * fineness + 1) for end in held])
    prices, moves = _price_chain(model, horizon, dt, 300 * fineness)
    # The mean over each cell makes the error independent of where the strike lies in its cell.
    cells = prices * (prices[1] / prices[0]) ** np.linspace(-31 / 64, 31 / 64, 32)
    value = math.exp(-rate * horizon) * claim(cells).mean(1, keepdims=True) + 0 * positions
    for step in reversed(range(steps)):
        discount, left = math.exp(-rate * step * dt), prices - (cash or {}).get(step, 0)
        now = discount * prices
        later = value - positions * (now * math.exp((model.get("dividend", 0) - rate) * dt) - spot)
        kept = _risk(later, moves(left).dot, aversion) + positions * (discount * left - spot)
        fees = cost * now * positions
        buy = np.minimum.accumulate((kept + fees)[:, ::-1], axis=1)[:, ::-1] - fees
        value = np.minimum(buy, np.minimum.accumulate(kept - fees, axis=1) + fees)
    return float(np.interp(0, positions, value[len(prices) // 2]))


def hedging(fineness: int, model: Keys, payoff: Keys, job: Keys) -> float:
    sign = {"call": 1, "put": -1, None: 0}[job.get("claim")]
    return least_hedging_risk(
        model,
        lambda prices: (sign * (prices - job.get("claim.strike", 0))).clip(0),
        payoff["trading_cost"],
        job.get("objective.aversion", 0),
        job["horizon"],
        job["steps"],
        payoff["control_bounds"],
        fineness=fineness,
    )


def portfolio(fineness: int, model: Keys, payoff: Keys, job: Keys) -> float:
    """The returns of the steps are independent and alike, so the best shares are constant."""
    dt, power = job["horizon"] / job["steps"], 1 - payoff["risk_aversion"]
    growth, chances = _growth(model, dt, 6 * fineness)
    returns = growth * np.exp(np.multiply(payoff["premium"], dt)) - 1

    def cost(shares: Array) -> float:
        """Minus the sure rate of growth that is worth as much."""
        logs = np.log((1 + returns @ shares).clip(1e-6))
        return _risk(-logs, chances.dot, -power) / dt

    least = _least(cost, returns.shape[1], payoff["control_bounds"], tolerance=1e-14)
    sure = (model["rate"] - least) * job["horizon"]
    return -math.exp(power * sure) / power if power else -sure


def _growth(model: Keys, dt: float, nodes: int) -> tuple[Array, Array]:
    """Gauss's (points, assets) for a step's growth over the forward's, and their chances."""
    volatilities = np.atleast_1d(model["volatility"])
    assets, (points, weights) = len(volatilities), np.polynomial.hermite_e.hermegauss(nodes)
    correlation = np.where(np.eye(assets), 1, model.get("correlation", 0))
    normals = np.array([*product(points, repeat=assets)]) @ np.linalg.cholesky(correlation).T
    weights = np.prod([*product(weights, repeat=assets)], axis=1)
    mean, size = model.get("jump_mean", 0), model.get("jump_volatility", 0)
    expected = model.get("jump_intensity", 0) * dt
    counts = range(nodes if expected else 1)
    logs = [n * mean + np.sqrt(volatilities**2 * dt + n * size**2) * normals for n in counts]
    chances = np.concatenate([weights * expected**n / math.factorial(n) for n in counts])
    drag = volatilities**2 * dt / 2 + expected * math.expm1(mean + size**2 / 2)
    return np.exp(np.concatenate(logs) - drag), chances / chances.sum()


def _price_chain(
    model: Keys, horizon: float, dt: float, cells: int
) -> tuple[Array, Callable[[Array], Array]]:
    """A column of prices about the spot, and the chances of each a step after given prices."""
    volatility, speed, spot = model["volatility"], model.get("speed", 0), model["spot"]

    def deviation(time: float) -> float:
        return volatility * math.sqrt(-math.expm1(-2 * speed * time) / 2 / speed if speed else time)

    level = math.log(model.get("level", spot) / spot)
    logs = np.linspace(-1, 1, cells + 1) * (6.5 * deviation(horizon) + abs(level))
    if speed:
        drift = -level * math.expm1(-speed * dt)
    else:
        drift = (model["rate"] - model.get("dividend", 0) - volatility**2 / 2) * dt

    def moves(prices: Array) -> Array:
        means = np.log(prices / spot) * math.exp(-speed * dt) + drift
        return _chances((logs - means) / deviation(dt))

    return spot * np.exp(logs)[:, None], moves


def _chances(normals: Array) -> Array:
    density = np.exp(-(normals**2) / 2)
    return density / density.sum(-1, keepdims=True)


def _risk(costs: Array, mean: Callable[[Array], Array], aversion: float) -> Array:
    return np.log(mean(np.exp(aversion * costs))) / aversion if aversion else mean(costs)


def _least(
    cost: Callable[[Array], float], size: int, bounds: tuple[float, float], tolerance: float
) -> float:
    """Of a convex function of numbers within bounds, whose sum keeps the upper bound too."""
    found = minimize(
        cost,
        np.zeros(size),
        method="SLSQP",
        jac="3-point",
        bounds=[bounds] * size,
        constraints=LinearConstraint(np.ones(size), ub=bounds[1]),
        options={"ftol": tolerance, "maxiter": 1000},
    )
    return float(found.fun)
