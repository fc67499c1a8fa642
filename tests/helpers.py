"""What several test files need."""

import math

import numpy as np

import sigcli

TINY = "paths.train=128 paths.test=128 plots=false"


def solve(model, payoff, solver, device="cpu", train=None, test=None, dtype="float32", **keys):
    keys.setdefault("hardware", sigcli.Hardware(device=device, dtype=dtype))
    paths = keys.pop("paths", sigcli.Paths(train=train, test=test))
    return sigcli.solve(sigcli.Job(model=model, payoff=payoff, solver=solver, paths=paths, **keys))


def estimates(*arguments, **keys):
    return solve(*arguments, **keys)[0].estimates


def assert_brackets(found, price, rounding=5e-5):
    lower, upper = found["lower"], found["upper"]
    assert lower.value - 4 * lower.stderr - rounding <= price, (lower, price)
    assert price <= upper.value + 4 * upper.stderr + rounding, (upper, price)


def assert_between(found, optimum, name="cost"):
    low, high = found["bound"], found[name]
    assert low.value - 4 * low.stderr <= optimum <= high.value + 4 * high.stderr, (low, high)
    assert math.isclose(found["gap"].value, high.value - low.value, abs_tol=1e-12)


def assert_close(estimate, value, slack=0.0):
    assert abs(estimate.value - value) <= 4 * estimate.stderr + slack, (estimate, value)


def assert_mean(samples, value, errors=4.5):
    """Along the last axis."""
    samples = samples.double()
    stderr = samples.std(-1) / math.sqrt(samples.shape[-1])
    assert ((samples.mean(-1) - value).abs() <= errors * stderr + 1e-6 * abs(value)).all()


def relative_gap(found):
    return found["gap"].value / found["upper"].value


def gbm_paths(count, steps, horizon=1.0, seed=7):
    """The default model, made without the package."""
    dt = horizon / steps
    returns = np.random.default_rng(seed).normal(0.03 * dt, 0.2 * dt**0.5, (count, steps))
    return 100 * np.exp(np.c_[np.zeros(count), returns.cumsum(1)])
