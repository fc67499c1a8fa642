"""What the checks of users' classes share. A mistake's message names its method."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from sigcli.core.errors import InputError
from sigcli.core.settings import Settings


def check_series(compute: Callable[[Tensor], list[Tensor]], path: Tensor) -> None:
    """Each series has a value at each time, which neither later values nor other paths change."""
    series = compute(path)
    if not isinstance(series, list):
        raise Fault(f"must return a list of tensors, not {type(series).__name__}")
    for values in series:
        expect(values, (len(path), path.shape[2]), "a row for each time and a column for each path")
    for cut in {1, len(path) // 2, len(path) - 1}:
        altered = torch.cat([path[:cut], path[cut:].roll(1, dims=2)])
        for before, after in zip(series, compute(altered), strict=True):
            if not torch.allclose(before[:cut], after[:cut]):
                raise Fault(f"sees the future: rows before {cut} change with the later ones")
    half = slice(path.shape[2] // 2)
    for before, after in zip(series, compute(path[..., half]), strict=True):
        rounding = 1e-4 * float(before.double().abs().max())
        if not torch.allclose(before[:, half].double(), after.double(), atol=rounding):
            raise Fault("mixes the paths, which run along the last axis; reduce over another axis")


def expect(
    value: Any, shape: tuple[int, ...], wanted: str, dtype: torch.dtype | None = None
) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        raise Fault(f"must give {wanted}, here a tensor of shape {shape}, but gave {found}")
    if dtype is not None and value.dtype != dtype:
        raise Fault(f"must keep the dtype of its input, {dtype}, but gave {value.dtype}")
    if not value.isfinite().all():
        raise Fault("gives NaN or infinity")


class Fault(Exception):
    pass


@contextmanager
def blaming(part: Settings, method: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = error if isinstance(error, Fault) else f"raised {type(error).__name__}: {error}"
        raise InputError(f"{type(part).__name__}.{method} {cause}") from error
