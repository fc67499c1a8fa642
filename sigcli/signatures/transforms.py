"""The public transforms, with Signatory's shapes and bases."""

import operator

import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.signatures.stream import stream as stream_words
from sigcli.signatures.words import all_words, check_size, lyndon_words


def signature(path: Tensor, depth: int, stream: bool = False) -> Tensor:
    """The signature of a piecewise linear (batch, time, channel) path, without its leading 1.

    Gives (batch, terms), or with `stream` (batch, time − 1, terms): the signature from the first
    point to each later one. Terms are ordered by length and then alphabetically. The result is a
    view whose batch axis is contiguous, and gradients flow through it.
    """
    return _transform(path, depth, stream, logarithm=False)


def logsignature(path: Tensor, depth: int, stream: bool = False) -> Tensor:
    """The coefficients of the Lyndon words in the logarithm of `signature`, shaped likewise."""
    return _transform(path, depth, stream, logarithm=True)


def _transform(path: Tensor, depth: int, stream: bool, logarithm: bool) -> Tensor:
    path = torch.as_tensor(path)
    if path.ndim != 3 or path.shape[1] < 2 or path.shape[2] < 1:
        raise InputError(
            f"path has shape {tuple(path.shape)}: must be (batch, time, channel), "
            "with at least two times and one channel"
        )
    if path.dtype not in (torch.float32, torch.float64):
        raise InputError(f"path has dtype {path.dtype}: must be float32 or float64")
    _, points, channels = path.shape
    check_size(channels, operator.index(depth))
    words = (lyndon_words if logarithm else all_words)(channels, depth)
    values = stream_words(path.permute(1, 2, 0), words, logarithm, 1 if stream else points - 1)
    return values[1:].permute(2, 0, 1) if stream else values[1].T
