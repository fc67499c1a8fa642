"""From a chain as it is quoted to the implied volatilities that a model is fitted to."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sigcli.calibration.american import premiums, smile_premiums
from sigcli.calibration.european import forwards_and_discounts
from sigcli.calibration.forwards import Market, market_of, parity_misses
from sigcli.calibration.parameters import DATED_DIVIDENDS
from sigcli.calibration.screening import (
    ARBITRAGE,
    STALENESS,
    breaks_bounds,
    check_few_are_bad,
    check_units,
)
from sigcli.core.black import black_price, implied_volatility
from sigcli.core.errors import InputError
from sigcli.data.quotes import Chain, Range, within_range
from sigcli.models.heston import Heston

LEAST_VALUE = 1e-10
"""As a share of the forward. A Fourier integral cannot tell smaller prices apart."""
AMERICAN_ROUNDS = 60
UNSETTLED = 5e-5
"""The share of the spot by which the last round may move a forward or a price without a note."""
SETTLED = 1e-6
"""The share of the spot below which a move of a forward or a price does not count."""
TICK = 1e-4
"""The share of the spot within which an American quote is at its exercise value."""
PARITY_SLACK, AMERICAN_SLACK = 2e-4, 1e-3
"""Shares of the forward. American quotes keep parity only as well as their premiums are known."""


@dataclass(frozen=True)
class Smiles:
    quotes: pd.DataFrame
    """`row`, `expiry`, `strike`, `forward` and `deviations`; as volatilities, `bid`, `ask`,
    `implied_volatility` and `at_the_money`; and `weight`. In order of expiry and strike."""
    market: Market
    dropped: Counter[str]
    broken: pd.DataFrame
    """The `row`, `expiry` and `strike` of the quotes that break no-arbitrage."""
    stripped: bool
    """Whether the prices lost a premium for early exercise or cash dividends."""
    objection: str
    """Why the quotes cannot be fitted, unless better premiums remove the cause."""


def smiles_of(
    chain: Chain,
    given: dict[str, Any],
    american: bool,
    deviations: Range | None,
    proxy: Heston | None = None,
) -> Smiles:
    """A `proxy` that fits the same quotes gives better premiums than Black and Scholes do."""
    dropped: Counter[str] = Counter()

    def without(frame: pd.DataFrame, kind: str, rows: Any) -> pd.DataFrame:
        dropped[kind] += int(rows.sum())
        if rows.all():
            counts = ", ".join(f"{count:,} {name}" for name, count in dropped.items() if count)
            raise InputError(f"{chain.source}: no quote is left to fit; dropped {counts}")
        return frame[~rows]

    quotes = listed = without(chain.quotes, "expired", chain.quotes.expiry <= 0)
    # The other quotes of an expiry that is kept still serve for its forward.
    quotes = without(quotes, "outside `keep`", ~quotes.groupby("expiry").kept.transform("any"))
    lacking = quotes.bid.isna() | quotes.ask.isna() | ((quotes.ask == 0) & (quotes.bid > 0))
    quotes = without(quotes, "one-sided", lacking)
    quotes = without(quotes, "crossed", quotes.bid > quotes.ask)
    quotes = without(quotes, "zero-bid", quotes.bid == 0)
    check_units(chain, quotes, given.get("spot"))
    in_prices, count, broken = chain.in_prices, quotes.kept.sum(), quotes[:0]
    if american and in_prices:
        if not all(key in given or key in quotes for key in ("spot", "rate")):
            raise InputError(
                "exercise=american: parity gives no spot or rate; set model.spot and model.rate"
            )
        spot = given.get("spot") or quotes.spot.median()
        paid = _paid_now(quotes, spot)
        wrong = quotes.ask < paid - STALENESS * spot
        broken, quotes, paid = quotes[wrong], quotes[~wrong], paid[~wrong]
        check_few_are_bad(chain, broken[broken.kept], count)
        # An option that is best exercised now has that value at many volatilities and forwards.
        quotes = without(
            quotes, "without time value", (paid > 0) & (quotes.bid <= paid + TICK * spot)
        )
    market = market_of(chain.source, quotes, in_prices, given, american and in_prices)
    if not in_prices and not american and "cash_dividends" in given:
        quotes, in_prices = _as_prices(quotes, market), True
        listed = quotes
    if stripped := in_prices and (american or "cash_dividends" in given):
        added = smile_premiums(proxy, quotes, american) if proxy else 0
        quotes, market = _as_plain(chain.source, quotes, market, given, american, added)
    notes, objection = _parity_faults(quotes, market, given, american) if in_prices else ([], "")
    quotes = market.place(without(quotes, "outside `keep`", ~quotes.kept))
    if repeats := quotes.filter(["expiry", "strike", "call"]).duplicated().sum():
        notes.append(
            f"{repeats:,} quotes repeat an option, and all count; keep one asset on one day"
        )
    if in_prices:
        wrong = breaks_bounds(quotes)
        broken, quotes = pd.concat([broken[broken.kept], quotes[wrong]]), quotes[~wrong]
        check_few_are_bad(chain, broken, count)
    if "call" in quotes:
        # Where the other side is listed and has no bid, this side has no time value to speak of.
        twinned = listed.groupby(["expiry", "strike"]).call.transform("nunique")[quotes.index] > 1
        inside = quotes.call != (quotes.strike >= quotes.forward)
        quotes = without(quotes, "in the money", inside & twinned)
    middle = (quotes.bid + quotes.ask) / 2
    sides = {"bid": quotes.bid, "ask": quotes.ask, "implied_volatility": middle}
    if in_prices:
        sides = {name: _volatilities(quotes, prices) for name, prices in sides.items()}
    quotes = quotes.assign(**sides)
    relative = quotes.strike / quotes.forward
    values = black_price(quotes.implied_volatility, 1, relative, quotes.expiry, call=relative >= 1)
    valued = (quotes.bid > 0) & quotes.ask.notna() & (values > 10 * LEAST_VALUE)
    quotes = _with_deviations(without(quotes, "without time value", ~valued))
    outside = ~(quotes.kept & within_range(quotes.deviations, deviations))
    quotes = without(quotes, "outside `keep`", outside)
    # A locked quote must not outweigh all the others.
    spreads = quotes.ask - quotes.bid
    weights = 1 / spreads.clip(lower=spreads[spreads > 0].median() / 5 if spreads.any() else 1)
    columns = ["row", "expiry", "strike", "forward", "deviations", "at_the_money", *sides]
    quotes = quotes[columns].assign(weight=weights / np.sqrt(np.mean(weights**2)))
    dropped[ARBITRAGE] = len(broken)
    market = replace(market, notes=market.notes + notes)
    return Smiles(
        quotes.reset_index(drop=True), market, dropped, broken[columns[:3]], stripped, objection
    )


def _volatilities(quotes: pd.DataFrame, prices: pd.Series) -> pd.Series:
    terms = quotes.forward, quotes.strike, quotes.expiry
    found = implied_volatility(prices, *terms, call=quotes.call, discount=quotes.discount)
    return pd.Series(found, quotes.index)


def _as_prices(quotes: pd.DataFrame, market: Market) -> pd.DataFrame:
    placed = market.place(quotes)
    terms, call = (placed.forward, placed.strike, placed.expiry), placed.strike >= placed.forward
    bid, ask = (
        black_price(side, *terms, call=call, discount=placed.discount)
        for side in (quotes.bid, quotes.ask)
    )
    return quotes.assign(bid=bid, ask=ask, call=call)


def _with_deviations(quotes: pd.DataFrame) -> pd.DataFrame:
    quotes = quotes.sort_values(["expiry", "strike"])
    logs, level = np.log(quotes.strike / quotes.forward).to_numpy(), np.empty(len(quotes))
    volatilities = quotes.implied_volatility.to_numpy()
    for rows in quotes.groupby("expiry").indices.values():
        # A running median of three leaves a slope as it is, and passes over a bad quote.
        own = np.pad(volatilities[rows], 1, "edge")
        level[rows] = np.interp(0, logs[rows], np.median([own[:-2], own[1:-1], own[2:]], 0))
    return quotes.assign(at_the_money=level, deviations=logs / (level * np.sqrt(quotes.expiry)))


def _parity_faults(
    quotes: pd.DataFrame, market: Market, given: dict[str, Any], american: bool
) -> tuple[list[str], str]:
    """Notes, and an objection. American quotes taken for European ones show here, and so does a
    wrong rate or dividend."""
    broken = parity_misses(quotes, market) > (AMERICAN_SLACK if american else PARITY_SLACK)
    if broken.sum() <= len(broken) / 10:
        return [], ""
    fault = f"put–call parity fails at {broken.sum():,} of {len(broken):,} strikes"
    if american and len(market.forwards) and not given.keys() & set(DATED_DIVIDENDS):
        times = np.r_[0, market.forwards.index]
        paid = -np.diff(np.prod(forwards_and_discounts(market.curves, times), 0))
        if paid[most := paid.argmax()] > 2 * AMERICAN_SLACK * market.curves.spots[0]:
            return [], (
                f"with dividends as a yield, {fault}; most is paid between {times[most]:.4g} and "
                f"{times[most + 1]:.4g} years, so set 'model.cash_dividends=[[DATE,AMOUNT]]', or "
                "else model.dividend"
            )
    advice = "" if american else "for American options set exercise=american, or else "
    return [f"{fault}; {advice}check the spot, the rate and the dividends"], ""


def _paid_now(quotes: pd.DataFrame, spot: float) -> pd.Series:
    return ((spot - quotes.strike) * np.where(quotes.call, 1, -1)).clip(lower=0)


def _as_plain(
    source: str,
    quotes: pd.DataFrame,
    market: Market,
    given: dict[str, Any],
    american: bool,
    added: Any,
) -> tuple[pd.DataFrame, Market]:
    """The prices of European options on a share without cash dividends. The premiums need the
    volatilities and the forwards, and those the premiums: so in turns."""
    spot = market.curves.spots[0]
    placed, paid = market.place(quotes), _paid_now(quotes, spot) * american
    telling = pd.Series(True, quotes.index)
    for _ in range(AMERICAN_ROUNDS):
        own = _volatilities(placed, (placed.bid + placed.ask) / 2)
        # Out of the money the premium is small, so that side tells the volatility of a strike.
        outside = own.where(placed.call == (placed.strike >= placed.forward))
        found = outside.groupby([placed.expiry, placed.strike]).transform("mean").fillna(own)
        found = found.fillna(own.median()).fillna(0).to_numpy()
        extra = premiums(market.curves, quotes, found, american) + added
        stripped = quotes.assign(bid=quotes.bid - extra, ask=quotes.ask - extra)
        # Close to exercise, parity would only give back the forward that went into the premium.
        telling &= (paid == 0) | (extra < quotes.ask - paid)
        told = stripped.assign(bid=stripped.bid.where(telling))
        market = market_of(source, told, True, given, american)
        before, placed = placed, market.place(stripped)
        moved = max(abs(placed[name] - before[name]).max() for name in ("forward", "bid"))
        if moved < SETTLED * spot:
            break
    if moved > UNSETTLED * spot:
        note = (
            "the early-exercise premiums did not settle, so the forwards and the fit may be off; "
            "set model.dividend, or keep the strikes near the spot"
        )
        market = replace(market, notes=[*market.notes, note])
    return stripped, market
