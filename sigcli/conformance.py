"""Checks a user's own classes before any work, so that a mistake names its method.

The statistical checks matter most: noise that is off centre or a step early gives bounds that look
tight and are wrong.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from sigcli.approximators.base import Basis, Network
from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.noise import Noise, Stream
from sigcli.core.settings import Settings
from sigcli.job import Job
from sigcli.models.base import Model, TradedModel
from sigcli.payoffs.control import ControlProblem
from sigcli.payoffs.stopping import StoppingPayoff

PATHS = 2048
ALARM = 7.0
"""Standard errors. Even over thousands of steps, chance does not reach this."""


def check_own_classes(job: Job) -> None:
    model, payoff, approximator = job.model, job.payoff, job.approximator
    if _is_users(model) or _is_users(payoff):
        dates = payoff.exercise_dates if isinstance(payoff, StoppingPayoff) else 16
        grid = Grid(job.horizon, model.fixed_steps() or dates * (2 if dates <= 100 else 1))
        payoff.check(model, grid)
        channels = _check_model(model, grid, job.hardware.torch_dtype)
        underlying = channels[:, : model.underlyings]
        if isinstance(payoff, StoppingPayoff):
            _check_stopping(payoff, underlying, grid)
        elif isinstance(payoff, ControlProblem):
            _check_control(payoff, underlying[:5].double())
    if approximator is not None and _is_users(approximator):
        with _blaming(approximator, "build"), torch.random.fork_rng(devices=[]):
            if isinstance(approximator, Network):
                network = approximator.with_defaults(width=8, layers=2).build(5, 3)
                _expect(network(torch.zeros(7, 5)), (7, 3), "(samples, outputs)")
            elif isinstance(approximator, Basis):
                expansion = approximator.build(5, 2)
                shape = 4, expansion.size, 7
                _expect(expansion(torch.zeros(4, 5, 7)), shape, "(rows, size, paths)")


def _check_model(model: Model, grid: Grid, dtype: torch.dtype) -> Tensor:
    paths = min(model.available_paths() or PATHS, PATHS)
    with _blaming(model, "simulate"):
        batch, again = (model.simulate(Noise(paths, 0, Stream.PILOT, 0, dtype), grid) for _ in "ab")
        if not isinstance(batch, Batch):
            raise _Fault(f"must return a sigcli.Batch, not {type(batch).__name__}")
        shape = grid.steps + 1, len(model.channel_names), paths
        _expect(batch.channels, shape, "channels as (steps + 1, len(channel_names), paths)", dtype)
        if not torch.equal(batch.channels, again.channels):
            raise _Fault("must draw all its random numbers from `noise`")
        for name, noise in (("innovations", batch.innovations), ("normals", batch.normals)):
            if noise is not None:
                count = noise.shape[1] if isinstance(noise, Tensor) and noise.ndim == 3 else 1
                _expect(
                    noise, (grid.steps, count, paths), f"{name} as (steps, count, paths)", dtype
                )
                _check_centred(noise, batch.channels, name)
        if batch.normals is not None:
            _check_standard(batch.normals.double())
    if _is_users(model):
        _check_claims(model, batch, grid)
    with _blaming(model, "state"):
        _check_series(lambda channels: model.state(channels, grid), batch.channels)
    if batch.innovations is not None:
        with _blaming(model, "extra_innovations"):
            for term in model.extra_innovations(batch, grid):
                _expect(term, (grid.steps, paths), "each term as (steps, paths)", dtype)
                if _is_users(model):
                    _check_centred(term[:, None], batch.channels, "terms")
    return batch.channels


def _check_claims(model: Model, batch: Batch, grid: Grid) -> None:
    """A subclass inherits its parent's claims, and a new `simulate` can make them false."""
    underlying = batch.channels[:, : model.underlyings].double()

    def matches(expected: Tensor) -> bool:
        return bool((underlying - expected).norm() <= 1e-4 * underlying.norm())

    with _blaming(model, "gaussian_law"):
        if law := model.gaussian_law(grid):
            assert batch.normals is not None, "it needs the batch's normals"
            moves = torch.tensordot(law.factor, batch.normals.double(), dims=1)
            if not matches(law.mean[:, None, None] + moves):
                raise _Fault("is not the law of `simulate`; override it to return None")
    with _blaming(model, "proportional"):
        if isinstance(model, TradedModel) and model.proportional:
            noise = Noise(len(batch), 0, Stream.PILOT, 0, batch.channels.dtype)
            doubled = model.model_copy(update={"spot": 2 * model.spot}).simulate(noise, grid)
            if not matches(doubled.channels[:, : model.underlyings] / 2):
                raise _Fault("is True, but prices do not scale with `spot`; set it to False")


