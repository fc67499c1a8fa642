"""`sigcli estimate`: the roughness of a history of variances, and how it is shown."""

import math
from typing import Literal

import numpy as np

from sigcli.calibration import roughness
from sigcli.calibration.roughness import Roughness
from sigcli.calibration.study import Findings, Study
from sigcli.core.errors import InputError
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.figures import Panel, Series
from sigcli.core.progress import Progress
from sigcli.data.variances import VARIANCES, Variances, read_variances

LEAST_ROWS = 250
LOOSE = 0.1
QUANTITIES = {
    "hurst": Quantity("Hurst index 𝐻", main=True),
    "eta": Quantity("vol of vol η", panel="eta"),
}


class Estimation(Study):
    """The keys of `sigcli estimate`, which takes H and the vol-of-vol from a history."""

    meanings = VARIANCES

    method: Literal["whittle", "regression"] = "whittle"
    """Whittle's likelihood allows for noise in the measured variance. The regression of Gatheral,
    Jaisson and Rosenbaum does not, and is for comparison."""

    def check(self) -> None:
        self._read()

    def run(self, progress: Progress) -> Findings:
        history = self._read()
        found: Roughness = getattr(roughness, self.method)(history.logs)
        # In years, eta is larger by per_year^H.
        in_years = np.array([math.log(history.per_year), 1])
        eta = math.exp(in_years @ [found.hurst, found.log_eta])
        estimates = {
            "hurst": Estimate(float(found.hurst), math.sqrt(found.covariance[0, 0])),
            "eta": Estimate(eta, eta * math.sqrt(in_years @ found.covariance @ in_years)),
        }
        notes = []
        if found.noise is None:
            method, panel = "regression of moments on lags from 1 to 100", _moments(found)
            notes.append(
                "the errors leave out the bias: noise in the variance lowers this hurst, and "
                "averaging over a day raises it; method=whittle allows for both"
            )
        else:
            method, panel = "Whittle's likelihood", _spectrum(found)
            method += f", with noise of ±{math.sqrt(found.noise):.2f} in the log-variance"
        if not 2 * roughness.LOW < found.hurst < roughness.HIGH - roughness.LOW:
            notes.append("hurst ends on a bound of (0, 1), where the history gives no eta")
            del estimates["eta"]
        elif estimates["eta"].stderr > eta / 2:
            notes.append("the history does not determine eta; use a longer one")
        if estimates["hurst"].stderr > LOOSE:
            notes.append("the history does not determine hurst; use a longer or less noisy one")
        if found.hurst - estimates["hurst"].stderr > 0.5:
            notes.append(
                "a hurst above 1/2 is the mark of smoothing, as by a rolling window, an EWMA or "
                "GARCH; each row needs the variance of its own day"
            )
        statement = {
            "problem": f"roughness of the variance in {self.file.name}",
            "data": history.description,
            "method": method,
        }
        quantities = {name: QUANTITIES[name] for name in estimates}
        return Findings(statement, estimates, quantities, notes, {"scaling": [panel]})

    def _read(self) -> Variances:
        with self._sheet() as sheet:
            if len(sheet.rows) < LEAST_ROWS:
                raise InputError(
                    f"{sheet.source}: has {len(sheet.rows)} rows, and needs {LEAST_ROWS}"
                )
            history = read_variances(sheet)
        if np.mean(np.diff(history.logs) == 0) > 0.2:
            raise InputError(f"{self.file}: its variance mostly repeats; each row needs its own")
        return history


def _moments(found: Roughness) -> Panel:
    lags, measured, fitted = map(np.log10, found.curves)
    series = []
    for n, moment in enumerate(roughness.MOMENTS):
        series.append(Series("dots", lags, measured[:, n], f"𝑞 = {moment:g}", n))
        series.append(Series("line", lags, fitted[:, n], colour=n))
    return Panel("log₁₀ of the lag in rows", "log₁₀ of the 𝑞-th moment of a change", series)


def _spectrum(found: Roughness) -> Panel:
    """In bands of frequencies, since each single ordinate scatters as widely as its mean."""
    edges = np.unique(np.geomspace(1, len(found.curves[0]), 40).astype(int))[:-1] - 1
    counts = np.diff(edges, append=len(found.curves[0]))
    frequencies, measured, fitted = (np.add.reduceat(c, edges) / counts for c in found.curves)
    places = np.log10(frequencies / (2 * np.pi))
    series = [
        Series("dots", places, np.log10(measured), "measured"),
        Series("line", places, np.log10(fitted), "fitted", 6),
        Series("dotted line", places, np.log10(fitted - found.noise), "without the noise", 1),
    ]
    return Panel("log₁₀ of the cycles a row", "log₁₀ spectrum of the log-variance", series)
