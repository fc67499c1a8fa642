"""Settings of the whole process, which the command may make and a library may not."""

import atexit
import ctypes
import gc
import os
import platform
import sys

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
"""The names of glibc's `mallopt`."""


def prepare_process() -> None:
    # Imports make most of a million objects and no garbage. Searching them for cycles, at the start
    # and again at the exit, would take half a second.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    if "torch" not in sys.modules:
        # This is GNU OpenMP's own count for a crowded machine. Its usual one is 300,000.
        os.environ.setdefault("GOMP_SPINCOUNT", "100")
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each batch returns its memory to the system, and the next one faults it in anew.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 2**25)
        mallopt(M_TRIM_THRESHOLD, 2**27)
