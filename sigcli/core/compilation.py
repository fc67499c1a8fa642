"""Loops compiled for the CPU."""

from collections.abc import Callable
from functools import cache


@cache
def compiled(loop: Callable[..., None]) -> Callable[..., None]:
    """It releases the GIL, and divides as NumPy does. All that it calls must be in its own file,
    since numba's cache watches no other."""
    # numba is slow to import, and a job on a GPU may not need it.
    from numba import njit

    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}
    try:
        kernel: Callable[..., None] = njit(cache=True, **options)(loop)
    except RuntimeError:
        # No folder can be written, so each process compiles for itself.
        kernel = njit(**options)(loop)
    return kernel
