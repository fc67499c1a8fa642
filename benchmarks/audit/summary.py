"""The rows of an audit in a few tables."""

from itertools import combinations

import pandas as pd

from benchmarks.audit.features import FEATURES
from benchmarks.audit.pairs import all_pairs


def summary(cases: pd.DataFrame) -> str:
    """As Markdown."""
    names = cases.features.str.split()
    accepted = names[cases.status != "refused"]
    pairs = {pair for features in accepted for pair in combinations(features, 2)}
    by_feature = {name: cases[[name in features for features in names]] for name in FEATURES}
    parts = [
        f"{len(cases)} cases, with {len(pairs)} of the {len(all_pairs())} pairs of features.",
        _table("Feature", {"all": cases} | by_feature),
    ]
    if "judge" in cases:
        parts.append(_table("Judge", dict(list(cases.groupby("judge")))))
    for status, title in (("ok", "Misses"), ("failed", "Failed"), ("refused", "Refused")):
        listed = cases[(cases.status == status) & (cases.findings.fillna("") != "")]
        lines = [f"- {row.case} ({row.features}): {row.findings}" for row in listed.itertuples()]
        parts += [f"{title}:", "\n".join(lines)] if lines else []
    return "\n\n".join(parts) + "\n"


def figures(cases: pd.DataFrame) -> dict[str, str]:
    """A miss is in widths of the interval. A gap is a share of the price, or of 1% of the spot."""
    priced = cases[cases.status == "ok"]
    found = {"Priced": str(len(priced)), "Failed": str((cases.status == "failed").sum())}
    if priced.empty:
        return found
    found |= {
        "Intervals that cover": _share(priced.covered.sum(), priced.intervals.sum()),
        "Worst miss": f"{priced.miss.max():.2f}",
        "Derivatives within three errors": _share(priced.within.sum(), priced.derivatives.sum()),
        "Gammas near the money within 3%": _share(priced.close_gammas.sum(), priced.gammas.sum()),
        "Usable thetas": _share(priced.close_thetas.sum(), priced.thetas.sum()),
        "Left out": f"{priced.left_out.sum():.0f}",
        "With no reason": f"{priced.unexplained.sum():.0f}",
    }
    if "accuracy" in priced:
        met, said, unsaid = ((priced.accuracy == word).sum() for word in ("met", "said", "unsaid"))
        found["Meet the accuracy"] = _share(met, met + said + unsaid)
        found["The rest say so"] = f"{said} of {said + unsaid}"
    return found | {
        "Median gap": f"{priced.gap.median():.3%}",
        "Widest gap": f"{priced.gap.max():.2%}",
        "Mean seconds": f"{priced.seconds.mean():.1f}",
    }


def _share(count: float, total: float) -> str:
    return f"{count:.0f} of {total:.0f} ({count / total:.1%})" if total else ""


def _table(title: str, groups: dict[str, pd.DataFrame]) -> str:
    rows = [{title: name} | figures(group) for name, group in groups.items() if len(group)]
    columns = list(max(rows, key=len))
    cells = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    first, *rest = (max(map(len, column)) for column in zip(*cells, strict=True))
    cells.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
    padded = ([name.ljust(first), *map(str.rjust, others, rest)] for name, *others in cells)
    return "\n".join(f"| {' | '.join(line)} |" for line in padded)
