"""One case from its number to its row of the CSV file."""

import math
import shlex
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.audit.case import Case
from benchmarks.audit.features import draw
from benchmarks.audit.judges import expected
from benchmarks.audit.pairs import features_of
from benchmarks.audit.quotes import FailedError, Quote, RefusedError, priced

Row = dict[str, Any]

ROUNDING = 1e-8
"""As a share of the spot. Below it, the oracles are only rounding."""
CLOSE = 0.03
"""The share of itself that a desk wants gamma or theta within."""
USABLE = 0.05
"""A theta may be further off, if it is within three errors of at most this share of it."""


def audit(seed: int, keys: dict[str, Any], number: int) -> Row:
    """`keys` are added to each job."""
    names = features_of(seed, number)
    case = draw(names, seed, number)
    case.job |= keys
    return {"case": number, "features": " ".join(names)} | verdict(case)


def verdict(case: Case) -> Row:
    start, row = time.process_time(), {"status": "ok"}
    try:
        found, notes = priced(case)
        row["judge"], known = expected(case, found)
    except (RefusedError, FailedError) as error:
        row = {"status": "refused" if isinstance(error, RefusedError) else "failed"}
        row["findings"] = str(error)
    else:
        row |= compared(case, found, notes, known)
    row["seconds"] = round(time.process_time() - start, 1)
    fit = Path("outputs", f"audit_fit_{case.job['seed']}")
    lines = (shlex.join(["sigcli", *arguments]) for arguments in case.commands(fit))
    return row | {"command": " && ".join(lines)}


def compared(case: Case, found: list[Quote], notes: list[str], known: list[Quote]) -> Row:
    """Counts over all strikes. The interval and the right value are those of the worst."""
    spot, findings = float(np.max(case.priced_model.get("spot", case.spot))), []
    pairs = list(zip(found, known, strict=True))
    misses = [_miss(own, right, ROUNDING * spot) for own, right in pairs]
    given = within = unexplained = 0
    desk = dict.fromkeys(("gammas", "close_gammas", "thetas", "close_thetas"), 0)
    for strike, (own, right), miss in zip(case.strikes, pairs, misses, strict=True):
        at = f" at strike {strike:g}" if len(pairs) > 1 else ""
        if miss:
            ends = (f"[{quote.low:.7g}, {quote.high:.7g}]" for quote in (own, right))
            findings.append(f"the interval{at} is {', and should meet '.join(ends)}")
        for name in case.derivatives:
            if name not in own.derivatives:
                if not _has_note(notes, name, "left out, since", strike):
                    unexplained += 1
                    findings.append(f"{name}{at} is left out with no reason")
            elif name in right.derivatives:
                (value, error), (true, doubt) = own.derivatives[name], right.derivatives[name]
                units = {"delta": 1, "gamma": 1 / spot, "theta": spot / case.horizon}
                rounding = ROUNDING * units.get(name, spot) / min(case.deviation, 1)
                is_within = abs(value - true) <= 3 * math.hypot(error, doubt) + rounding
                given, within = given + 1, within + is_within
                is_close = abs(value - true) <= CLOSE * abs(true) + 3 * doubt + rounding
                is_close |= name == "theta" and is_within and error < USABLE * abs(true)
                if name == "theta" or (name == "gamma" and case.is_near_the_money(strike)):
                    desk[f"{name}s"] += 1
                    desk[f"close_{name}s"] += is_close
                if not is_within:
                    findings.append(
                        f"{name}{at} is {value:.6g} ± {error:.2g}, "
                        f"and should be {true:.6g} ± {doubt:.2g}"
                    )
    scales = [max(abs(quote.lower), spot / 100) for quote in found]
    widths = [(quote.high - quote.low) / scale for quote, scale in zip(found, scales, strict=True)]
    own, right = pairs[int(np.argmax(misses))]
    row = {
        "intervals": len(pairs),
        "covered": misses.count(0),
        "miss": max(misses),
        "low": own.low,
        "high": own.high,
        "right_low": right.low,
        "right_high": right.high,
        "width": max(widths),
        "gap": max(quote.gap / scale for quote, scale in zip(found, scales, strict=True)),
        "derivatives": given,
        "within": within,
        "left_out": sum(len(case.derivatives) - len(quote.derivatives) for quote in found),
        "unexplained": unexplained,
        **desk,
    }
    if accuracy := case.job.get("accuracy"):
        wide = [k for k, width in zip(case.strikes, widths, strict=True) if width > accuracy]
        says_so = all(_has_note(notes, "accuracy=", "was not reached", k) for k in wide)
        row["accuracy"] = "met" if not wide else "said" if says_so else "unsaid"
        if not says_so:
            findings.append(f"the interval is {max(widths):.2%} wide, and no note says so")
    return row | {"findings": "; ".join(findings), "notes": " | ".join(notes)}


def _miss(own: Quote, right: Quote, rounding: float) -> float:
    """The distance between the two intervals, in widths of the product's."""
    distance = max(right.low - own.high, own.low - right.high) - rounding
    return max(distance, 0) / max(own.high - own.low, rounding)


def _has_note(notes: list[str], subject: str, words: str, strike: float | None) -> bool:
    """A chain's note counts only for the strikes that it names."""
    for note in notes:
        if subject in note and words in note:
            if not note.startswith("at strike "):
                return True
            first, further = note.split()[2], note.partition(" (also at ")[2]
            if f"{strike:g}" in [name.strip(",)") for name in (first, *further.split())]:
                return True
    return False
