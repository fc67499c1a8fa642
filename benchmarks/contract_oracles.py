"""Swings, knock-outs and lookbacks by backward induction on a grid, sharing nothing with sigcli."""

import math

import numpy as np
from scipy.signal import fftconvolve
from scipy.special import ndtr

import sigcli


def on_a_grid(
    model: sigcli.TradedModel, payoff: sigcli.Put | sigcli.Call, horizon: float, steps: int = 0
) -> float:
    """A put or call under `gbm` or `mean_reverting`, with any rights, waiting and knock-out range,
    which is watched on `steps` steps. The dates must be a count."""
    dates, speed = payoff.exercise_dates, getattr(model, "speed", 0.0)
    steps = steps or dates
    dt, stride = horizon / steps, steps // dates

    def deviation(time: float) -> float:
        return model.volatility * math.sqrt(
            -math.expm1(-2 * speed * time) / (2 * speed) if speed else time
        )

    def mean(x: np.ndarray, time: float) -> np.ndarray:
        if speed:
            return x + (math.log(model.level / model.spot) - x) * -math.expm1(-speed * time)
        return x + (model.rate - model.dividend - model.volatility**2 / 2) * time

    dx = min(deviation(dt) / 40, deviation(horizon) / 400)
    reach = 8 * deviation(horizon) + deviation(horizon) ** 2 + abs(mean(np.zeros(()), horizon))
    middle, half = math.ceil(reach / dx), math.ceil(8 * deviation(dt) / dx)
    x = dx * np.arange(-middle, middle + 1)
    kernel = np.exp(-((dx * np.arange(-half, half + 1) / deviation(dt)) ** 2) / 2)
    kernel *= math.exp(-model.rate * dt) / kernel.sum()

    def step_back(values: np.ndarray) -> np.ndarray:
        smooth = fftconvolve(values, kernel[None], "same", axes=1)
        place = np.clip((mean(x, dt) - x[1]) / dx + 1, 1, len(x) - 2)
        cell = place.round().astype(int)
        offset, (down, here, up) = place - cell, (smooth[:, cell + k] for k in (-1, 0, 1))
        return here + offset * (up - down) / 2 + offset**2 * (up - 2 * here + down) / 2

    # The share of each cell that lies within the range.
    inside = np.ones_like(x)
    for side, barrier in zip((1, -1), payoff.knock_out or (None, None), strict=True):
        if barrier:
            inside *= np.clip(side * (x - math.log(barrier / model.spot)) / dx + 0.5, 0, 1)
    reward = np.maximum(payoff.sign * (model.spot * np.exp(x) - payoff.strike), 0)
    pause = max(math.ceil(payoff.waiting / horizon * dates - 1e-9), 1)
    # ahead[n][k]: with k rights left, the value of being free to exercise from n dates on.
    ahead = [np.zeros((payoff.rights + 1, len(x)))] * pause
    for date in reversed(range(dates + 1)):
        free = ahead[0].copy()
        if date * horizon / dates >= payoff.first_exercise - 1e-12:
            free[1:] = np.maximum(free[1:], reward + ahead[-1][:-1])
        ahead = [free, *ahead[:-1]]
        for _ in range(stride if date else 0):
            ahead = [step_back(values * inside) for values in ahead]
    return float(ahead[0][-1, middle])


def lookback(model: sigcli.GBM, sign: int, dates: int, horizon: float, cells: int = 1500) -> float:
    """In shares, the value depends only on the log-distance y from the extreme, which is a random
    walk that is held at 0."""
    dt = horizon / dates
    deviation = model.volatility * math.sqrt(dt)
    y, dy = np.linspace(0, 8 * model.volatility * math.sqrt(horizon) + 0.2, cells, retstep=True)
    drift = sign * (model.rate - model.dividend + model.volatility**2 / 2) * dt
    below = ndtr((y[:-1] + dy / 2 - y[:, None] - drift) / deviation)
    moves = math.exp(-model.dividend * dt) * np.diff(below, prepend=0, append=1)
    value = reward = np.abs(np.expm1(-sign * y))
    for _ in range(dates):
        value = np.maximum(moves @ value, reward)
    return float(model.spot * value[0])
