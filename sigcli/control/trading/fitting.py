"""Plans, builds and fits a policy for `hedge` and `trading`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sigcli.control.descent import search
from sigcli.control.trading.black_scholes import BlackScholes, TabulatedDelta
from sigcli.control.trading.market import Ledger, Market
from sigcli.control.trading.policies import BandPolicy, FrugalPolicy, NetworkPolicy
from sigcli.control.trading.problems import Hedge, Trading
from sigcli.control.trading.rule import TradingRule, measure, risks
from sigcli.core.checks import is_users
from sigcli.core.errors import InputError
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.data.dataset import DataSet
from sigcli.solving.approximators.base import Network
from sigcli.solving.approximators.linear import Linear
from sigcli.solving.approximators.mlp import MLP
from sigcli.solving.approximators.training import LearningCurve, Sample, Training, train
from sigcli.solving.job import Job
from sigcli.solving.memory import with_memory
from sigcli.solving.objectives import Mean, Objective, Variance
from sigcli.solving.sampler import Paths
from sigcli.solving.scoring import Samples, Tally, joined
from sigcli.solving.setup import Setup

DEFAULT_STEPS = 30
NETWORK = {"width": 32, "layers": 2, "updates": 400, "learning_rate": 0.01}
FRUGAL_UPDATES, FRUGAL_RATE = 100, 0.03
PATHS_FOR_A_NETWORK = 1000
"""Independent training paths."""
TRIAL_PATHS = 256
FREE_UPDATES = 15
STEEPNESS = 10
FIRST_WIDTHS = (-4.0, -3.0, -2.0, -1.25, -0.5)
"""Training starts from the best of these raw widths: 2% to half of a typical position."""
SQUEEZE, SQUEEZED_SHARE = 0.3, 0.6
"""An edge that no path meets has no gradient, so a band that overshoots would stay too wide. Its
width therefore costs this share of a fee at first, and nothing after this share of the updates."""


def plan(job: Job) -> Setup[Trading]:
    payoff = job.payoff_as(Trading)
    objective = job.objective or payoff.default_objective()
    if isinstance(payoff, Hedge) and job.claim is None:
        raise InputError("claim: must name the option to hedge, as in claim=call")
    if isinstance(objective, Mean) and None in (payoff.control_bounds or (None,)):
        raise InputError(
            "objective=mean: has no least value while positions are unlimited; set "
            "'payoff.control_bounds=[-1,1]', or choose a risk such as objective=cvar"
        )
    signature = job.signature.with_defaults(depth=2, kind="logsignature", with_state=True)
    setup = job.setup(payoff, job.steps_for(DEFAULT_STEPS), signature, job.approximator or MLP())
    setup = _with_claim(replace(setup, objective=objective))
    network = setup.approximator
    if not isinstance(network, Network | Linear):
        raise InputError(
            f"approximator={network.label()}: payoff={payoff.label()} takes a network, or linear"
        )
    updates = getattr(network, "updates", None) or int(NETWORK["updates"])
    test = max(2**25 // max(setup.fine_grid.steps, 32), 2**14) // 1024 * 1024
    setup = setup.with_paths(updates * objective.least_paths, 32 * objective.least_paths, test)
    is_scarce = setup.independent_paths(Stream.TRAIN) < PATHS_FOR_A_NETWORK
    if job.approximator is None and isinstance(job.model, DataSet) and is_scarce:
        return replace(setup, approximator=Linear())
    if isinstance(network, Network):
        setup = with_memory(setup, job.signature.fading is None)
        network = network.with_defaults(**NETWORK)
        job.hardware.require(*network.training_memory(setup.grid.steps * objective.least_paths))
    return replace(setup, approximator=network)


def _with_claim(setup: Setup[Trading]) -> Setup[Trading]:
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
        raise InputError(*(re.sub(r"^payoff", "claim", p) for p in error.problems)) from None
    if is_users(claim):
        claim.check_methods(prices, setup.fine_grid)
    # Paths that swing further and further show up barriers and strikes that few paths would reach.
    swings = torch.logspace(-1, 1, prices.shape[2])
    prices = prices[:1] * (prices / prices[:1]).double().pow(swings).clamp(1e-3, 1e3)
    direct = torch.cat([prices[:1].expand_as(prices[1:]), prices[-1:]])
    is_final = torch.equal(*(claim.settlement(p, setup.fine_grid) for p in (prices, direct)))
    layout = {"tabulated": is_final and setup.model.underlyings == 1}
    return replace(setup, claim=claim, layout=setup.layout | layout)


def build(setup: Setup[Trading]) -> TradingRule:
    delta: TabulatedDelta | NetworkPolicy | None = None
    if setup.claim and setup.layout["tabulated"]:
        delta = TabulatedDelta(setup.grid.steps)
    elif setup.claim:
        unit = torch.eye(setup.model.underlyings).tolist()
        delta = NetworkPolicy(_replication(setup, BlackScholes(forwards=[], covariance=unit)), None)
    policy = NetworkPolicy if isinstance(setup.approximator, Network) else FrugalPolicy
    return TradingRule(setup, policy(setup, delta))


def fit(setup: Setup[Trading], policy: BandPolicy, progress: Progress) -> LearningCurve:
    market = Market(setup)
    if isinstance(policy.delta, TabulatedDelta):
        policy.delta.fit(market, BlackScholes.like(market))
    elif isinstance(policy.delta, NetworkPolicy):
        stand_in = Market(setup)
        stand_in.setup = _replication(setup, BlackScholes.like(market))
        _descend(stand_in, policy.delta, progress)
        policy.delta.requires_grad_(False)
    curve = _descend(market, policy, progress)
    with torch.no_grad():
        tally = Tally(0.0, setup.overlap)
        tally.add(_validation(market, policy))
        gain = tally.estimates()["risk_reduction"]
        if gain.value <= gain.stderr:
            policy.scale.zero_()
    return curve


def _replication(setup: Setup[Trading], model: BlackScholes) -> Setup[Trading]:
    """Where a claim's delta has no table, it is the hedge of least variance under Black–Scholes.
    That depends on none of the policy's settings, so that all policies meet one benchmark."""
    keys = {"depth": 2, "kind": "logsignature", "with_state": True, "refinement": 1}
    objective = Variance()
    return replace(
        setup,
        model=model,
        payoff=Hedge(),
        objective=objective,
        signature=type(setup.signature)(channels=model.channel_names, **keys),  # type: ignore[arg-type]
        channel_names=model.channel_names,
        approximator=MLP().with_defaults(**NETWORK),
        paths=Paths(train=int(NETWORK["updates"]) * objective.least_paths, validation=2048),
        layout={},
    )


