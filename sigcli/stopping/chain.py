"""The fits behind a rule: one for a single strike, and one or several for a chain of them.

A contract that `scales_with_strike` is worth the same in any unit of money. On paths that scale
with the spot, each strike is then one fitted strike in a unit of its own. Otherwise each has its
own fit, which starts from its neighbour's.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.sampler import PathStore
from sigcli.solving.scoring import Means
from sigcli.stopping.estimators.scenario import Scenario
from sigcli.stopping.layout import StoppingSetup
from sigcli.stopping.learners.encoder import Martingale
from sigcli.stopping.learners.network import NetworkValuer
from sigcli.stopping.learners.regression import RegressionValuer
from sigcli.stopping.learners.valuer import Valuer


class Chain(nn.Module):
    def __init__(self, setup: StoppingSetup, martingale: Martingale) -> None:
        super().__init__()
        self.setup, self.martingale, self.hedged = setup, martingale, martingale != "none"
        kind = NetworkValuer if isinstance(setup.approximator, Network) else RegressionValuer
        contract = setup.payoff
        self.contracts = [*map(contract.at_strike, contract.strikes)] or [contract]
        spread = contract.unit_spread if setup.layout.one_fit else 0.0
        fitted = [contract.fitted()] if setup.layout.one_fit else self.contracts
        self.fits = nn.ModuleList(
            kind(replace(setup, payoff=c), martingale, spread) for c in fitted
        )

    @property
    def valuers(self) -> list[Valuer]:
        return [fit for fit in self.fits if isinstance(fit, Valuer)]

    def anew(self, setup: StoppingSetup) -> "Chain":
        """Before its fit, with other sizes."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(setup.seed)
            chain = Chain(setup, self.martingale)
        return chain.to(setup.hardware.device, setup.hardware.torch_dtype)

    def scenarios(self, setup: StoppingSetup) -> list[Scenario]:
        """One for each strike, on the paths of this setup."""
        if len(self.contracts) > 1:
            store = PathStore(setup.hardware.budget_bytes() / 4, keeps_scored_paths=True)
            setup = replace(setup, store=store)
        if not self.setup.layout.one_fit:
            pairs = zip(self.contracts, self.valuers, strict=True)
            return [Scenario(replace(setup, payoff=c), valuer) for c, valuer in pairs]
        (valuer,), chain = self.valuers, self.setup.payoff
        fitted = math.sqrt(chain.strikes[0] * chain.strikes[-1])
        return [
            Scenario(replace(setup, payoff=chain.at_strike(strike)), valuer, fitted / strike)
            for strike in chain.strikes
        ]

    def fit(self, progress: Progress, start: "Chain | None" = None) -> LearningCurve:
        """Gives the curve of the middle fit. `start` is a like chain, of any number of fits."""
        valuers, curves = self.valuers, []
        starts: list[Valuer | None] = [None, *valuers[:-1]]
        if start:
            own = start.valuers
            starts = [own[n * len(own) // len(valuers)] for n in range(len(valuers))]
        for valuer, earlier in zip(valuers, starts, strict=True):
            curves.append(valuer.fit(progress, earlier))
            _validate(valuer.eval())
        return curves[len(curves) // 2]


def _validate(valuer: Valuer) -> None:
    """On paths that the fit has not seen: give up early exercise if it loses against the European,
    and mend today's continuation value, on which all paths stake the same decision."""
    setup, machine = valuer.setup, valuer.machine

    def measure(batch: Batch) -> dict[str, Tensor]:
        valuation = valuer.valuation(setup, batch)
        found = machine.induct(valuation)
        state = machine.leading[0]
        held, today = found.held[0, state], valuation.fitted[0, 0, state]
        european = held if machine.twin is None else found.values[machine.twin]
        known = valuer.has_learnt(valuation)[0].numpy()
        samples = {"held": (held - today) * known, "european": (european - today) * known}
        samples["premium"] = held - european
        return {name: torch.from_numpy(values) for name, values in samples.items()}

    means = Means(setup, measure, valuer.footprint, Stream.VALIDATION)
    found = means.over(setup.paths.count(Stream.VALIDATION), lambda *_: None)
    # Noise must not cost a real premium. With a martingale, waiting also spoils its hedge.
    waits = machine.own_states == 1 and found["premium"].scaled(-1).is_above(
        0, 2 if valuer.hedged else 1
    )
    miss = found["european" if waits else "held"]
    valuer.waits.fill_(waits)
    valuer.correction.fill_(miss.value if abs(miss.value) > 2 * miss.stderr else 0)
