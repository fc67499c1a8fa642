"""Whether paths are independent: copies of one path, and windows that overlap.

Paths on a lattice, or rounded ones, also agree by chance. So each test compares what it finds with
what chance would give on the same paths.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sigcli.core.errors import InputError
from sigcli.data.arrays import row_chunks

STRETCHES = (16, 8, 5, 3)
"""The lengths, in steps, of the stretches whose shapes are compared."""
TOLERANCES = (0.1, 0.02, 0.002, 0.0001)
"""Distances between shapes of size 1: from prices in whole ticks to prices in float32."""
LEAST_MATCHES = 12
CORRELATED, SMOOTH = 0.3, 0.98
"""Correlations of one move with the next. Past the second, all stretches look alike."""


def hashes_of(values: NDArray[Any]) -> NDArray[Any]:
    """One for each path, from its values in float32. Stored rules rely on these."""
    multipliers = np.random.PCG64(0).random_raw(values[0].size) | np.uint64(1)
    hashes = np.empty(len(values), np.uint64)
    for rows in row_chunks(values):
        part = np.ascontiguousarray(values[rows], np.float32) + np.float32(0)
        hashes[rows] = part.reshape(len(part), -1).view(np.uint32) @ multipliers
    return hashes


def dealing_order(source: str, values: NDArray[Any], hashes: NDArray[Any]) -> NDArray[Any]:
    """The rows without their copies, in an order that is as good as random and yet depends only
    on the values."""
    order = np.argsort(hashes, kind="stable")
    _, firsts, counts = np.unique(hashes[order], return_index=True, return_counts=True)
    if len(firsts) == len(order):
        return order
    if _agree_by_chance(values, order[firsts], counts):
        # Equal draws must part, or each split would hold whole clusters of them.
        return np.random.default_rng(0).permutation(order)
    if counts.max() > 2 * counts.min():
        raise InputError(
            f"{source}: its {len(order):,} paths are copies of {len(firsts):,}, some "
            f"{counts.max()} times over, as after resampling; standard errors need independent "
            "paths, so keep one of each"
        )
    return order[firsts]


def refuse_overlaps(source: str, values: NDArray[Any], order: NDArray[Any]) -> None:
    """If paths start inside other paths, at whatever level and scale."""
    # Where every path overlaps another, the first sample holds some sixty of the pairs.
    sizes = max(2000, 8 * math.isqrt(len(order))), max(2**19 // values.shape[1], 1000)
    few, many = (np.asarray(values[np.sort(order[:size]), :, 0]) for size in sizes)
    moves = np.subtract(few[:, 1:], few[:, :-1], dtype=float)
    # Rounding or a lattice also leave few first values, but not so many fewer than last ones.
    trunks, ends = (len(np.unique(few[:, step])) for step in (1, -1))
    if 1 < trunks < ends / (4 * math.sqrt(moves.shape[1])) and ends > 0.9 * len(few):
        raise InputError(
            f"{source}: its paths branch from about {trunks} common beginnings, as in a nested "
            "simulation; standard errors need independent paths, so keep one of each branch"
        )
    if _correlation(moves - moves.mean(0)) > SMOOTH:
        return
    if _share_stretches(moves) or _share_last_steps(many.astype(float)):
        raise InputError(
            f"{source}: its paths share stretches, as overlapping windows of one history do, so "
            "the test paths would repeat the training paths; give the whole series to model=history"
        )


def refuse_foresight(channels: NDArray[Any], names: tuple[str, ...], prices: int) -> None:
    """If a further channel of (times, channels, paths) values foretells the first price's moves,
    as a column that was computed from later prices does."""
    moves = np.diff(channels[:, 0], axis=0)
    moves -= moves.mean(1, keepdims=True)

    def evidence(known: NDArray[Any]) -> float:
        signs = np.sign(known - np.median(known, axis=1, keepdims=True))[:-1]
        return float(abs((signs * moves).sum()) / (np.linalg.norm(moves) or 1))

    for column in range(prices, len(names)):
        candidates = channels[:, column], channels[:, column] - channels[:, 0]
        if max(map(evidence, candidates)) > 7 + evidence(channels[:, 0]):
            raise InputError(
                f"the channel '{names[column]}' foretells the price's next move, so a rule would "
                "see the future; remove it, or list it in signature.channels if it is known in time"
            )


def _agree_by_chance(values: NDArray[Any], rows: NDArray[Any], counts: NDArray[Any]) -> bool:
    """Independent paths agree on their first half far more often than on the whole. Each of `rows`
    stands for `counts` equal paths."""
    pairs, half = len(values) * (len(values) - 1), (values.shape[1] - 1) // 2
    if not half or len(counts) == 1:
        return bool(counts.min() < counts.max())
    rows, counts = rows[counts > 1], counts[counts > 1]
    # A path that has come to rest, as after a default, has no second half to differ in.
    counts = counts[np.ptp(values[rows, half:, 0], axis=1) > 0]
    halves = np.unique(hashes_of(values[:, : half + 1]), return_counts=True)[1]
    whole, first_half = ((sizes * (sizes - 1)).sum() / pairs for sizes in (counts, halves))
    return bool(whole <= 3 * first_half**2)


def _correlation(moves: NDArray[Any]) -> float:
    """Of each move with the next, about zero."""
    following, own = (np.einsum("ps,ps", moves[:, :-1], m) for m in (moves[:, 1:], moves[:, :-1]))
    return float(following / (own or 1))


def _share_stretches(moves: NDArray[Any]) -> bool:
    """Whether the first moves of many paths recur in other paths, up to a factor."""
    # Moves that follow the one before make real stretches more alike than decoys.
    if (correlation := _correlation(moves)) > CORRELATED:
        moves = moves[:, 1:] - correlation * moves[:, :-1]
    steps, searched = moves.shape[1], 0
    for length in (length for length in STRETCHES if length <= steps):
        # A longer stretch has covered the shifts that leave room for it.
        stretches = np.lib.stride_tricks.sliding_window_view(moves, length, axis=1)[:, searched:]
        searched, half = steps - length + 1, length // 2
        heads = moves[:, :length]
        # A decoy starts as one path and goes on as another, so it recurs only by chance.
        decoys = np.hstack([heads[:, :half], np.roll(heads[:, half:], 1, axis=0)])
        real, chance = (_recurrences(starts, stretches) for starts in (heads, decoys))
        if (real >= 5 * chance + LEAST_MATCHES).any():
            return True
    return False


def _recurrences(starts: NDArray[Any], stretches: NDArray[Any]) -> NDArray[Any]:
    """For each tolerance, how many distinct starts recur among the stretches of other paths."""
    # Few stretches rise and fall as some start does, and only those need a search.
    occurs = np.zeros(2 ** max(STRETCHES), bool)
    occurs[_ups_and_downs(starts)] = True
    path, shift = np.nonzero(occurs[_ups_and_downs(stretches)])
    distances, found = _two_nearest(
        _shapes(stretches[path, shift]), _shapes(starts), max(TOLERANCES)
    )
    distances[found == path[:, None]] = np.inf
    kinds = np.unique(starts, axis=0, return_inverse=True)[1].ravel()
    return np.array([len(set(kinds[found[distances <= limit]])) for limit in TOLERANCES])


def _ups_and_downs(stretches: NDArray[Any]) -> NDArray[Any]:
    pattern = np.zeros(stretches.shape[:-1], np.uint16)
    for step in range(stretches.shape[-1]):
        pattern += pattern + (stretches[..., step] > 0)
    return pattern


def _shapes(stretches: NDArray[Any]) -> NDArray[Any]:
    sizes = np.linalg.norm(stretches, axis=1, keepdims=True)
    shapes: NDArray[Any] = stretches / np.maximum(sizes, np.finfo(float).tiny)
    return shapes


def _share_last_steps(prices: NDArray[Any]) -> bool:
    """One or two steps have no shape to speak of, so their very sizes must recur."""
    for levels in (prices, np.log(prices)) if (prices > 0).all() else (prices,):
        moves = np.diff(levels)
        for length in range(1, min(moves.shape[1], 3)):
            # On a lattice, even a single match is no sign.
            if len(np.unique(hashes_of(moves[:, :length]))) < 0.9 * len(moves):
                continue
            distances, _ = _two_nearest(moves[:1000, :length], moves[:, -length:], math.inf)
            nearest, second = distances.T**length
            # By chance, their ratio is uniform.
            if np.mean(nearest < 0.05 * second) > 0.6:
                return True
    return False


def _two_nearest(points: NDArray[Any], among: NDArray[Any], reach: float) -> Any:
    """Their distances and their rows, each (points, 2)."""
    from scipy.spatial import KDTree

    return KDTree(among, balanced_tree=False).query(points, 2, distance_upper_bound=reach)
