"""How numerical code reports its progress without printing."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the name of a stage and the fraction of it that is done."""


def silent(stage: str, fraction: float) -> None:
    """The progress callback that shows nothing."""