def _descend(market: Market, policy: BandPolicy, progress: Progress) -> LearningCurve:
    setup, objective = market.setup, market.setup.objective
    assert objective
    training = _training(setup, objective)
    with torch.no_grad():
        channels = setup.sampler.scaling_sample(policy.features.size).channels
        policy.features.fit(channels)
        policy.features.fit_forecasts(setup.sampler)
        policy.fit_inputs(market, channels)
        policy.scale.fill_(_scale(market, objective, policy, channels))
        ledger = market.ledger(channels)
        losses = ledger.losses(policy.benchmark(channels))
        size = float(objective.of(ledger.gains(policy.scale)).abs())
        # What a sure loss of 1 adds to the risk: 1, or 0 for a variance.
        slope = float(objective.of(losses + 1) - objective.of(losses))

    def risk(ledger: Ledger, positions: Tensor) -> Tensor:
        gains = ledger.gains(positions)
        costs = ledger.costs(positions) if policy.has_band else 0
        # In a fair market the mean gain is 0, and most of the noise in the risk's gradient.
        return objective.of(ledger.owed - gains + costs) + slope * market.is_fair * gains.mean()

    squeeze = policy.scale.new_full((), SQUEEZE)

    def epoch() -> Iterator[Sample]:
        for batch in setup.sampler.batches(Stream.TRAIN, policy.features.size):
            with torch.no_grad():
                delta = policy.benchmark(batch.channels)
                inputs = policy.inputs(batch.channels, delta)
            yield inputs, delta, policy.alive(batch.channels), *market.ledger(batch.channels)

    def loss(inputs: Tensor, delta: Tensor, alive: Tensor, *entries: Tensor) -> Tensor:
        ledger, (positions, low, high) = Ledger(*entries), policy.steer(inputs, delta, alive)
        if not policy.has_band:
            return risk(ledger, positions)
        weight = slope * squeeze.sub_(SQUEEZE / (SQUEEZED_SHARE * training.updates)).relu()
        return risk(ledger, positions) + weight * ((high - low) * ledger.fees).mean()

    def validate() -> Tensor:
        return _validation(market, policy)["risk"]

    if policy.has_band and policy.delta is None:
        # About a centre of 0, no position ever meets an edge. A few free trades move it off.
        policy.has_band = False
        train(
            policy, epoch, loss, validate, replace(training, updates=FREE_UPDATES), progress, size
        )
        policy.has_band = True
    if policy.has_band:
        _choose_width(policy, channels, partial(risk, ledger))
    return train(policy, epoch, loss, validate, training, progress, size)


