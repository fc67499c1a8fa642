"""The solver of `hedge` and `trading`: what it accepts, and its defaults."""

from dataclasses import replace

import torch

from sigcli.core.errors import InputError
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.data.dataset import DataSet
from sigcli.hedging.black_scholes import BlackScholes, TabulatedDelta
from sigcli.hedging.fitting import descend
from sigcli.hedging.layout import HedgingLayout, HedgingSetup
from sigcli.hedging.market import Market
from sigcli.hedging.policies import LinearPolicy, NetworkPolicy
from sigcli.hedging.problems import Hedge, Trading
from sigcli.hedging.rule import HedgingRule
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.linear import Linear
from sigcli.solving.approximators.mlp import MLP
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.carry import refuse_random_rates
from sigcli.solving.duality.solver import PolicySolver
from sigcli.solving.features import Encoding, SettledSignature
from sigcli.solving.job import Job
from sigcli.solving.memory import with_memory
from sigcli.solving.objectives import Variance
from sigcli.solving.sampler import Paths

DEFAULT_STEPS = 30
UPDATES, LEARNING_RATE = 400, 0.01
PATHS_FOR_A_NETWORK = 1000
"""With fewer independent training paths, a network would learn their noise."""
TRIAL_PATHS = 256


class DeepHedging(PolicySolver):
    """A band of no trading about the Black–Scholes delta, from a network on the log-signature."""

    layout_type = HedgingLayout

    def method(self, setup: HedgingSetup) -> str:
        return "deep_fading" if setup.signature.fading else "deep"

    def describe(self, setup: HedgingSetup) -> str:
        return f"band policy ({setup.approximator.label()})"

    def plan_policy(self, job: Job) -> HedgingSetup:
        payoff, network = job.payoff_as(Trading), job.approximator or MLP()
        objective = job.objective or payoff.default_objective()
        if "claim" in payoff.takes and job.claim is None:
            raise InputError("claim: must name the option to hedge, as in claim=call")
        if objective.is_mean and payoff.control_range == torch.inf:
            raise InputError(
                "objective=mean: has no least value while positions are unlimited; set "
                "'payoff.control_bounds=[-1,1]', or choose a risk such as objective=cvar"
            )
        if not isinstance(network, Network | Linear):
            raise InputError(
                f"payoff={payoff.label()} cannot use approximator={network.label()}: it takes a "
                "network, or linear"
            )
        signature = job.signature.with_defaults(depth=2, kind="logsignature", with_state=True)
        setup = job.setup(payoff, job.steps_for(DEFAULT_STEPS), signature, network)
        setup = _with_claim(replace(setup, objective=objective, layout=HedgingLayout()))
        updates, minibatch = getattr(network, "updates", None) or UPDATES, objective.least_paths
        test = max(2**25 // max(setup.fine_grid.steps, 32), 2**14) // 1024 * 1024
        setup = setup.with_paths(updates * minibatch, 32 * minibatch, test)
        is_scarce = setup.independent_paths(Stream.TRAIN) < PATHS_FOR_A_NETWORK
        # Few or overlapping paths cannot show beforehand whether the latest moves matter.
        is_unknown = isinstance(job.model, DataSet) and (is_scarce or setup.overlap)
        if is_unknown and signature.fading is None and signature.depth and not job.claim:
            setup = setup.with_fading()
        if job.approximator is None and isinstance(job.model, DataSet) and is_scarce:
            return replace(setup, approximator=Linear())
        if isinstance(network, Network):
            setup = with_memory(setup, job.signature.fading is None)
            network = network.with_defaults(
                width=32, layers=2, updates=UPDATES, learning_rate=LEARNING_RATE
            )
            job.hardware.require(*network.training_memory(setup.grid.steps * minibatch))
        return replace(setup, approximator=network)

    def build(self, setup: HedgingSetup) -> HedgingRule:
        delta: TabulatedDelta | NetworkPolicy | None = None
        if setup.claim and setup.layout.tabulated:
            delta = TabulatedDelta(setup.grid.steps, setup.layout.delta_cells)
        elif setup.claim:
            unfitted = BlackScholes(covariance=torch.eye(setup.model.underlyings).tolist())
            delta = NetworkPolicy(_replication(setup, unfitted), None)
        policy = NetworkPolicy if isinstance(setup.approximator, Network) else LinearPolicy
        return HedgingRule(setup, policy(setup, delta))

    def fit_policy(self, rule: HedgingRule, progress: Progress) -> LearningCurve:
        setup, policy = rule.setup, rule.module
        market = Market(setup)
        if isinstance(policy.delta, TabulatedDelta):
            policy.delta.fit(market, BlackScholes.like(market))
        elif isinstance(policy.delta, NetworkPolicy):
            replication = _replication(setup, BlackScholes.like(market))
            descend(Market(replication, terms_of=setup.model), policy.delta, progress)
            policy.delta.requires_grad_(False)
        curve = descend(market, policy, progress)
        if not rule.beats_benchmark():
            policy.scale.zero_()
        return curve


def _with_claim(setup: HedgingSetup) -> HedgingSetup:
    refuse_random_rates(setup.model)
    if setup.claim is None:
        return setup
    if not setup.model.traded:
        raise InputError(f"model={setup.model.label()}: is not traded, so it cannot hedge a claim")
    try:
        claim = setup.claim.as_claim(setup.model, setup.grid)
        setup.model.check_prices(setup.model.underlyings > 1)
        prices = setup.sampler.example(TRIAL_PATHS).channels[:, : setup.model.underlyings]
        claim.check_start(prices)
    except InputError as error:
        raise error.moved("payoff", to="claim") from None
    if Market(setup).escrow[0, 0] >= prices[0, 0, 0] > 0:
        raise InputError("model.cash_dividends: must be worth less than the share, model.spot")
    if not claim.trusted:
        claim.check_methods(prices, setup.fine_grid)
    # Paths that swing further and further show up barriers and strikes that few paths would reach.
    swings = torch.logspace(-1, 1, prices.shape[2])
    prices = prices[:1] * (prices / prices[:1]).double().pow(swings).clamp(1e-3, 1e3)
    direct = torch.cat([prices[:1].expand_as(prices[1:]), prices[-1:]])
    is_final = torch.equal(*(claim.settlement(p, setup.fine_grid) for p in (prices, direct)))
    layout = HedgingLayout(tabulated=is_final and setup.model.underlyings == 1)
    return replace(setup, claim=claim, layout=layout)


def _replication(setup: HedgingSetup, model: BlackScholes) -> HedgingSetup:
    """Where a claim's delta has no table, it is the hedge of least variance under Black–Scholes.
    That depends on none of the policy's settings, so that all policies meet one benchmark."""
    layout, objective, channels = setup.layout, Variance(), model.channel_names
    return replace(
        setup,
        model=model,
        payoff=Hedge(),
        objective=objective,
        signature=SettledSignature(
            depth=layout.delta_depth, kind="logsignature", channels=channels, with_state=True
        ),
        channel_names=channels,
        encoding=Encoding(),
        approximator=MLP(
            width=layout.delta_width,
            layers=layout.delta_layers,
            updates=UPDATES,
            learning_rate=LEARNING_RATE,
        ),
        paths=Paths(train=UPDATES * objective.least_paths, validation=2048),
    )
