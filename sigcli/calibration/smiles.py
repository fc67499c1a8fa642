"""From a chain as it is quoted to the implied volatilities that a model is fitted to."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from sigcli.calibration.american import premiums
from sigcli.calibration.european import forwards_and_discounts
from sigcli.calibration.forwards import Market, market_of, parity_notes
from sigcli.core.black import black_price, implied_volatility
from sigcli.core.errors import InputError
from sigcli.data.quotes import Chain

LEAST_VALUE = 1e-10
"""As a share of the forward. A Fourier integral cannot tell smaller prices apart."""
STALENESS = 0.005
"""Deep in the money, real quotes lie below their intrinsic value by up to this share of it all."""
AMERICAN_ROUNDS = 60
UNSETTLED = 5e-5
"""The share of the spot by which the last round may move a forward or a price without a note."""
SETTLED = 1e-6
"""The share of the spot below which a move of a forward or a price does not count."""
TICK = 1e-4
"""The share of the spot within which an American quote is at its exercise value."""


@dataclass(frozen=True)
class Smiles:
    quotes: pd.DataFrame
    """`row`, `expiry`, `strike`, `forward`; as volatilities, `bid`, `ask` and `implied_volatility`;
    and `weight`. They are in order of expiry and strike."""
    market: Market
    dropped: dict[str, int]


def smiles_of(chain: Chain, given: dict[str, Any], american: bool) -> Smiles:
    dropped: dict[str, int] = {}

    def without(frame: pd.DataFrame, kind: str, rows: Any) -> pd.DataFrame:
        dropped[kind] = dropped.get(kind, 0) + int(rows.sum())
        if rows.all():
            counts = ", ".join(f"{count:,} {name}" for name, count in dropped.items() if count)
            raise InputError(f"{chain.source}: no quote is left to fit; dropped {counts}")
        return frame[~rows]

    quotes = without(chain.quotes, "expired", chain.quotes.expiry <= 0)
    listed = quotes
    lacking = quotes.bid.isna() | quotes.ask.isna() | ((quotes.ask == 0) & (quotes.bid > 0))
    quotes = without(quotes, "one-sided", lacking)
    quotes = without(quotes, "crossed", quotes.bid > quotes.ask)
    quotes = without(quotes, "zero-bid", quotes.bid == 0)
    american &= chain.in_prices
    if american and not all(key in given or key in quotes for key in ("spot", "rate")):
        raise InputError(
            "exercise=american: parity gives no spot or rate; set model.spot and model.rate"
        )
    if chain.in_prices:
        _check_types(chain.source, quotes)
    market = market_of(chain.source, quotes, chain.in_prices, given)
    if chain.in_prices:
        _check_bounds(chain.source, _placed(quotes, market), market.curves.spots[0] * american)
    if american:
        # An option that is best exercised now has that value at many volatilities and forwards.
        paid = _paid_now(quotes, market)
        exercised = (paid > 0) & (quotes.bid <= paid + TICK * market.curves.spots[0])
        quotes = without(quotes, "without time value", exercised)
        quotes, market = _as_european(chain.source, quotes, market, given)
    elif chain.in_prices:
        market = replace(market, notes=market.notes + parity_notes(quotes, market))
    if repeats := quotes.filter(["expiry", "strike", "call"]).duplicated().sum():
        note = f"{repeats:,} quotes repeat an option, and all count; keep one asset on one day"
        market = replace(market, notes=[*market.notes, note])
    quotes = _placed(quotes, market)
    if "call" in quotes:
        # Where the other side is listed and has no bid, this side has no time value to speak of.
        twinned = listed.groupby(["expiry", "strike"]).call.transform("nunique")[quotes.index] > 1
        inside = quotes.call != (quotes.strike >= quotes.forward)
        quotes = without(quotes, "in the money", inside & twinned)
    middle = (quotes.bid + quotes.ask) / 2
    sides = {"bid": quotes.bid, "ask": quotes.ask, "implied_volatility": middle}
    if chain.in_prices:
        sides = {name: _volatilities(quotes, prices) for name, prices in sides.items()}
    quotes = quotes.assign(**sides)
    relative = quotes.strike / quotes.forward
    values = black_price(quotes.implied_volatility, 1, relative, quotes.expiry, call=relative >= 1)
    valued = (quotes.bid > 0) & quotes.ask.notna() & (values > 10 * LEAST_VALUE)
    quotes = without(quotes, "without time value", ~valued)
    # A locked quote must not outweigh all the others.
    spreads = quotes.ask - quotes.bid
    weights = 1 / spreads.clip(lower=spreads[spreads > 0].median() / 5 if spreads.any() else 1)
    quotes = quotes[["row", "expiry", "strike", "forward", *sides]].assign(
        weight=weights / np.sqrt(np.mean(weights**2))
    )
    return Smiles(quotes.sort_values(["expiry", "strike"], ignore_index=True), market, dropped)


def _placed(quotes: pd.DataFrame, market: Market) -> pd.DataFrame:
    market.curves.check_curves(quotes.expiry.max())
    forwards, discounts = forwards_and_discounts(market.curves, quotes.expiry.to_numpy())
    return quotes.assign(forward=forwards, discount=discounts)


def _volatilities(quotes: pd.DataFrame, prices: pd.Series) -> pd.Series:
    terms = quotes.forward, quotes.strike, quotes.expiry
    found = implied_volatility(prices, *terms, call=quotes.call, discount=quotes.discount)
    return pd.Series(found, quotes.index)


def _check_types(source: str, quotes: pd.DataFrame) -> None:
    """A call's price falls with the strike, and a put's rises."""
    ordered = quotes.groupby(["strike", "expiry", "call"]).ask.mean().reset_index()
    moves = np.sign(ordered.groupby(["expiry", "call"]).ask.diff()) * np.where(ordered.call, -1, 1)
    if (moves < 0).sum() > max(moves.count() / 4, 2):
        raise InputError(
            f"{source}: the prices of calls must fall with the strike, and those of puts rise; are "
            "the types swapped, or are these implied volatilities (quoted=volatility)?"
        )


def _check_bounds(source: str, quotes: pd.DataFrame, american_spot: float) -> None:
    """`american_spot` is 0 for European options."""
    gains = (quotes.forward - quotes.strike) * np.where(quotes.call, 1, -1)
    least = quotes.discount * gains.clip(lower=0)
    most = quotes.discount * quotes.forward.where(quotes.call, quotes.strike)
    if american_spot:
        most = np.maximum(most, quotes.strike.mask(quotes.call, american_spot))
    wrong = (quotes.ask < least - STALENESS * quotes.forward) | (quotes.bid > most)
    if wrong.any():
        quote = quotes.assign(least=least, most=most)[wrong].iloc[0]
        raise InputError(
            f"{source}, row {quote.row}: the {'call' if quote.call else 'put'} at "
            f"{(quote.bid + quote.ask) / 2:g} is outside its no-arbitrage range "
            f"[{quote.least:.6g}, {quote.most:.6g}], as are {wrong.sum() - 1:,} more; check the "
            "spot, the dividends, the units and `exercise`, or remove stale quotes"
        )


def _paid_now(quotes: pd.DataFrame, market: Market) -> pd.Series:
    return ((market.curves.spots[0] - quotes.strike) * np.where(quotes.call, 1, -1)).clip(lower=0)


def _as_european(
    source: str, quotes: pd.DataFrame, market: Market, given: dict[str, Any]
) -> tuple[pd.DataFrame, Market]:
    """The premiums need the volatilities and the forwards, and those the premiums: so in turns."""
    notes = [
        "the early-exercise premiums are those of Black and Scholes at each quote's volatility"
    ]
    placed, paid = _placed(quotes, market), _paid_now(quotes, market)
    telling = pd.Series(True, quotes.index)
    for _ in range(AMERICAN_ROUNDS):
        own = _volatilities(placed, (placed.bid + placed.ask) / 2)
        # Out of the money the premium is small, so that side tells the volatility of a strike.
        outside = own.where(placed.call == (placed.strike >= placed.forward))
        found = outside.groupby([placed.expiry, placed.strike]).transform("mean").fillna(own)
        found = found.fillna(own.median()).fillna(0).to_numpy()
        terms = (placed[name].to_numpy() for name in ("strike", "expiry", "call"))
        extra = premiums(market.curves, found, *terms)
        stripped = quotes.assign(bid=quotes.bid - extra, ask=quotes.ask - extra)
        # Close to exercise, parity would only give back the forward that went into the premium.
        telling &= (paid == 0) | (extra < quotes.ask - paid)
        market = market_of(source, stripped.assign(bid=stripped.bid.where(telling)), True, given)
        before, placed = placed, _placed(stripped, market)
        moved = max(abs(placed[name] - before[name]).max() for name in ("forward", "bid"))
        if moved < SETTLED * market.curves.spots[0]:
            break
    if moved > UNSETTLED * market.curves.spots[0]:
        notes.append(
            "those premiums did not settle, so the forwards and the fit may be off; set "
            "model.dividend, or keep the strikes near the spot"
        )
    return stripped, replace(market, notes=market.notes + notes)
