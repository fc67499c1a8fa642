"""`sigcli estimate`: the roughness of a history of variances, and how it is shown."""

import math
from pathlib import Path
from typing import Literal

import numpy as np

from sigcli.calibration import roughness
from sigcli.calibration.roughness import Roughness
from sigcli.calibration.study import Findings, Study
from sigcli.core.estimate import Estimate, Quantity
from sigcli.core.figures import Panel, Series
from sigcli.core.progress import Progress
from sigcli.data.spikes import named
from sigcli.data.variances import VARIANCES, Variances, read_variances

LOOSE = 0.1
QUANTITIES = {
    "hurst": Quantity("Hurst index 𝐻", main=True),
    "eta": Quantity("vol of vol η", panel="eta"),
}


class Estimation(Study):
    """The keys of `sigcli estimate`, which takes H and the vol-of-vol from a history."""

    meanings = VARIANCES

    method: Literal["whittle", "regression"] = "whittle"
    """Whittle's likelihood allows for noise, patterns, closed markets and spikes. The regression of
    Gatheral, Jaisson and Rosenbaum takes the rows as they are, and is for comparison."""

    def check(self) -> None:
        self._read()

    def run(self, progress: Progress, folder: Path = Path()) -> Findings:
        history, notes = self._read(), []
        pace, cycle, spikes = history.pace, history.cycle, history.spike_rows()
        if self.method == "whittle":
            logs = history.adjusted()
            found = roughness.whittle(logs, pace.closures, pace.closure)
            method, panel = "Whittle's likelihood", _spectrum(found)
            method += f", with noise of ±{math.sqrt(found.noise):.2f} in the log-variance"
            method += f", less any pattern over {cycle.name}" * (cycle.size > 1)
            if outliers := len(history.logs) - len(logs):
                method += f", without {outliers:,} outlier{'s' * (outliers > 1)}"
        else:
            found = roughness.regression(history.logs)
            method, panel = "regression of moments on lags from 1 to 100", _moments(found)
            notes.append(
                "the errors leave out the bias: noise, spikes and patterns in the variance lower "
                "this hurst, and averaging over a day raises it; method=whittle allows for them"
            )
        if len(spikes):
            notes.append(
                f"the variance has a spike at row{'s' * (len(spikes) > 1)} {named(spikes)}, which "
                "method=whittle leaves out; check the file there"
            )
        # In years, eta is larger by per_year^H.
        in_years = np.array([math.log(pace.per_year), 1])
        eta = math.exp(in_years @ [found.hurst, found.log_eta])
        estimates = {
            "hurst": Estimate(float(found.hurst), math.sqrt(found.covariance[0, 0])),
            "eta": Estimate(eta, eta * math.sqrt(in_years @ found.covariance @ in_years)),
        }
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
            return read_variances(sheet)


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
