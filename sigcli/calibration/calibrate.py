"""`sigcli calibrate`: a model fitted to option quotes."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import (
    BeforeValidator,
    InstanceOf,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
)

from sigcli.calibration import summary
from sigcli.calibration.european import FOURIER_ERROR, forwards_and_discounts, priceable
from sigcli.calibration.fitting import fit, quick_fit
from sigcli.calibration.parameters import (
    DATED_DIVIDENDS,
    MARKET_KEYS,
    Parameter,
    parameters_of,
    with_values,
)
from sigcli.calibration.screening import ARBITRAGE, OUTLIER
from sigcli.calibration.smiles import Smiles, smiles_of
from sigcli.calibration.study import Findings, Study
from sigcli.core.dates import Moment, in_years
from sigcli.core.errors import InputError
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.grid import Grid
from sigcli.core.progress import Progress, silent
from sigcli.core.settings import Positive
from sigcli.core.source import Source
from sigcli.data.quotes import QUOTES, Chain, Range, Reading, read_chain
from sigcli.models.base import TradedModel
from sigcli.models.checks import check_model
from sigcli.models.heston import Heston

PROXY_ROUNDS = 3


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
    valuation_date: Moment | None = None
    """When the quotes were last live, where the expiries are dates: 2027-01-12, or
    2027-01-12T09:45 by the clock of the expiries."""
    expiry: Annotated[str, BeforeValidator(str)] | None = None
    """Of a file with one expiry that does not say it: a date, years, or a tenor such as 30D."""
    layout: Literal["rows", "matrix"] = "rows"
    """A `matrix` has a row a strike, and a column of implied volatilities for each expiry."""
    scale: dict[str, Positive] | None = None
    """What to multiply columns by, as in {strike:0.001,implied_volatility:0.01}."""
    keep: dict[str, Range] | None = None
    """Fits only the quotes in these ranges, as in {days:[7,400],deviations:[-3,2]}. Any header of
    numbers serves too, and null leaves an end open."""

    @field_validator("keep", mode="wrap")
    @classmethod
    def _are_ranges(cls, keep: Any, parse: ValidatorFunctionWrapHandler) -> Any:
        with suppress(ValidationError):
            ranges = parse(keep)
            if all(None in ends or ends[0] <= ends[1] for ends in (ranges or {}).values()):
                return ranges
        raise ValueError("must give each name [low,high], as in {days:[7,null]}")

    def check(self) -> None:
        self._prepare(None)

    def run(self, progress: Progress, folder: Path = Path()) -> Findings:
        chain, smiles, model, parameters = self._prepare(progress)
        found = fit(model, parameters, smiles.quotes, self.seed, progress)
        model = with_values(model, parameters, found.values)
        if model.follows_market:
            dated = {key: getattr(smiles.market.curves, key) for key in DATED_DIVIDENDS}
            model = model.model_copy(update={key: paid for key, paid in dated.items() if paid})
        table = smiles.quotes.drop(columns="at_the_money").assign(
            model=found.volatilities,
            model_error=found.pricing_errors,
            residual=found.volatilities - smiles.quotes.implied_volatility,
            resolved=~found.unresolved,
            left_out=pd.Series(OUTLIER, smiles.quotes.index).where(found.outliers),
        )
        quotes = table[~found.outliers]
        table = pd.concat([table, smiles.broken.assign(resolved=False, left_out=ARBITRAGE)])
        table = table.sort_values(["expiry", "strike"], ignore_index=True)
        bad = table[table.left_out.notna()]
        estimates, quantities = {}, {}
        for parameter, value, error in zip(parameters, found.values, found.errors, strict=True):
            name, piece = parameter.name, parameter.piece
            estimates[name] = Estimate(float(value), float(error))
            quantities[name] = Quantity(
                name.replace("_", " "),
                panel="" if piece else name,
                unit=f"until {piece[1]:.4g}" if piece else "",
            )
        error = max(summary.root_mean_square(quotes.model_error), FOURIER_ERROR)
        estimates["rmse"] = Estimate(100 * summary.root_mean_square(quotes.residual), 100 * error)
        quantities["rmse"] = Quantity("RMSE", main=True, unit="volatility points")
        if chain.two_sided:
            estimates["inside"] = summary.share_inside(quotes)
            quantities["inside"] = Quantity("inside", unit="of the quotes, between bid and ask")
        notes = [*smiles.market.notes, *summary.doubts(parameters, found)]
        notes += summary.misfits(quotes, bad)
        if not model.follows_market:
            notes.append("the model takes no curves, so its forward is right at the last expiry")
        if self.exercise == "american" and not chain.in_prices:
            notes.append("implied volatilities hold no early-exercise premium, and are as quoted")
        statement = self._statement(chain, smiles, quotes, model)
        figures = {"smiles": summary.smile_panels(quotes, bad, chain.two_sided)}
        return Findings(statement, estimates, quantities, notes, figures, model, table)

    def _prepare(
        self, progress: Progress | None
    ) -> tuple[Chain, Smiles, TradedModel, list[Parameter]]:
        """The model has no dated dividends, since the smiles are those of a share without them.
        Without `progress`, only as much is done as a check needs."""
        stated, keep = (
            priceable(in_years(self.model, self.valuation_date, "model."), 0),
            self.keep or {},
        )
        given = {k: getattr(stated, k) for k in MARKET_KEYS if k in self.model.model_fields_set}
        given |= {k: paid for k in DATED_DIVIDENDS if (paid := getattr(stated, k))}
        reading = Reading(self.quoted, self.valuation_date, self.expiry, self.scale or {}, keep)
        with self._sheet(self.layout == "matrix") as sheet:
            chain = read_chain(sheet, reading)
        terms = chain, given, self.exercise == "american", keep.get("deviations")
        smiles, proxy = smiles_of(*terms), Heston()
        if smiles.stripped and not stated.lognormal and (progress or smiles.objection):
            for _ in range(PROXY_ROUNDS):
                proxy = _proxy(proxy, smiles, progress or silent)
                smiles = smiles_of(*terms, proxy)
        if smiles.objection:
            raise InputError(f"{chain.source}: {smiles.objection}")
        market, last = smiles.market.curves, smiles.quotes.expiry.max()
        keys: dict[str, Any] = {key: getattr(market, key) for key in MARKET_KEYS}
        keys |= {key: None for key in DATED_DIVIDENDS if key in given}
        if not stated.follows_market:
            (forward,), (discount,) = forwards_and_discounts(market, np.array([last]))
            keys["rate"] = float(-np.log(discount) / last)
            keys["dividend"] = float(np.log(market.spots[0] / (forward * discount)) / last)
        parameters = parameters_of(stated, self.fixed, smiles.quotes)
        if (count := len(smiles.quotes.drop_duplicates(["expiry", "strike"]))) < len(parameters):
            raise InputError(
                f"{chain.source}: has {count} usable quotes, fewer than the {len(parameters)} "
                f"parameters of model={self.model.label()}; add quotes, or list keys in `fixed`"
            )
        starts = [parameter.start for parameter in parameters]
        model = priceable(with_values(stated.model_copy(update=keys), parameters, starts), last)
        if not model.trusted:
            check_model(model, Grid(last, 16), self.hardware.torch_dtype)
        return chain, smiles, model, parameters

    def _statement(
        self, chain: Chain, smiles: Smiles, quotes: pd.DataFrame, model: TradedModel
    ) -> dict[str, str]:
        """`quotes` are those that were fitted."""
        expiries, dropped = (
            np.unique(quotes.expiry),
            {**smiles.dropped, OUTLIER: len(smiles.quotes) - len(quotes)},
        )
        kind = "prices" if chain.in_prices else "implied volatilities"
        data = [
            f"{len(quotes):,} {'bid and ask ' if chain.two_sided else ''}{kind}",
            f"{len(expiries)} expiries from {expiries[0]:.3g} to {expiries[-1]:.3g} years",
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
        lines = {
            "problem": f"fit to the {self.exercise.title()} options in {self.file.name}",
            "model": f"{model.label()}: {', '.join(kept + [f'a {key} curve' for key in curves])}",
            "data": ", ".join(data),
            "clock": chain.clock,
            "dropped": ", ".join(f"{n:,} {name}" for name, n in dropped.items() if n) or "none",
            "market": smiles.market.origins,
            "method": ", ".join(method),
        }
        return {name: line for name, line in lines.items() if line} | summary.regions(
            quotes, chain.two_sided
        )


def _proxy(start: Heston, smiles: Smiles, progress: Progress) -> Heston:
    """Heston's model stands in for any with a smile, since a lattice gives its premiums."""
    parameters = parameters_of(start, (), smiles.quotes)
    values = quick_fit(start, parameters, smiles.quotes, 0, progress)[1].values
    market = {key: getattr(smiles.market.curves, key) for key in (*MARKET_KEYS, *DATED_DIVIDENDS)}
    return with_values(start, parameters, values).model_copy(update=market)