def _check_stopping(payoff: StoppingPayoff, underlying: Tensor, grid: Grid) -> None:
    with _blaming(payoff, "reward"):
        on_dates = underlying[:: grid.steps // payoff.exercise_dates]
        _check_series(lambda values: [payoff.reward(values)], on_dates)
        if payoff.nonnegative and (payoff.reward(on_dates) < 0).any():
            raise _Fault("is negative, though the class says `nonnegative`")
    with _blaming(payoff, "state"):
        _check_series(lambda values: payoff.state(values, grid), underlying)
    with _blaming(payoff, "hints"):
        _check_series(lambda values: payoff.hints(values, grid), underlying)


def _check_control(payoff: ControlProblem, driver: Tensor) -> None:
    driver = driver.transpose(0, 1)
    drivers, *batch = driver.shape
    with _blaming(payoff, "initial_state"):
        start = payoff.initial_state(driver[:, 0])
        states = len(start) if isinstance(start, Tensor) and start.ndim == 2 else 1
        _expect(start, (states, batch[1]), "(states, paths)", torch.float64)
    # The functions get a batch with two axes, as they do when the dynamics are vectorised.
    state = start[:, None].expand(-1, batch[0], -1)
    control = state.new_zeros(payoff.controls(drivers), *batch)
    control = control.clamp(*payoff.control_bounds) if payoff.control_bounds else control
    for method, arguments, shape, meaning in (
        ("drift", (state, control), state.shape, "the state's shape"),
        ("diffusion", (state, driver), state.shape, "the state's shape"),
        ("running_cost", (state.new_zeros(batch), state, control), batch, "the shape of state[0]"),
        ("terminal_cost", (state,), batch, "the shape of state[0]"),
    ):
        with _blaming(payoff, method):
            _expect(getattr(payoff, method)(*arguments), tuple(shape), meaning)


def _check_series(compute: Callable[[Tensor], list[Tensor]], path: Tensor) -> None:
    """Each series has a value at each time, which the path's later values do not change."""
    series = compute(path)
    if not isinstance(series, list):
        raise _Fault(f"must return a list of tensors, not {type(series).__name__}")
    for values in series:
        _expect(
            values, (len(path), path.shape[2]), "a row for each time and a column for each path"
        )
    for cut in {1, len(path) // 2, len(path) - 1}:
        altered = torch.cat([path[:cut], path[cut:].roll(1, dims=2)])
        for before, after in zip(series, compute(altered), strict=True):
            if not torch.allclose(before[:cut], after[:cut]):
                raise _Fault(f"sees the future: rows before {cut} change with the later ones")


def _check_centred(noise: Tensor, channels: Tensor, name: str) -> None:
    """Neither a constant, nor the level or the last move of any channel, predicts the noise."""
    known = channels[:-1].double()
    predictors = [
        known - known.median(2, keepdim=True).values,
        known.diff(dim=0, prepend=known[:1]),
    ]
    signs = torch.cat([torch.ones_like(known[:, :1]), *predictors], dim=1).sign()
    sums, squares = noise.double() @ signs.mT, noise.double().square() @ signs.square().mT
    alarms = _alarming(sums, squares).any(0)
    if alarms[0]:
        raise _Fault(f"gives {name} whose mean is not zero")
    if alarms.any():
        raise _Fault(
            f"gives {name} that the past predicts; row j must be the noise from j to j + 1"
        )


def _check_standard(normals: Tensor) -> None:
    crossed = (normals * normals.roll(1, dims=1))[:, 1:]
    centred = torch.cat([normals.square() - 1, normals.abs() - (2 / torch.pi) ** 0.5, crossed], 1)
    if _alarming(centred.sum(2), centred.square().sum(2)).any():
        raise _Fault("gives normals that are not independent and standard; do not scale them")


def _alarming(sums: Tensor, squares: Tensor) -> Tensor:
    """Whether sums of terms with mean zero are too large, on any one step or over all steps."""
    on_a_step = (sums.abs() > ALARM * squares.sqrt()).any(0)
    return on_a_step | (sums.sum(0).abs() > ALARM * squares.sum(0).sqrt())


def _expect(
    value: Any, shape: tuple[int, ...], meaning: str, dtype: torch.dtype | None = None
) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise _Fault(f"must give {meaning}, here a tensor of shape {shape}, but gave {found}")
    if dtype is not None and value.dtype != dtype:
        raise _Fault(f"must keep the dtype of its input, {dtype}, but gave {value.dtype}")
    if not value.isfinite().all():
        raise _Fault("gives NaN or infinity")


def _is_users(part: Settings) -> bool:
    return not type(part).__module__.startswith("sigcli.")


class _Fault(Exception):
    pass


@contextmanager
def _blaming(part: Settings, method: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = error if isinstance(error, _Fault) else f"raised {type(error).__name__}: {error}"
        raise InputError(f"{type(part).__name__}.{method} {cause}") from error
