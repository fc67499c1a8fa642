"""Streams of signature terms from Signatory, for `signature.backend=signatory`."""

from types import ModuleType

import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.signatures.words import Word, all_words, lyndon_words


def load() -> ModuleType:
    try:
        import signatory
    except ImportError as error:
        raise InputError(
            f"signature.backend=signatory: Signatory cannot be imported ({error}); "
            "run `make signatory` to build it, or use signature.backend=native"
        ) from error
    module: ModuleType = signatory
    return module


def stream(
    path: Tensor, words: tuple[Word, ...], logarithm: bool = False, every: int = 1
) -> Tensor:
    """See `sigcli.signatures.stream.stream`."""
    signatory = load()
    transform = signatory.logsignature if logarithm else signatory.signature
    depth = max(map(len, words))
    basis = (lyndon_words if logarithm else all_words)(path.shape[1], depth)
    column = {word: index for index, word in enumerate(basis)}
    values = transform(path.permute(2, 0, 1).contiguous(), depth, stream=True)
    values = values[:, every - 1 :: every, [column[word] for word in words]].permute(1, 2, 0)
    return torch.cat([torch.zeros_like(values[:1]), values]).contiguous()
