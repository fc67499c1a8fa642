"""The public transforms, with Signatory's shapes and bases."""

from collections.abc import Callable
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.signatures import pieces
from sigcli.signatures.program import Program, compile_program
from sigcli.signatures.words import all_words, check_size, lyndon_words, word_count

Values = Tensor | NDArray[Any]


def signature(
    path: Values,
    depth: int,
    stream: bool = False,
    *,
    basepoint: bool | Values = False,
    initial: Values | None = None,
    half_life: float | None = None,
) -> Tensor:
    """The signature of a piecewise linear (batch, time, channel) path, without its leading 1.

    Gives (batch, terms), or with `stream` (batch, time − 1, terms): the signature from the first
    point to each later one. Terms are ordered by length and then alphabetically. The result is a
    view whose batch axis is contiguous, and gradients flow through it.

    `basepoint` puts a point before the path: the origin if True, or else (batch, channel) values.
    `initial` is the (batch, terms) signature of an earlier path, which this one continues.
    With `half_life`, each increment is weighted by 2^(−age / half_life), with its age in steps:
    the exponentially fading signature of Abi Jaber and Sotnikov.
    """
    return _transform(path, depth, stream, basepoint, initial, half_life, logarithm=False)


def logsignature(
    path: Values,
    depth: int,
    stream: bool = False,
    *,
    basepoint: bool | Values = False,
    initial: Values | None = None,
    half_life: float | None = None,
) -> Tensor:
    """The coefficients of the Lyndon words in the logarithm of `signature`, with its shapes.

    `initial` is a signature here too, not a log-signature.
    """
    return _transform(path, depth, stream, basepoint, initial, half_life, logarithm=True)


def _transform(
    path: Values,
    depth: int,
    stream: bool,
    basepoint: bool | Values,
    initial: Values | None,
    half_life: float | None,
    logarithm: bool,
) -> Tensor:
    if torch.compiler.is_compiling():
        # It would trace the making of the program. As a decorator, this would slow every import.
        untraced: Callable[..., Tensor] = torch.compiler.disable(_transform)
        return untraced(path, depth, stream, basepoint, initial, half_life, logarithm)
    path = _tensor(path, "path")
    shape = path.shape
    if len(shape) != 3 or shape[1] < (2 if basepoint is False else 1) or shape[2] < 1:
        raise InputError(
            f"path has shape {tuple(shape)}: must be (batch, time, channel), "
            "with at least two times, counting a basepoint, and one channel"
        )
    if path.dtype not in (torch.float32, torch.float64):
        raise InputError(f"path has dtype {path.dtype}: must be float32 or float64")
    if not isinstance(depth, int | Integral):
        raise InputError(f"depth={depth!r}: must be an integer")
    if not (half_life is None or isinstance(half_life, Real)):
        raise InputError(f"half_life={half_life!r}: must be a positive number of steps")
    batch, _, channels = shape
    program = _program(channels, depth, logarithm, half_life)
    if basepoint is not False:
        point = path.new_zeros(batch, channels) if basepoint is True else basepoint
        point = _beside(path, point, "basepoint", "a bool or (batch, channel)", channels)
        path = torch.cat([point[:, None], path], dim=1)
    if initial is not None:
        meaning = f"(batch, terms), a signature of depth {depth}"
        initial = _beside(path, initial, "initial", meaning, word_count(channels, depth))
        initial = initial.T[_columns(program, depth)]
    values = pieces.run(program, path.permute(1, 2, 0), initial, stream)
    return values.permute(2, 0, 1) if stream else values.squeeze(0).T


@lru_cache(maxsize=32)
def _program(channels: int, depth: int, logarithm: bool, half_life: float | None) -> Program:
    """Merely to look a program up by its words can take longer than to run it."""
    check_size(channels, depth)
    words = (lyndon_words if logarithm else all_words)(channels, depth)
    half_lives = None if half_life is None else (float(half_life),) * len(words)
    return compile_program(channels, words, logarithm, half_lives)


@lru_cache(maxsize=32)
def _columns(program: Program, depth: int) -> NDArray[Any]:
    """Where a signature holds each of the program's terms."""
    column = {word: index for index, word in enumerate(all_words(len(program.increments), depth))}
    return np.array([column[word] for word in program.terms.values()])


def _tensor(values: Values, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values
    try:
        if isinstance(values, np.ndarray):
            # torch cannot share an array that is reversed, read-only, misaligned or byte-swapped.
            values = np.require(values, values.dtype.newbyteorder("="), ["ALIGNED", "WRITEABLE"])
            if min(values.strides, default=0) < 0:
                values = values.copy()
        return torch.as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be a tensor or an array of numbers: {error}") from error


def _beside(path: Tensor, values: Values, name: str, meaning: str, columns: int) -> Tensor:
    """An argument with a row for each path, in the path's dtype and on its device."""
    values = _tensor(values, name)
    if values.shape != (len(path), columns):
        raise InputError(
            f"{name} has shape {tuple(values.shape)}: must be {meaning}, here {len(path), columns}"
        )
    return values.to(path)
