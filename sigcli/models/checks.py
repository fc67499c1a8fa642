"""Checks of a user's model.

The statistical checks matter most: noise that is off centre or a step early gives bounds that look
tight and are wrong.
"""

import numpy as np
import torch
from torch import Tensor

from sigcli.core.batch import Batch
from sigcli.core.checks import Fault, blaming, check_series, expect
from sigcli.core.grid import Grid
from sigcli.core.noise import Noise, Stream
from sigcli.models.base import Model, TradedModel

PATHS = 2048
MOST_SOURCES = 64
SCHEME_ERROR = 2e-3
"""What a scheme may miss of a bond's price on the few steps of a trial."""
ALARM = 7.0
"""Standard errors. Even over thousands of steps, chance does not reach this."""
JUMP = 10.0
"""A value that is this multiple of its step's median is no compensator."""


def check_model(model: Model, grid: Grid, dtype: torch.dtype) -> None:
    with blaming(model, "simulate"):
        batch, again = (model.simulate(Noise(PATHS, 0, Stream.PILOT, 0, dtype), grid) for _ in "ab")
        if not isinstance(batch, Batch):
            raise Fault(f"must return a sigcli.Batch, not {type(batch).__name__}")
        shape = grid.steps + 1, len(model.channel_names), PATHS
        expect(batch.channels, shape, "channels as (steps + 1, len(channel_names), paths)", dtype)
        if not torch.equal(batch.channels, again.channels):
            raise Fault("must draw all its random numbers from `noise`")
        for name, noise in (("innovations", batch.innovations), ("normals", batch.normals)):
            if noise is not None:
                count = noise.shape[1] if isinstance(noise, Tensor) and noise.ndim == 3 else 1
                expect(noise, (grid.steps, count, PATHS), f"{name} as (steps, count, paths)", dtype)
                _check_centred(noise, batch.channels, name)
        if batch.normals is not None:
            _check_standard(batch.normals.double())
    _check_claims(model, batch, grid)
    if isinstance(model, TradedModel):
        check_characteristic_function(model, grid.horizon)
        with blaming(model, "simulate"):
            starts = batch.channels[0, 0]
            if model.underlyings == 1 and not ((starts / model.spots[0] - 1).abs() < 1e-4).all():
                raise Fault(
                    f"must start each path at `spot`, which is {model.spots[0]:g}, but row 0 of "
                    f"the price has {starts[0]:g}"
                )
    with blaming(model, "state"):
        check_series(lambda channels: model.state(channels, grid), batch.channels)
    if model.path_discounts:
        _check_rates(model, batch.channels, grid)
    if batch.innovations is not None:
        for method in ("extra_innovations", "tempered_innovations", "extra_normals"):
            with blaming(model, method):
                terms = getattr(model, method)(batch, grid) if getattr(model, method) else []
                for term in terms:
                    expect(term, (grid.steps, PATHS), "each term as (steps, paths)", dtype)
                    _check_centred(term[:, None], batch.channels, "terms")
                if terms and method == "extra_normals":
                    own = [] if batch.normals is None else batch.normals.unbind(1)
                    _check_standard(torch.stack([*own, *terms], dim=1).double())


def check_characteristic_function(model: TradedModel, horizon: float) -> None:
    """The price over its forward has the moments 1 of orders 0 and 1."""
    with blaming(model, "log_characteristic_function"):
        if model.log_characteristic_function:
            # Formulas often divide by zero at the very ends.
            ends = model.log_characteristic_function(np.array([0, -1j]) + 1e-7, horizon)
            if np.shape(ends) != (2,) or not (abs(ends) < 1e-4).all():
                raise Fault(
                    "must give log E exp(i u log(S_T / forward)) for each u of an array, which is "
                    f"0 at u = 0 and at u = −i, but gave {np.round(ends, 4)} there"
                )


def _check_claims(model: Model, batch: Batch, grid: Grid) -> None:
    """A subclass inherits its parent's claims, and a new `simulate` can make them false."""
    underlying = batch.channels[:, : model.underlyings].double()

    def matches(expected: Tensor) -> bool:
        return bool((underlying - expected).norm() <= 1e-4 * underlying.norm())

    with blaming(model, "gaussian_law"):
        if model.gaussian_law and (law := model.gaussian_law(grid)):
            assert batch.normals is not None, "it needs the batch's normals"
            moves = torch.tensordot(law.factor, batch.normals.double(), dims=1)
            if not matches(law.mean[:, None, None] + moves):
                raise Fault("is not the law of `simulate`")
    with blaming(model, "uneven_steps"):
        if model.uneven_steps:
            noise = Noise(len(batch), 0, Stream.PILOT, 0, batch.channels.dtype)
            soon = model.simulate(noise, grid.split_first(1e-6)).channels[1, 0].double()
            if soon.std() > underlying[1, 0].std() / 2 + 1e-6 * soon.abs().max():
                raise Fault(
                    "is True, but a short step moves as far as a long one; use `grid.lengths`"
                )
    with blaming(model, "follows_market"):
        if isinstance(model, TradedModel):
            _check_pays(model, batch, grid)
    with blaming(model, "risk_neutral"):
        if isinstance(model, TradedModel) and model.has_known_forward:
            _check_fair(underlying[:, 0] / model.forward_prices(grid.times())[:, None], batch)
    with blaming(model, "proportional"):
        if isinstance(model, TradedModel) and model.scalable:
            noise = Noise(len(batch), 0, Stream.PILOT, 0, batch.channels.dtype)
            doubled = model.started_at(2).simulate(noise, grid)
            if not matches(doubled.channels[:, : model.underlyings] / 2):
                raise Fault("is True, but prices do not scale with `spot`; set it to False")


