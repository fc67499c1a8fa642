"""Which features each case has. A round of cases has each alone, and every pair of them."""

from functools import cache
from itertools import combinations

import numpy as np

from benchmarks.audit.features import FEATURES, REFUSED

ROUND = 360


def all_pairs() -> list[tuple[str, str]]:
    return [
        (first, second)
        for first, second in combinations(FEATURES, 2)
        if not FEATURES[first].settles & FEATURES[second].settles
    ]


def features_of(seed: int, number: int) -> list[str]:
    cases = _round(seed, number // ROUND)
    return sorted(cases[number % len(cases)], key=list(FEATURES).index)


@cache
def _round(seed: int, count: int) -> list[set[str]]:
    """In a random order, so that its first cases are a fair sample. A pair that finds no case of
    its own joins the smallest that it can."""
    pairs = [set(pair) for pair in all_pairs()]
    accepted = [pair for pair in pairs if pair not in REFUSED]
    random = np.random.default_rng([seed, count, ROUND])
    random.shuffle(accepted)
    room, allowed = ROUND - len(REFUSED) - len(FEATURES), set(map(frozenset, accepted))
    cases = [set(pair) for pair in accepted[:room]]
    for pair in accepted[room:]:
        hosts = (case for case in cases if _pairs_in(case | pair) <= allowed)
        min(hosts, key=lambda case: len(case | pair)).update(pair)
    cases += REFUSED + [{name} for name in FEATURES]
    random.shuffle(cases)
    return cases


def _pairs_in(names: set[str]) -> set[frozenset[str]]:
    return set(map(frozenset, combinations(names, 2)))
