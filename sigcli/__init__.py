"""Optimal stopping and stochastic control with path signatures."""

import lazy_loader

__version__ = "0.1.0"

# `__init__.pyi` lists the public names. Each is imported on first use, since torch takes a second,
# which `sigcli --help` should not pay.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
