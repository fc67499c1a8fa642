"""Words over the channels of a path: the coordinates of signatures and log-signatures."""

from collections import Counter
from functools import cache
from itertools import combinations, product

from sigcli.core.errors import InputError

Word = tuple[int, ...]

MAX_DEPTH = 16
MAX_WORDS = 2**18


def check_size(channels: int, depth: int, key: str = "depth") -> None:
    """Refuse a truncation level that is past the engine's limits, naming `key`."""
    deepest = max(
        (n for n in range(1, MAX_DEPTH + 1) if word_count(channels, n) <= MAX_WORDS), default=0
    )
    if not 1 <= depth <= deepest:
        raise InputError(
            f"{key}={depth}: must be in [1, {deepest}] for {channels} channels "
            f"(the limits are depth {MAX_DEPTH} and {MAX_WORDS:,} signature terms)"
        )


def word_count(channels: int, depth: int) -> int:
    return sum(channels**length for length in range(1, depth + 1))


@cache
def all_words(channels: int, depth: int) -> tuple[Word, ...]:
    """The non-empty words, by length and then alphabetically."""
    letters = range(channels)
    return tuple(word for n in range(1, depth + 1) for word in product(letters, repeat=n))


@cache
def lyndon_words(channels: int, depth: int) -> tuple[Word, ...]:
    """The words that precede all their proper suffixes, in the order of `all_words`."""
    return tuple(
        word
        for word in all_words(channels, depth)
        if all(word < word[cut:] for cut in range(1, len(word)))
    )


def subwords(word: Word) -> list[Word]:
    """The runs of consecutive letters, on which the word's term of the logarithm depends."""
    return [word[start:stop] for start, stop in combinations(range(len(word) + 1), 2)]


@cache
def shuffle(left: Word, right: Word) -> Counter[Word]:
    """The interleavings of two words, counted: ⟨u, S⟩⟨v, S⟩ = ⟨u ш v, S⟩ for a signature S."""
    if not left or not right:
        return Counter({left + right: 1})
    interleavings: Counter[Word] = Counter()
    for shortened, other in ((left, right), (right, left)):
        for word, count in shuffle(shortened[:-1], other).items():
            interleavings[word + shortened[-1:]] += count
    return interleavings
