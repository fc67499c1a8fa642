"""`sigcli calibrate`: a model fitted to option quotes, and how it is shown."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import InstanceOf

from sigcli.calibration.european import FOURIER_ERROR, forwards_and_discounts, priceable
from sigcli.calibration.fitting import Fit, fit
from sigcli.calibration.parameters import MARKET_KEYS, Parameter, parameters_of, with_values
from sigcli.calibration.smiles import Smiles, smiles_of
from sigcli.calibration.study import Findings, Study
from sigcli.core.dates import Date
from sigcli.core.errors import InputError
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.figures import Panel, Series
from sigcli.core.grid import Grid
from sigcli.core.progress import Progress
from sigcli.core.source import Source
from sigcli.data.quotes import QUOTES, Chain, read_chain
from sigcli.models.base import TradedModel
from sigcli.models.checks import check_model

POOR_FIT = 0.05
"""The share of the volatility past which the typical residual gets a note."""


class Calibration(Study):
    """The keys of `sigcli calibrate`, which fits a model to option quotes."""

    meanings = QUOTES

    model: InstanceOf[Source]
    """The model, whose keys are the start of the search. Its `spot`, `rate` and `dividend` come
    from the quotes, unless they are set."""
    quoted: Literal["price", "volatility"] | None = None
    """What `bid` and `ask` are. Left out, prices."""
    exercise: Literal["european", "american"] = "european"
    """That of the quoted options. American prices lose their early-exercise premium first."""
    fixed: tuple[str, ...] = ()
    """Keys of the model that keep their given values."""
    valuation_date: Date | None = None
    """The day of the quotes, where the expiries are dates."""

    def check(self) -> None:
        self._prepare()

    def run(self, progress: Progress) -> Findings:
        chain, smiles, model, parameters = self._prepare()
        found = fit(model, parameters, smiles.quotes, self.seed, progress)
        model = with_values(model, parameters, found.values)
        quotes = smiles.quotes.assign(model=found.volatilities, model_error=found.pricing_errors)
        quotes["residual"] = quotes.model - quotes.implied_volatility
        quotes["resolved"] = ~found.unresolved
        estimates, quantities = {}, {}
        for parameter, value, error in zip(parameters, found.values, found.errors, strict=True):
            name, piece = parameter.name, parameter.piece
            estimates[name] = Estimate(float(value), float(error))
            quantities[name] = Quantity(
                name.replace("_", " "),
                panel="" if piece else name,
                unit=f"until {piece[1]:.4g}" if piece else "",
            )
        error = max(_size(quotes.model_error), FOURIER_ERROR)
        estimates["rmse"] = Estimate(100 * _size(quotes.residual), 100 * error)
        quantities["rmse"] = Quantity("RMSE", main=True, unit="volatility points")
        notes = [*smiles.market.notes, *_doubts(parameters, found), *_misfits(quotes, found)]
        if not model.follows_market:
            notes.append("the model takes no curves, so its forward is right at the last expiry")
        if self.exercise == "american" and not chain.in_prices:
            notes.append("implied volatilities hold no early-exercise premium, and are as quoted")
        statement = self._statement(chain, smiles, model)
        figures = {"smiles": _smiles(quotes, chain.two_sided)}
        return Findings(statement, estimates, quantities, notes, figures, model, quotes)

    def _prepare(self) -> tuple[Chain, Smiles, TradedModel, list[Parameter]]:
        priceable(self.model, 0)
        if getattr(self.model, "proportional_dividends", None):
            raise InputError(
                "model.proportional_dividends: the quotes' forwards already allow for all "
                "dividends, and the fit gives them as a yield; leave this key out"
            )
        given = {k: getattr(self.model, k) for k in MARKET_KEYS if k in self.model.model_fields_set}
        with self._sheet() as sheet:
            chain = read_chain(sheet, self.quoted, self.valuation_date)
        smiles = smiles_of(chain, given, self.exercise == "american")
        market, last = smiles.market.curves, smiles.quotes.expiry.max()
        keys: dict[str, Any] = {key: getattr(market, key) for key in MARKET_KEYS}
        assert isinstance(self.model, TradedModel)
        if not self.model.follows_market:
            (forward,), (discount,) = forwards_and_discounts(market, np.array([last]))
            keys["rate"] = float(-np.log(discount) / last)
            keys["dividend"] = float(np.log(market.spots[0] / (forward * discount)) / last)
        parameters = parameters_of(self.model, self.fixed, smiles.quotes)
        if (count := len(smiles.quotes.drop_duplicates(["expiry", "strike"]))) < len(parameters):
            raise InputError(
                f"{chain.source}: has {count} usable quotes, fewer than the {len(parameters)} "
                f"parameters of model={self.model.label()}; add quotes, or list keys in `fixed`"
            )
        starts = [parameter.start for parameter in parameters]
        model = priceable(with_values(self.model.model_copy(update=keys), parameters, starts), last)
        if not model.trusted:
            check_model(model, Grid(last, 16), self.hardware.torch_dtype)
        return chain, smiles, model, parameters

    def _statement(self, chain: Chain, smiles: Smiles, model: TradedModel) -> dict[str, str]:
        quotes, expiries = smiles.quotes, smiles.quotes.expiry
        kind = "prices" if chain.in_prices else "implied volatilities"
        data = [
            f"{len(quotes):,} {'bid and ask ' if chain.two_sided else ''}{kind}",
            f"{expiries.nunique()} expiries from {expiries.min():.3g} to {expiries.max():.3g} years"
            + (f" after {chain.today}" if chain.today else ""),
            f"strikes from {quotes.strike.min():g} to {quotes.strike.max():g}",
        ]
        fields = type(model).model_fields
        usual = {key for key in fields if getattr(model, key) == fields[key].default}
        unsaid = (usual | model.fitted_keys().keys()) - {*MARKET_KEYS, *self.fixed}
        curves = [key for key in ("rate", "dividend") if isinstance(getattr(model, key), tuple)]
        kept = [model.summary(*unsaid, *curves)]
        method = [
            "least squares in implied volatility",
            "weighted by the spreads" if chain.two_sided else "equal weights",
            "Fourier prices" if model.has_transform else "simulated prices",
        ]
        return {
            "problem": f"fit to the {self.exercise.title()} options in {self.file.name}",
            "model": f"{model.label()}: {', '.join(kept + [f'a {key} curve' for key in curves])}",
            "data": ", ".join(data),
            "dropped": ", ".join(f"{count:,} {name}" for name, count in smiles.dropped.items()),
            "market": smiles.market.origins,
            "method": ", ".join(method),
        }


def _size(values: pd.Series) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _doubts(parameters: list[Parameter], found: Fit) -> Iterator[str]:
    loose = []
    for parameter, value, error in zip(parameters, found.values, found.errors, strict=True):
        for bound in (parameter.low, parameter.high):
            if abs(value - bound) < 1e-3 * max(parameter.scale, abs(value)):
                yield f"{parameter.name} ends on its bound, {bound:g}, so its error means little"
        # Near zero, a key that takes either sign is known as well as anywhere else.
        if error > max(abs(value), parameter.scale * (parameter.low < 0) / 2) / 2:
            loose.append(parameter.name)
    if loose:
        yield (
            f"the quotes do not determine {', '.join(loose)}; add expiries and strikes, or set "
            "what you know and list it in `fixed`"
        )
    if not found.converged:
        yield "the search had not settled when it ended; start again from model=calibrated"


def _misfits(quotes: pd.DataFrame, found: Fit) -> Iterator[str]:
    if count := found.unresolved.sum():
        yield (
            f"the model gives {count:,} far quotes a price too small to resolve, so their "
            "residuals may be larger than shown"
        )
    if (typical := quotes.residual.abs().median()) > POOR_FIT * quotes.implied_volatility.median():
        yield (
            f"the model misses half of the quotes by {100 * typical:.2g} volatility points or "
            "more; see the smiles, and try another model or fewer expiries"
        )


def _smiles(quotes: pd.DataFrame, two_sided: bool) -> list[Panel]:
    sides = {"bid": "bid", "ask": "ask"} if two_sided else {"implied_volatility": "quote"}
    panels = []
    for expiry, smile in quotes.groupby("expiry"):
        strikes = smile.strike.to_numpy()
        series = [
            Series("dots", strikes, 100 * smile[side].to_numpy(), label, colour)
            for colour, (side, label) in enumerate(sides.items())
        ]
        fitted = 100 * smile.model.where(smile.resolved).to_numpy()
        series.append(Series("line" if len(smile) > 1 else "dots", strikes, fitted, "model", 6))
        count, unit = (f"{expiry * 365:.3g}", "day") if expiry < 1 else (f"{expiry:.3g}", "year")
        title = f"{count} {unit}{'' if count == '1' else 's'}"
        panels.append(Panel("strike", "implied volatility (%)", series, title))
    return panels
