"""Compiles a numba kernel once for each machine and version of its source."""

import gc
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any

from numba import njit

_compiling = Lock()


def compile_kernel(kernel: Any, signature: Any, *called: str, **options: Any) -> Any:
    """It releases the GIL. numba's cache watches only the kernel's own file, so name the other
    modules that it calls."""
    specs = map(find_spec, ("sigcli.core.vectors", *called))
    stamp = zlib.crc32(
        b"".join(Path(spec.origin).read_bytes() for spec in specs if spec and spec.origin)
    )
    options |= {"nogil": True, "no_cfunc_wrapper": True}
    with _compiling, _without_collecting():
        kernel.__qualname__ = f"{kernel.__name__}_{stamp:x}"
        try:
            return njit(signature, cache=True, **options)(kernel)
        except (RuntimeError, OSError):
            # No cache can be written, as on a full disk, so each process compiles for itself.
            return njit(signature, **options)(kernel)


@contextmanager
def _without_collecting() -> Iterator[None]:
    """numba makes so many objects that the collector would search all of torch's many times."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


@cache
def compiled_loop(loop: Any) -> Any:
    """A plain loop over arrays, for whatever types it meets. It divides as NumPy does."""
    return compile_kernel(loop, None, error_model="numpy", fastmath={"contract"})
