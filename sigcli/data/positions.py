"""A book's file: an option a row, with any keys of its own."""

import difflib
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray

from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError, suggest
from sigcli.data import spelling
from sigcli.data.column import Column
from sigcli.data.expiries import parse_expiries, terms_of
from sigcli.data.quotes import QUOTES, TYPES
from sigcli.data.schema import Meaning, Schema
from sigcli.data.sheet import Sheet

POSITIONS: Schema = {
    "name": Meaning(),
    "type": Meaning(QUOTES["type"].headers),
    "strike": Meaning(QUOTES["strike"].headers, blanks=True),
    "expiry": QUOTES["expiry"],
    "days": Meaning(),
    "quantity": Meaning(("qty",)),
    "exercise": Meaning(("exercise style", "exercise_style")),
}
SET_BY_COLUMNS = {
    "payoff": "type",
    "payoff.strike": "strike",
    "horizon": "expiry",
    "payoff.exercise_dates": "exercise",
}
LOOKALIKES = {
    "volatility": ("iv", "vol", "sigma"),
    "spot": ("underlying price", "stock price"),
    "quantity": ("position", "contracts", "lots"),
    "exercise": ("style",),
}


@dataclass(frozen=True)
class Position:
    row: int
    """As an editor numbers it."""
    name: str
    type: str
    strike: float | None
    years: float
    quantity: float
    exercise: str | int
    """`american`, `european`, or a count of dates."""
    keys: dict[str, Any]
    """Such as `model.volatility`, where the row has a value."""


def read_types(sheet: Sheet, payoffs: Collection[str]) -> list[str]:
    column, names = sheet.require("type"), []
    for row, word in enumerate(map(str.lower, _texts(column))):
        name = ("call" if TYPES[word] else "put") if word in TYPES else word
        name = next((own for own in payoffs if own.lower() == name), name)
        if name not in payoffs:
            column.refuse(row, f"is no payoff; {suggest(name, payoffs)}")
        names.append(name)
    return names


def read_positions(
    sheet: Sheet, payoffs: Collection[str], keys: Collection[str], today: date | None
) -> tuple[list[Position], list[str]]:
    """With the headers of the columns that mean nothing here. `keys` may head a column."""
    count, found = len(sheet.rows), {meaning: sheet.find(meaning) for meaning in POSITIONS}
    if found["expiry"] and "days" not in sheet.dialect.columns:
        found["days"] = None
    elif found["days"]:
        found["expiry"] = None
    others = sheet.besides(*found.values())
    keyed = {key: column for column in others if (key := _key(column, keys))}
    unread = [column for column in others if column not in keyed.values()]
    for column in unread:
        _refuse_near_miss(column, [*(m for m in POSITIONS if not sheet.find(m)), *keys], keyed)
    values = {key: _values(column, key.startswith("model.")) for key, column in keyed.items()}
    columns = (
        sheet.rows,
        _texts(found["name"]) if found["name"] else [""] * count,
        read_types(sheet, payoffs),
        map(_or_none, sheet.read("strike").tolist()) if found["strike"] else [None] * count,
        _years(sheet, found["days"], today).tolist(),
        sheet.read("quantity").tolist() if found["quantity"] else [1.0] * count,
        _exercises(found["exercise"]) if found["exercise"] else ["american"] * count,
        [{key: own[row] for key, own in values.items() if row in own} for row in range(count)],
    )
    positions = [Position(*cells) for cells in zip(*columns, strict=True)]
    return positions, [column.title or str(column) for column in unread]


def _key(column: Column, keys: Collection[str]) -> str | None:
    return next((key for key in keys if key.lower() == column.header), None)


def _refuse_near_miss(column: Column, wanted: list[str], keyed: dict[str, Column]) -> None:
    """To pass over a column such as `volatility` would price every row at the default."""
    header, place = column.header, f"{column.source}, {column}"
    if header in SET_BY_COLUMNS:
        raise InputError(f"{place}: a book takes this from the column '{SET_BY_COLUMNS[header]}'")
    if header == "model":
        raise InputError(f"{place}: a book has one model, of which a row may set the keys")
    words = " ".join(re.split(r"[\W_]+", header))
    if words == "valuation date":
        raise InputError(f"{place}: a book has one; remove it, and set valuation_date=YYYY-MM-DD")
    if words in ("side", "direction", "buy sell", "long short"):
        raise InputError(f"{place}: would not be read; remove it, and give each quantity its sign")
    ends = {name.rpartition(".")[2].lower(): name for name in wanted if name not in keyed}
    near = difflib.get_close_matches(header, ends, 1, 0.8)
    near += [end for end in ends if len(header) > 2 and end.startswith(header)]
    for end in ends:
        names = end.replace("_", " "), *LOOKALIKES.get(end, ())
        near += [end] * (end != "name" and any(f" {name} " in f" {words} " for name in names))
    if "." in header.rstrip("."):
        raise InputError(f"{place}: is no key that a row can set; {suggest(header, wanted)}")
    if near:
        raise InputError(
            f"{place}: would not be read; head it '{ends[near[0]]}' if that is what it holds, or "
            "else remove it"
        )


def _texts(column: Column) -> list[str]:
    return ["" if pd.isna(cell) else spelling.shown(cell).strip() for cell in column.cells()]


def _or_none(number: float) -> float | None:
    return None if math.isnan(number) else number


def _years(sheet: Sheet, days: Column | None, today: date | None) -> NDArray[Any]:
    """A job counts in whole days, so any time of day is dropped."""
    if days:
        column, years = days, sheet.read("days") / YEAR
    else:
        column = sheet.require("expiry", ", or 'columns={days:NAME}'")
        codes, cells = column.factorize()
        expiries = parse_expiries(
            sheet,
            cells,
            lambda place, fault: column.refuse(int((codes == place).argmax()), fault),
            "head the column 'days'",
        )
        years = terms_of(sheet, expiries, None, today).years[codes]
    column.refuse_any(years <= 0, "must be after today")
    return np.asarray(years)


def _exercises(column: Column) -> Iterator[str | int]:
    for row, word in enumerate(map(str.lower, _texts(column))):
        if word not in ("", "american", "european") and not (word.isdecimal() and int(word)):
            column.refuse(row, "must be american, european, or a count of dates")
        yield int(word) if word.isdecimal() else word or "american"


def _values(column: Column, takes_percent: bool) -> dict[int, Any]:
    """By row. A model's rates are shares, while a note's barriers are themselves in percent."""
    texts, values = pd.Series(_texts(column)), dict[int, Any]()
    numbers, mark = column.numbers_or_nans(), column.dialect.decimal
    if takes_percent:
        shares = texts.str.extract(r"^(.*)%$")[0]
        percents = spelling.numbers(shares, mark or spelling.decimal_mark(shares)) / 100
        numbers = np.where(shares.isna(), numbers, percents)
    for row, (text, number) in enumerate(zip(texts, numbers.tolist(), strict=True)):
        if math.isfinite(number):
            values[row] = int(number) if number.is_integer() else number
        elif text:
            values[row] = _parsed(text)
            # YAML would take a spreadsheet's #N/A for a comment.
            if values[row] is None and text != "null":
                column.refuse(row, "is no number, word or list such as [80,null]")
    return values


def _parsed(text: str) -> Any:
    """A DataFrame writes its lists as Python does."""
    try:
        return yaml.safe_load(re.sub(r"(?<=[\[ ])None(?=[,\]])", "null", text))
    except (yaml.YAMLError, ValueError):
        return None
