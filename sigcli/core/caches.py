"""Where numba, Triton and matplotlib keep their caches if the home folder cannot be written."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

USUAL_FOLDERS = {
    "XDG_CACHE_HOME": "~/.cache",
    "TRITON_HOME": "~/.triton",
    "MPLCONFIGDIR": f"{os.environ.get('XDG_CONFIG_HOME', '~/.config')}/matplotlib",
}
"""The variable that moves each folder. numba uses the first if the package is read-only."""


def redirect_unwritable_caches() -> None:
    """Otherwise each job in a read-only container would compile all its kernels anew."""
    for variable, usual in USUAL_FOLDERS.items():
        if os.name == "posix" and variable not in os.environ and not _can_write(usual):
            # With no temporary folder either, the libraries do without a cache.
            with suppress(OSError):
                os.environ[variable] = str(_private_folder())


def _can_write(usual: str) -> bool:
    try:
        folder = Path(usual).expanduser()
        nearest = next(place for place in (folder, *folder.parents) if place.exists())
    except (RuntimeError, OSError):
        # The user has no home, or may not enter it.
        return False
    return os.access(nearest, os.W_OK)


def _private_folder() -> Path:
    """A cache holds code that is run, so nobody else may be able to write to it."""
    folder = Path(tempfile.gettempdir(), f"sigcli-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if found.st_uid != os.getuid() or found.st_mode & 0o077:
        return Path(tempfile.mkdtemp(prefix="sigcli-"))
    return folder