@torch.no_grad()
def _choose_width(policy: BandPolicy, channels: Tensor, risk: Callable[[Tensor], Tensor]) -> None:
    delta, alive = policy.benchmark(channels), policy.alive(channels)
    outputs = policy.outputs(policy.inputs(channels, delta))

    def risk_at(width: float) -> float:
        policy.first_width.fill_(width)
        return float(risk(policy.within(outputs, delta, alive).position))

    policy.first_width.fill_(min(FIRST_WIDTHS, key=risk_at))


def _training(setup: Setup[Trading], objective: Objective) -> Training:
    network, paths = setup.approximator, setup.paths.count(Stream.TRAIN)
    if not isinstance(network, Network):
        # So few parameters memorise nothing, however often they see the paths.
        return Training(FRUGAL_UPDATES, FRUGAL_RATE, min(4 * objective.least_paths, paths))
    assert network.updates and network.learning_rate
    return Training(network.updates, network.learning_rate, objective.least_paths).limited_to(paths)


def _validation(market: Market, policy: BandPolicy) -> Samples:
    batches = market.setup.sampler.batches(Stream.VALIDATION, policy.footprint)
    return risks(market, joined([measure(market, policy, batch) for batch in batches]))


def _scale(market: Market, objective: Objective, policy: BandPolicy, channels: Tensor) -> float:
    """A typical size of a position, so that one learning rate suits any claim and any bounds."""
    ledger, (low, high) = market.ledger(channels), policy.bounds or (None, None)
    room = torch.inf if low is None or high is None else (high - low) / 2
    if policy.delta is not None:
        # Weighted by itself, since the delta of an option far out of the money is mostly 0.
        sizes = policy.benchmark(channels).abs()
        return min(float((sizes.square().sum() / sizes.sum()).nan_to_num(0)), room)
    totals = ledger.moves.sum(0).double()
    if market.setup.claim:
        return float((ledger.owed.std() / totals.std()).nan_to_num(0, 0, 0))
    if room < torch.inf:
        # The best mean jumps from bound to bound, which takes a network a steep output.
        is_steep = isinstance(objective, Mean) and isinstance(policy, NetworkPolicy)
        return room * (STEEPNESS if is_steep else 1)
    # The best size of a bet that gains half its standard deviation.
    bets = totals[0] - totals[0].mean() + totals[0].std() / 2
    return search(
        lambda sizes: torch.stack([objective.of(-size * bets) for size in sizes.tolist()])
    )
