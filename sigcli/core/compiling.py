"""Compiles a numba kernel once for each machine and version of its source."""

import zlib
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
    with _compiling:
        kernel.__qualname__ = f"{kernel.__name__}_{stamp:x}"
        try:
            return njit(signature, nogil=True, no_cfunc_wrapper=True, cache=True, **options)(kernel)
        except (RuntimeError, OSError):
            # No cache can be written, as on a full disk, so each process compiles for itself.
            return njit(signature, nogil=True, no_cfunc_wrapper=True, **options)(kernel)


@cache
def compiled_loop(loop: Any) -> Any:
    """A plain loop over arrays, for whatever types it meets. It divides as NumPy does."""
    return compile_kernel(loop, None, error_model="numpy", fastmath={"contract"})
