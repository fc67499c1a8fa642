"""Optimal stopping and stochastic control with path signatures."""

import lazy_loader

from sigcli.core.caches import redirect_unwritable_caches

__version__ = "0.1.0"

redirect_unwritable_caches()

# `__init__.pyi` lists the public names. Each is imported on first use, since torch takes a second,
# which `sigcli --help` should not pay.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
