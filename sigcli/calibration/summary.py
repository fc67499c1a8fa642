"""How a fit to quotes is shown: where it holds, what to doubt, and its smiles."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sigcli.calibration.fitting import Fit
from sigcli.calibration.parameters import Parameter
from sigcli.core.errors import listed
from sigcli.core.estimate import Estimate
from sigcli.core.figures import Panel, Series

POOR_FIT = 0.05
"""The share of the volatility past which the typical residual gets a note."""
SHORT_DAYS = 91
NAMED_ROWS = 3
"""In a panel's title."""


def root_mean_square(values: pd.Series) -> float:
    return float(np.sqrt(np.mean(values**2)))


def share_inside(quotes: pd.DataFrame) -> Estimate:
    """Its error is half of those, at least one, that the model's own error could move across."""
    margins = np.minimum(quotes.model - quotes.bid, quotes.ask - quotes.model)
    doubtful = max(int((abs(margins) < quotes.model_error).sum()), 1)
    return Estimate(float((margins >= 0).mean()), doubtful / len(quotes) / 2)


def regions(quotes: pd.DataFrame, two_sided: bool) -> dict[str, str]:
    """A line for short expiries and one for long ones. The wings start at one deviation."""

    def fit_of(region: pd.DataFrame, place: str) -> str:
        inside = f", {share_inside(region).value:.0%} inside" if two_sided else ""
        return f"{100 * root_mean_square(region.residual):.2g} {place} ({len(region):,}{inside})"

    terms = np.where(quotes.expiry * 365 < SHORT_DAYS + 1, "short", "long")
    lines = {}
    for term, part in quotes.groupby(terms, sort=False):
        places = np.where(abs(part.deviations) <= 1, "near the money", "in the wings")
        fits = [fit_of(region, place) for place, region in part.groupby(places)]
        span = f"{'up to' if term == 'short' else 'past'} {SHORT_DAYS} days"
        lines[term] = f"{span}, RMSE {', '.join(reversed(fits))}"
    return lines


def doubts(parameters: list[Parameter], found: Fit) -> Iterator[str]:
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


def misfits(quotes: pd.DataFrame, bad: pd.DataFrame) -> Iterator[str]:
    if len(bad):
        count = "a bad quote is" if len(bad) == 1 else f"{len(bad):,} bad quotes are"
        rows = _rows(bad)
        yield f"{count} left out, in row{'s' * (len(rows) > 1)} {listed(rows)}; see residuals.csv"
    if unresolved := (~quotes.resolved).sum():
        yield (
            f"the model gives {unresolved:,} far quotes a price too small to resolve, so their "
            "residuals may be larger than shown"
        )
    if (typical := quotes.residual.abs().median()) > POOR_FIT * quotes.implied_volatility.median():
        yield (
            f"the model misses half of the quotes by {100 * typical:.2g} volatility points or "
            "more; see the smiles, and try another model, or fewer quotes with `keep`"
        )


def smile_panels(quotes: pd.DataFrame, bad: pd.DataFrame, two_sided: bool) -> list[Panel]:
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
        if len(own := bad[bad.expiry == expiry]):
            # A price outside its bounds has no volatility, and is marked at the foot of the smile.
            heights = own.implied_volatility.fillna(smile.bid.min()).to_numpy()
            series.append(Series("crosses", own.strike.to_numpy(), 100 * heights, "left out", 3))
            rows = _rows(own)
            title += (
                f"\nwithout row {', '.join(rows[:NAMED_ROWS])}{', …' * (len(rows) > NAMED_ROWS)}"
            )
        panels.append(Panel("strike", "implied volatility (%)", series, title))
    return panels


def _rows(quotes: pd.DataFrame) -> list[str]:
    return [str(row) for row in np.unique(quotes.row)]
