"""The two ways in which a run ends early."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

MOST_LISTED = 8


class InputError(ValueError):
    """The request has no meaning or is past a limit. Each problem is one line."""

    def __init__(self, *problems: str) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(self.problems))

    @property
    def keys(self) -> tuple[str, ...]:
        """What each problem is about. A problem opens with it, as in `payoff.strike=0: …`."""
        return tuple(problem.partition(":")[0].partition("=")[0] for problem in self.problems)

    def moved(self, section: str, to: str) -> "InputError":
        """For a part that the config holds under another name, as a payoff may be a `claim`."""
        lines = [
            to + problem.removeprefix(section) if key.split(".")[0] == section else problem
            for key, problem in zip(self.keys, self.problems, strict=True)
        ]
        return InputError(*lines)


class NumericalError(ArithmeticError):
    """A valid job produced numbers that cannot be reported."""


class Problems(list[str]):
    """Those of several checks, so that the user learns of them all at once."""

    @contextmanager
    def collected(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.extend(error.problems)

    def check(self) -> None:
        if self:
            raise InputError(*self)


def cause_of(error: Exception) -> str:
    """In one line. An error that sigcli did not foresee is given with its type."""
    foreseen = isinstance(error, InputError | NumericalError)
    return " ".join((str(error) if foreseen else f"{type(error).__name__}: {error}").split())


def listed(names: Sequence[str]) -> str:
    """For a message or a summary. The channels of many assets would fill the screen."""
    return ", ".join(names if len(names) <= MOST_LISTED else [*names[:3], "...", names[-1]])


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the nearest choice, if one is near, and all of them."""
    names = sorted(choices)
    nearest = difflib.get_close_matches(word, names, n=1)
    hint = f"did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Choose from: {', '.join(names)}"
