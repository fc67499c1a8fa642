"""Chosen signature terms at chosen times, with paths along the last axis."""

from torch import Tensor

from sigcli.signatures import backends
from sigcli.signatures.program import compile_program
from sigcli.signatures.words import Word


def stream(
    path: Tensor,
    words: tuple[Word, ...],
    logarithm: bool = False,
    every: int = 1,
    *,
    half_lives: tuple[float, ...] | None = None,
    memory_gb: float | None = None,
) -> Tensor:
    """The coefficients of `words` in the signature from point 0 to points 0, every, 2·every, ….

    Takes (points, channels, paths), with any strides, and gives (rows, words, paths). With
    `logarithm`, the coefficients are those of the signature's tensor logarithm.

    `half_lives` has one entry for each word: the half-life, in steps, of the fading signature from
    which it is taken, or `math.inf` for the plain one. A word may come several times, and one pass
    over the path serves them all. `memory_gb` is the job's `hardware.memory_gb`.
    """
    program = compile_program(path.shape[1], words, logarithm, half_lives)
    return backends.run(program, path, None, every, 1, memory_gb)
