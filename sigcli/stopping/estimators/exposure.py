"""What is left of a contract on each step, over all paths."""

import numpy as np

from sigcli.core.batch import Batch
from sigcli.core.figures import TIME, Panel, Series
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.stopping.estimators.findings import Findings
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.recursion import Array
from sigcli.stopping.replay import Replay

MORE_PATHS = 16
"""Times those of the price, since no martingale takes the noise out of a profile."""
MOST_VALUES, MOST_WORK = 2**24, 2**29
"""Paths times steps, all of which a quantile needs at once, and the same times the states."""
QUANTILES = (95, 99)


def exposure(price: Price, progress: Progress) -> Findings:
    setup = price.scenario.setup
    if not setup.exposure:
        return Findings()
    fitted, earned, paid, discounts, is_live = _sample(price, progress)
    # The fit's error in the mean of each step is known in hindsight, and is taken out.
    error = (earned - fitted).sum(1, dtype=float) / np.maximum(is_live.sum(1), 1)
    left = (fitted + error[:, None] * is_live) / discounts
    left = left.clip(min=0) if setup.payoff.nonnegative else left
    table = {"time": setup.grid.times().numpy()}
    table |= _mean("mean", earned / discounts) | _mean("positive_mean", left.clip(min=0))
    table |= {f"quantile_{level}": np.quantile(left, level / 100, axis=1) for level in QUANTILES}
    table |= _mean("discounted_mean", earned) | _mean("discounted_paid", paid)

    looks = {"quantile_99": "99%", "quantile_95": "95%", "positive_mean": "positive part's mean"}
    lines = [
        Series("line", table["time"], table[name], label, colour)
        for colour, (name, label) in enumerate((looks | {"mean": "mean"}).items())
    ]
    return Findings(
        tables={"exposure": {name: column.tolist() for name, column in table.items()}},
        figures={"exposure": [Panel(TIME, "value left", lines, "Exposure")]},
    )


def _sample(price: Price, progress: Progress) -> list[Array]:
    """Each is (steps + 1, paths): the value that is left, as fitted and in hindsight; the cash so
    far; the discounts, which those three are after; and whether the contract is live."""
    scenario, setup = price.scenario, price.scenario.setup
    machine, substeps = scenario.valuer.machine, setup.signature.refinement
    most = min(MOST_VALUES, MOST_WORK // machine.fitted_states) // machine.steps
    paths = max(min(MORE_PATHS * price.paths, most), min(price.paths, 1024))

    def measure(batch: Batch) -> list[Array]:
        replay = Replay(scenario, batch)
        discounts = np.broadcast_to(replay.discounts, replay.states.shape)
        # Where the rule only waits, it has no estimate of its own.
        fitted, earned = replay.fitted_values, replay.earned_values
        fitted = np.where(np.isnan(fitted), earned, fitted)
        parts = fitted, earned, replay.paid.cumsum(0), discounts, replay.states != machine.end
        return [part[::substeps].astype(np.float32) for part in parts]

    found, done = [], 0
    footprint = scenario.valuer.footprint + 4 * machine.fitted_states
    for parts in setup.sampler.mapped(measure, Stream.TEST, footprint, range(paths), kept=2):
        found.append(parts)
        progress("exposure", (done := done + parts[0].shape[1]) / paths)
    return [np.hstack(parts) for parts in zip(*found, strict=True)]


def _mean(name: str, samples: Array) -> dict[str, Array]:
    error = samples.std(1, dtype=float) / np.sqrt(samples.shape[1] - 1)
    return {name: samples.mean(1, dtype=float), f"{name}_stderr": error}
