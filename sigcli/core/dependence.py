"""The standard error of a mean over the overlapping windows of one series."""

import math

import numpy as np
from torch import Tensor

from sigcli.core.estimate import Z_95

LEAST_WAVES = 3


def dependent_errors(samples: Tensor, overlap: int) -> list[float]:
    """For each row of (series, windows) values. Each window starts one step after the last, and
    has `overlap` steps.

    The variance of a mean is the spectrum at frequency zero. It is estimated from the slowest
    cosines, as by Lazarus, Lewis, Stock and Watson (2018), and so allows for any dependence that is
    short beside their periods. There are few of them, so the error is widened by Student's t: two
    errors then cover about 95%.
    """
    from scipy.fft import dct
    from scipy.special import stdtrit

    count = samples.shape[1]
    waves = int(min(count / (2 * overlap), 0.4 * count ** (2 / 3)))
    waves = min(max(waves, LEAST_WAVES), count - 1)
    powers = dct(samples.cpu().numpy(), norm="ortho")[:, 1 : waves + 1] ** 2
    # Summing over a window damps each wave by this much.
    damping = np.sinc(np.arange(1, waves + 1) * min(overlap / count, 1 / waves) / 2) ** 2
    widening = stdtrit(waves, 0.975) / Z_95
    return [widening * math.sqrt(power / count) for power in (powers / damping).mean(1)]
