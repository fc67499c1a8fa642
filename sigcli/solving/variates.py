"""Control variates: taking out of an estimate what quantities of mean zero explain of its noise."""

import torch
from torch import Tensor

from sigcli.core.linalg import gram, inverse_root, sum_of_products
from sigcli.solving.scoring import Samples

DEPENDENT = 1e-6
"""A combination of variates with less than this share of their variance is rounding error."""


class ControlVariates:
    """The regression of samples on (variates, paths) values whose true means are zero.

    On other paths than those of the fit, subtracting it changes no mean. On the same paths it
    leaves a bias of the order of variates / paths.
    """

    def __init__(self, variates: Tensor, samples: Samples) -> None:
        centred = variates - variates.mean(1, keepdim=True)
        root = inverse_root(gram(centred), DEPENDENT)
        values = torch.stack(list(samples.values()))
        values = values - values.mean(1, keepdim=True)
        slopes = sum_of_products(values, centred) @ root @ root.T
        self._slopes = dict(zip(samples, slopes, strict=True))

    def subtracted(self, variates: Tensor, samples: Samples) -> Samples:
        return {name: value - self._slopes[name] @ variates for name, value in samples.items()}
