"""An option chain, as its file states it. What the quotes imply is left to `calibration`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.data.column import Column
from sigcli.data.exchange import read_symbols
from sigcli.data.expiries import Expiries, Terms, parse_expiries, terms_of
from sigcli.data.schema import Meaning, Schema
from sigcli.data.sheet import Sheet

TYPES = dict.fromkeys(("c", "ce", "call", "calls"), True)
TYPES |= dict.fromkeys(("p", "pe", "put", "puts"), False)
POSITIVE = Meaning(refused=lambda values: values <= 0, fault="must be positive")
QUOTE = Meaning(blanks=True, refused=lambda values: values < 0, fault="is negative")
SIDED: Schema = {
    "bid": QUOTE,
    "ask": QUOTE,
    "price": QUOTE,
    "implied_volatility": replace(
        QUOTE, headers=("implied volatility", "implied_vol", "iv"), percent=True
    ),
    "symbol": Meaning(("contractsymbol",)),
}
"""What a row with a call and a put has twice, as `call_bid` and `put_bid`."""
SIDES = ("call_", "put_")
QUOTES: Schema = {
    "expiry": Meaning(("expiration", "expiration date", "expiry date", "maturity")),
    "days": Meaning(),
    "strike": replace(POSITIVE, headers=("strike price",)),
    "type": Meaning(("option type", "option_type"), TYPES, fault="must be call or put, or C or P"),
    **SIDED,
    **{
        side + name: replace(meaning, headers=(f"{side}{name}".replace("_", " "),))
        for side in SIDES
        for name, meaning in SIDED.items()
    },
    "spot": POSITIVE,
    "forward": POSITIVE,
    "rate": Meaning(
        ("zero_rate",),
        refused=lambda rates: abs(rates) > 1,
        fault="must be in [-1, 1]: 5% is 0.05; for percentages, set 'scale={rate:0.01}'",
    ),
}
HIGHEST_TYPICAL_VOLATILITY = 3

Range = tuple[float | None, float | None]


@dataclass(frozen=True)
class Reading:
    """The keys that say how to read a chain, beyond those of any table."""

    quoted: str | None = None
    today: date | None = None
    expiry: str | None = None
    scale: Mapping[str, float] = field(default_factory=dict)
    keep: Mapping[str, Range] = field(default_factory=dict)


@dataclass(frozen=True)
class Chain:
    source: str
    quotes: pd.DataFrame
    """A row an option: `row` in the file, `expiry` in years, `strike`, `bid` and `ask`, which are
    equal where the file has one number, and `kept`; and what it has of `call`, `spot`, `forward`
    and `rate`."""
    in_prices: bool
    """If not, in implied volatilities."""
    meanings: tuple[str, ...]
    """Those of the columns that hold the quotes."""
    clock: str

    @property
    def two_sided(self) -> bool:
        return len(self.meanings) == 2

    def scaling(self, factor: float) -> str:
        """The key that multiplies the quotes, for a message."""
        return f"'scale={{{','.join(f'{name}:{factor:g}' for name in self.meanings)}}}'"


def read_chain(sheet: Sheet, reading: Reading) -> Chain:
    """A file is read in parts that each have an option a row: the whole, the calls and the puts
    that stand side by side, or each column of a matrix."""
    parts, matrix = _parts(_with_cboe_columns(sheet)), sheet.dialect.is_matrix
    first = _Part(parts[0][0], reading, 0)
    meanings, in_prices = _quoted(first.sheet, reading.quoted)
    # The parts share their rows, and so their expiries, but in a matrix.
    terms = _matrix_terms(sheet, parts, reading) if matrix else first.terms()
    tables = [
        _Part(part, reading, place).options(meanings, in_prices, call)
        for place, (part, call) in enumerate(parts)
    ]
    quotes = pd.concat(tables, ignore_index=True)
    quotes["expiry"] = (
        np.repeat(terms.years, len(sheet.rows)) if matrix else np.tile(terms.years, len(parts))
    )
    quotes["kept"] &= within_range(np.round(quotes.expiry * YEAR, 6), reading.keep.get("days"))
    if "spot" not in quotes and (last := re.search(r"\bLast: *(\d+(\.\d+)?)(?!\S)", sheet.heading)):
        quotes["spot"] = float(last[1])
    chain = Chain(sheet.source, quotes, in_prices, meanings, terms.clock)
    if (
        not in_prices
        and (usual := quotes.bid[quotes.bid > 0].median()) > HIGHEST_TYPICAL_VOLATILITY
    ):
        raise InputError(
            f"{sheet.source}: the usual implied volatility, {usual:g}, looks like a percentage or "
            f"a price; if 20 means 20%, set {chain.scaling(0.01)}"
        )
    return chain


def within_range(values: Any, ends: Range | None) -> Any:
    low, high = ends or (None, None)
    return (True if low is None else values >= low) & (True if high is None else values <= high)


@dataclass(frozen=True)
class _Part:
    sheet: Sheet
    reading: Reading
    place: int

    def options(
        self, meanings: tuple[str, ...], in_prices: bool, call: bool | None
    ) -> pd.DataFrame:
        sheet = self.sheet
        found = {"row": np.asarray(sheet.rows), "strike": self._read("strike")}
        found |= {"bid": self._read(meanings[0]), "ask": self._read(meanings[-1])}
        found |= {key: self._read(key) for key in ("spot", "forward", "rate") if sheet.find(key)}
        options = pd.DataFrame(found).assign(kept=True)
        if call is not None:
            options["call"] = call
        elif in_prices or sheet.find("type"):
            hint = "; if bid and ask are implied volatilities, set quoted=volatility"
            options["call"] = self._read("type", hint if len(meanings) == 2 else "")
        for name in self.reading.keep.keys() - {"days", "deviations"}:
            column = self._column("keep", name)
            values = column.read(Meaning(blanks=True, percent=True), self._factor(column))
            options["kept"] &= within_range(values, self.reading.keep[name])
        lasts = (c for c in sheet.columns if re.fullmatch("last ?(price|sale|)|ltp", c.header))
        if len(meanings) == 2 and not (options.bid > 0).any() and call is None:
            last = next((column.title for column in lasts), None) or "NAME"
            raise InputError(
                f"{sheet.source}: has no bid above 0, as outside trading hours; to fit the last "
                f"prices, set {sheet.dialect.example(**{**sheet.dialect.columns, 'price': last})}"
            )
        return options

    def terms(self) -> Terms:
        sheet, reading = self.sheet, self.reading
        if reading.expiry is not None:
            if column := sheet.find("expiry") or sheet.find("days"):
                raise InputError(
                    f"expiry={reading.expiry}: {column} gives the expiries; to fit some of them, "
                    "set 'keep={days:[LOW,HIGH]}'"
                )

            def refuse(_: int, fault: str) -> NoReturn:
                raise InputError(f"expiry={reading.expiry}: {fault}")

            one = parse_expiries(sheet, pd.Index([reading.expiry]), refuse, "write it as 30D")
            expiries = replace(one, times=one.times.repeat(len(sheet.rows)))
        elif sheet.find("days") and ("days" in sheet.dialect.columns or not sheet.find("expiry")):
            expiries = Expiries(self._read("days") / YEAR, False)
        elif self._is_in_symbol("expiry"):
            expiries = Expiries(self._read("expiry"), True)
        else:
            column = sheet.require("expiry", ", or set expiry=YYYY-MM-DD if all share one")
            codes, cells = column.factorize()
            distinct = parse_expiries(
                sheet,
                cells,
                lambda cell, fault: column.refuse(int((codes == cell).argmax()), fault),
                f"set {sheet.dialect.example(days=column.title or column.position)}",
            )
            factor = 1 if distinct.dated else self._factor(column)
            expiries = replace(distinct, times=factor * distinct.times[codes])
        symbols = sheet.find("symbol")
        roots = read_symbols(symbols).root if symbols else None
        known = roots is not None and roots.notna().any()
        return terms_of(sheet, expiries, roots if known else None, reading.today)

    def _read(self, meaning: str, hint: str = "") -> NDArray[Any]:
        if self._is_in_symbol(meaning):
            symbols = read_symbols(column := self.sheet.require("symbol"))
            column.refuse_any(symbols.expiry.isna(), "is no symbol such as XYZ270405C00100000")
            return np.asarray(symbols[meaning])
        column = self.sheet.require(meaning, hint)
        return column.read(QUOTES[meaning], self._factor(column))

    def _is_in_symbol(self, meaning: str) -> bool:
        """A column of its own comes first. One that is headed `symbol` may hold only a ticker."""
        if meaning not in ("expiry", "strike", "type") or self.sheet.find(meaning):
            return False
        column = self.sheet.find("symbol")
        named = "symbol" in self.sheet.dialect.columns
        return column is not None and (named or read_symbols(column).root.notna().any())

    def _factor(self, column: Column) -> float:
        factors = {self._column("scale", name): by for name, by in self.reading.scale.items()}
        return factors.get(column, 1.0)

    def _column(self, key: str, name: str) -> Column:
        """By its meaning or header. Of two with one header, each side has its own."""
        sheet = self.sheet
        headed = [column for column in sheet.columns if column.header == name.strip().lower()]
        if name in QUOTES and (column := sheet.find(name)):
            return column
        if not headed:
            raise InputError(f"{key}: {sheet.source} has no column '{name}'; {sheet.listing}")
        return headed[min(self.place, len(headed) - 1)]


def _parts(sheet: Sheet) -> list[tuple[Sheet, bool | None]]:
    """From left to right, each with whether its options are all calls or all puts."""
    if sheet.dialect.is_matrix:
        sheet = sheet.naming(strike=(sheet.find("strike") or sheet.columns[0]).position)
        if not (smiles := sheet.besides(*map(sheet.find, ("strike", "spot")))):
            raise InputError(f"layout=matrix: {sheet.source} has no column beside the strikes")
        return [(sheet.naming(implied_volatility=c.position), None) for c in smiles]
    sides = []
    for side in SIDES:
        columns = {name: c.position for name in SIDED if (c := sheet.find(side + name))}
        if columns.keys() - {"symbol"}:
            sides.append((min(columns.values()), sheet.naming(**columns), side == "call_"))
    if sides:
        return [(part, call) for _, part, call in sorted(sides, key=lambda side: side[0])]
    bids, asks = ([c.position for c in sheet.columns if c.header == h] for h in ("bid", "ask"))
    if len(bids) == len(asks) == 2 and not sheet.dialect.columns.keys() & SIDED.keys():
        both = {"call_bid": bids[0], "call_ask": asks[0], "put_bid": bids[1], "put_ask": asks[1]}
        raise InputError(
            f"{sheet.source}: has two bids and two asks on a row; if the calls are on the left, "
            f"set {sheet.dialect.example(**{**sheet.dialect.columns, **both})}"
            + ("" if sheet.find("expiry") or sheet.find("days") else " and expiry=YYYY-MM-DD")
        )
    return [(sheet, None)]


def _with_cboe_columns(sheet: Sheet) -> Sheet:
    """The symbols are headed Calls and Puts, and each is followed by its own Bid and Ask."""
    columns: dict[str, int] = {}
    for side, header in zip(SIDES, ("calls", "puts"), strict=True):
        start = next((c.position for c in sheet.columns if c.header == header), np.inf)
        after = {c.header: c.position for c in reversed(sheet.columns) if c.position >= start}
        if not {"bid", "ask"} <= after.keys():
            return sheet
        columns[f"{side}symbol"] = after[header]
        if not any(name.startswith(side) for name in sheet.dialect.columns):
            columns |= {side + name: after[name] for name in ("bid", "ask")}
    return sheet.naming(**columns)


def _matrix_terms(sheet: Sheet, parts: list[tuple[Sheet, bool | None]], reading: Reading) -> Terms:
    columns = [part.require("implied_volatility") for part, _ in parts]

    def refuse(place: int, fault: str) -> NoReturn:
        raise InputError(f"{sheet.source}, {columns[place]}: as an expiry, its header {fault}")

    titles = pd.Index([column.title or "" for column in columns])
    expiries = parse_expiries(sheet, titles, refuse, "write it as 30D")
    return terms_of(sheet, expiries, None, reading.today)


def _quoted(sheet: Sheet, quoted: str | None) -> tuple[tuple[str, ...], bool]:
    """The meanings that hold the quotes, and whether those are prices. Named columns come first."""
    singles = {"price": "price", "implied_volatility": "volatility"}
    named = [meaning for meaning in singles if meaning in sheet.dialect.columns]
    if "bid" in sheet.dialect.columns or (not named and (sheet.find("bid") or sheet.find("ask"))):
        return ("bid", "ask"), quoted != "volatility"
    for meaning in named or singles:
        if quoted in (None, singles[meaning]) and sheet.find(meaning):
            return (meaning,), meaning == "price"
    raise InputError(
        f"{sheet.source}: has no column for the {quoted or 'quotes'}; name bid and ask, price or "
        f"implied_volatility, as in 'columns={{implied_volatility:NAME}}', or set layout=matrix "
        f"if each expiry has a column of volatilities; {sheet.listing}"
    )