def _check_pays(model: TradedModel, batch: Batch, grid: Grid) -> None:
    due = {"cash": model.payments(grid.horizon), "proportional": model.drops(grid.horizon)}
    for kind in filter(due.get, due):
        noise = Noise(len(batch), 0, Stream.PILOT, 0, batch.channels.dtype)
        unpaid = model.model_copy(update={f"{kind}_dividends": None}).simulate(noise, grid)
        if torch.equal(unpaid.channels, batch.channels):
            raise Fault(f"is True, but `simulate` pays no {kind} dividends; use `self.prices`")


def _check_rates(model: Model, channels: Tensor, grid: Grid) -> None:
    with blaming(model, "path_discounts"):
        check_series(lambda paths: [model.path_discounts(paths, grid)], channels)
        discounts = model.path_discounts(channels, grid).double()
        if (abs(discounts[0] - 1) > 1e-6).any():
            raise Fault(f"must be 1 today, but its row 0 has {discounts[0, 0]:g}")
    if not model.bond_prices:
        return
    with blaming(model, "bond_prices"):
        check_series(lambda paths: [model.bond_prices(paths, grid, grid.horizon)], channels)
        # A discounted bond is a martingale that ends at the last discount.
        gains = discounts[-1] - discounts * model.bond_prices(channels, grid, grid.horizon)
        leeway = ALARM * gains.std(1) / PATHS**0.5 + SCHEME_ERROR
        if (gains.mean(1).abs() > leeway).any():
            raise Fault("are not the means of what `path_discounts` makes of the bond's payment")


def _check_fair(relative: Tensor, batch: Batch) -> None:
    """Prices over their forwards must have returns of mean zero."""
    returns = (relative.diff(dim=0) / relative[:-1]).nan_to_num(0, 0, 0).sum(0)
    if batch.innovations is not None:
        # What the noise explains of the returns has mean zero, and would only hide a drift.
        terms = [batch.innovations, *([] if batch.normals is None else [batch.normals**2 - 1])]
        noise = torch.cat(terms, 1)[:, :MOST_SOURCES].double().sum(0).T
        slopes = torch.linalg.lstsq(noise - noise.mean(0), returns[:, None], driver="gelsd")[0]
        returns = returns - noise @ slopes[:, 0]
    # A crash that no path has shown may make up for a small drift.
    unseen = ALARM / len(returns)
    if abs(returns.mean()) > ALARM * returns.std() / len(returns) ** 0.5 + unseen:
        raise Fault("is True, but prices do not grow at `rate − dividend` on average")


def _check_centred(noise: Tensor, channels: Tensor, name: str) -> None:
    """Neither a constant, nor the level or the last move of any channel, predicts the noise."""
    known = channels[:-1].double()
    predictors = [
        known - known.median(2, keepdim=True).values,
        known.diff(dim=0, prepend=known[:1]),
    ]
    signs = torch.cat([torch.ones_like(known[:, :1]), *predictors], dim=1).sign()
    sums, squares = noise.double() @ signs.mT, noise.double().square() @ signs.square().mT
    alarms = _alarming(sums, squares, _evidence(noise).double() @ signs.square().mT).any(0)
    if alarms[0]:
        raise Fault(f"gives {name} whose mean is not zero")
    if alarms.any():
        raise Fault(f"gives {name} that the past predicts; row j must be the noise from j to j + 1")


def _evidence(noise: Tensor) -> Tensor:
    """Which values count towards a sample that is large enough to judge.

    Rare jumps less their compensator are off centre in any sample with few jumps, so there only the
    jumps count. Such noise shows on the first step, where most paths have just the compensator.
    """
    usual = noise.median(2, keepdim=True).values
    is_compensated = (usual[0] != 0) & ((noise[0] == usual[0]).double().mean(1, keepdim=True) > 0.5)
    jumps = (noise * usual < 0) | (noise.abs() > JUMP * usual.abs())
    return jumps | ~is_compensated


def _check_standard(normals: Tensor) -> None:
    crossed = (normals * normals.roll(1, dims=1))[:, 1:]
    centred = torch.cat([normals.square() - 1, normals.abs() - (2 / torch.pi) ** 0.5, crossed], 1)
    if _alarming(centred.sum(2), centred.square().sum(2), torch.ones_like(centred).sum(2)).any():
        raise Fault("gives normals that are not independent and standard; do not scale them")


def _alarming(sums: Tensor, squares: Tensor, counts: Tensor) -> Tensor:
    """Whether sums of terms with mean zero are too large, on any one step or over all steps."""
    sums, squares, counts = (
        torch.cat([x, x.sum(0, keepdim=True)]) for x in (sums, squares, counts)
    )
    return ((sums.abs() > ALARM * squares.sqrt()) & (counts >= ALARM**2)).any(0)
