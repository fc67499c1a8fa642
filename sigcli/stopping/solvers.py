"""The primal and dual solvers, and their defaults."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Any, Literal

import torch

from sigcli.core.checks import is_users
from sigcli.core.dates import YEAR
from sigcli.core.errors import InputError
from sigcli.core.grid import fewest_steps
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.data.dataset import DataSet
from sigcli.data.independence import refuse_foresight
from sigcli.models.base import Model
from sigcli.models.mean_reverting import MeanReverting
from sigcli.solving.approximators.base import Approximator, Basis, Network
from sigcli.solving.approximators.linear import Linear
from sigcli.solving.approximators.mlp import MLP
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.features import Encoding
from sigcli.solving.job import MAX_DEFAULT_STEPS, Job, Solver
from sigcli.solving.memory import with_memory
from sigcli.solving.payoff import event_times
from sigcli.solving.setup import Setup
from sigcli.stopping.bounds import validate
from sigcli.stopping.chain import ChainRule
from sigcli.stopping.exercise import StoppingSetup, underlying_of
from sigcli.stopping.grid_bias import second_grid
from sigcli.stopping.increments import Martingale, step_noise
from sigcli.stopping.network import NetworkValuer, batch_paths, first_grid
from sigcli.stopping.options import BasketCall, Contract, Option
from sigcli.stopping.payoffs import StoppingPayoff
from sigcli.stopping.pooling import PooledNetwork, PooledRegression, pooling_of
from sigcli.stopping.refitting import tighten
from sigcli.stopping.regression import RegressionValuer
from sigcli.stopping.rights import Rights
from sigcli.stopping.rule import StoppingRule
from sigcli.stopping.sensitivities import bumps
from sigcli.stopping.survey import survey
from sigcli.stopping.valuer import Valuer

DEFAULT_DEPTH = 2
FEW_ASSETS = 8
"""More are always pooled."""
POOLED_UPDATES = 8000
"""Over the root of the assets. Each makes a path dearer, and the value of all smoother."""
LEAST_POOLED_UPDATES = 800
CROWD = 50
"""With more assets, paths are so dear that a fit is checked, and `primal` scored, on fewer."""
MAX_FEATURES = 1100
MAX_CLAIMS = 500
HEDGING_STEPS = 50
"""A martingale needs this many steps to be tight, however few the dates. Where steps are part of
the contract, both solvers take the same."""
AMERICAN_STEPS = 100
"""So many dates stand in for exercise at any time, and more beyond two years."""
MOST_AMERICAN_STEPS = 400
REVERSION_STEPS = 4
"""In 1 / speed years. With fewer, the dates' cost falls more slowly than `grid_bias` assumes."""
SIGNATURE_CLIP = 5.0
"""Signature terms are polynomials of the path; one outlier should not set their coefficients."""
NETWORK_PATHS = 16384
"""Without a martingale, a network needs so many training paths to beat a regression. With one, a
regression in several variables has too many coefficients to be stable on few paths."""
CHAIN_EFFORT = 3
"""By default, a whole chain is scored on as many paths as so many single strikes."""
HEDGED_PATHS = 3 * 2**14
"""The training paths of a regression with a martingale."""
HELD_NUMBERS = 2**27
"""A bound on the training set that a regression holds by default."""


class StoppingSolver(Solver):
    @property
    @abstractmethod
    def increments(self) -> Martingale: ...

    def describe(self, setup: StoppingSetup) -> str:
        plain = " with α·ΔW" * (self.increments == "brownian")
        return f"{self.label()}{plain} ({setup.approximator.label()})"

    def plan(self, job: Job) -> StoppingSetup:
        payoff, hedged = job.payoff_as(StoppingPayoff), self.increments != "none"
        if job.signature.refinement != 1:
            raise InputError(
                f"signature.refinement={job.signature.refinement}: must be 1 for stopping, where "
                "`steps` sets the grid that the signature sees"
            )
        if isinstance(payoff, Option) and payoff.strikes:
            return self._plan_chain(job, payoff)
        least = HEDGING_STEPS if hedged or payoff.watches_steps else 1
        steps = _american_steps(job) if payoff.is_american else job.steps_for(least)
        pooling = self._pooling(job, payoff, steps)
        depth = 0 if pooling else DEFAULT_DEPTH
        signature = job.signature.with_defaults(depth=depth, with_state=True)
        setup = job.setup(payoff, steps, signature.with_defaults(kind="signature"), Linear())
        payoff.check_start(underlying_of(setup, setup.sampler.example(16).channels))
        if (
            isinstance(job.model, DataSet)
            and isinstance(payoff, Contract)
            and job.signature.channels is None
            and not setup.overlap
        ):
            sample = setup.sampler.example(min(job.model.size, 4096)).channels.double().numpy()
            refuse_foresight(sample, setup.channel_names, job.model.underlyings)
        if hedged and setup.sampler.example().innovations is None:
            raise InputError(
                f"solver=dual: needs the innovations of each step, and model={job.model.label()} "
                "has none; use solver=primal for the lower bound"
            )
        # The source texts' methods have no state features, and stay as they are.
        by_default = job.signature.fading is None and setup.signature.with_state
        found = survey(setup)
        powers = (0.0,) * (setup.model.underlyings * found.pop("logarithmic", False))
        encoding = Encoding(powers, found.pop("bounded", False))
        setup = replace(setup, layout=found | pooling, encoding=encoding)
        setup = with_memory(setup, by_default, reward=_reward_remembers(setup))
        states, layout = setup.features(every=1, words=()).states, setup.layout
        signature = signature.model_copy(update={"fading": setup.signature.fading})
        # The past counts as several variables.
        variables = states + len(setup.signature.fading or ())
        train = int(setup.with_paths(2**30, 2, 2).independent_paths(Stream.TRAIN))
        jumps = hedged and isinstance(job.model, Model) and job.model.jumps
        is_simple = (variables == 1 and not jumps) or (not hedged and train < NETWORK_PATHS)
        approximator = job.approximator or (Linear() if is_simple else MLP())
        is_network = isinstance(approximator, Network)
        signature = signature.with_defaults(kind="logsignature" if is_network else "signature")
        setup = replace(job.setup(payoff, steps, signature, approximator), encoding=setup.encoding)
        setup = replace(setup, layout=self.noise_layout(setup) | layout | {"clip": SIGNATURE_CLIP})
        if (claims := _claims(setup)) > MAX_CLAIMS:
            raise InputError(
                f"payoff.rights={payoff.rights} and payoff.waiting={payoff.waiting:g}: the rights "
                f"times the dates in one wait come to {claims:,}, past the limit of {MAX_CLAIMS}; "
                "use fewer rights or fewer payoff.exercise_dates"
            )
        for key in setup.sensitivities:
            bumps(setup, key)
        if hedged and (grid := second_grid(setup)):
            replace(setup, grid=grid).sampler.check_memory(
                f"steps={steps}, and {grid.steps} to measure their cost"
            )
        if (size := len(setup.signature.words)) > MAX_FEATURES:
            raise InputError(
                f"signature.depth={signature.depth}: gives a rule {size:,} terms, past the "
                f"limit of {MAX_FEATURES:,}; use a lower depth or fewer signature.channels"
            )
        if isinstance(approximator, Network):
            return self._plan_network(setup, approximator, variables)
        return self._plan_regression(setup, approximator, 2 if pooling else states)

    def _pooling(self, job: Job, payoff: StoppingPayoff, steps: int) -> dict[str, Any]:
        """The layout's `pooling`, or nothing if the rule is to see each asset apart."""
        assets, model = job.model.underlyings, job.model
        # A view may miss what matters in a file or a user's class, and a basis needs its splines.
        is_known = isinstance(model, Model) and not is_users(model) and not is_users(payoff)
        most = 1 if is_known and not isinstance(job.approximator, Basis) else FEW_ASSETS
        if assets <= most or job.signature.with_state is False:
            return {}
        signature = job.signature.with_defaults(depth=0, with_state=True, kind="signature")
        setup = job.setup(payoff, steps, signature, Linear())
        return {"pooling": pooling_of(setup, self.increments)}

    def noise_layout(self, setup: Setup[Any]) -> dict[str, Any]:
        with_extras = _valuer(setup).with_extras
        noise = step_noise(setup, setup.sampler.example(), self.increments, with_extras)
        return {"terms": noise.terms.shape[1], "normals": noise.normals.shape[1]}

    def _plan_chain(self, job: Job, payoff: Option) -> StoppingSetup:
        if job.signature.with_state is False:
            raise InputError(
                "signature.with_state=false: a signature alone cannot tell a chain's strikes "
                "apart; leave it true, or sweep over payoff.strike with -m"
            )
        if job.sensitivities:
            raise InputError(
                "sensitivities: need a fit for each strike; sweep over payoff.strike with -m"
            )
        setup = self.plan(job.model_copy(update={"payoff": payoff.fitted()}))
        payoff.check(setup.model, setup.grid)
        share = min(CHAIN_EFFORT / len(payoff.strikes), 1)
        test = job.paths.test or math.ceil(share * setup.paths.count(Stream.TEST) / 2048) * 2048
        return replace(
            setup,
            payoff=payoff,
            paths=setup.paths.model_copy(update={"test": test}),
            layout=setup.layout | {"unit_spread": payoff.unit_spread},
        )

    def _plan_network(self, setup: StoppingSetup, network: Network, states: int) -> StoppingSetup:
        hedged = self.increments != "none"
        rows = setup.grid.steps // (1 if hedged else setup.payoff.schedule(setup.grid).stride)
        # A basket's assets act nearly as one.
        states -= (setup.model.underlyings - 1) * isinstance(setup.payoff, BasketCall)
        # A value of one or two variables is learnt sooner, and noisy targets repay less training.
        # Jumps and the small stakes of exercise on each step ask for two scales at once.
        is_hard = states > 2 or (setup.payoff.is_american and getattr(setup.model, "jumps", False))
        is_full = self.increments == "full"
        first = first_grid(setup) if hedged else None
        if is_full:
            # An update on a coarser first grid teaches more.
            updates = (1500 if first else 2400) if is_hard else 1200
        else:
            updates = 3600 if hedged and is_hard else 2400
        if "pooling" in setup.layout:
            affordable = round(POOLED_UPDATES / math.sqrt(setup.model.underlyings))
            updates = min(updates, max(affordable, LEAST_POOLED_UPDATES))
        rate = 0.018 if is_full else 0.005
        network = network.with_defaults(width=64, layers=3, updates=updates, learning_rate=rate)
        assert network.updates
        setup.hardware.require(*network.training_memory(rows * batch_paths(rows)))
        # Extrapolating from a second grid multiplies the sampling error.
        test = (3 * 2**14 if second_grid(setup) else 2**15) if hedged else 2**19
        test //= 4 if hedged and _keeps_a_calendar(setup) else 1
        train = network.updates * batch_paths(first.steps if first else rows)
        validation = 1024 if hedged else 2**14
        if setup.model.underlyings > CROWD:
            validation, test = (validation // 2, test) if hedged else (validation // 4, test // 4)
        return replace(setup, approximator=network).with_paths(
            train, validation, _thinned(test, setup)
        )

    def _plan_regression(
        self, setup: StoppingSetup, basis: Approximator, states: int
    ) -> StoppingSetup:
        hedged = self.increments != "none"
        if isinstance(basis, Linear):
            train = setup.with_paths(2**30, 2, 2).paths.count(Stream.TRAIN)
            # A noisy target supports fewer splines than one that the martingale has cleaned.
            finest = max(min(train, _thinned(HEDGED_PATHS, setup)) // 512, 64)
            knots = (finest if states == 1 else 64) if self.increments == "full" else 8
            # Each cell needs its paths.
            knots = min(max(knots // max(states, 1), 4), train // (16 if hedged else 512))
            basis = basis.with_defaults(knots=knots)
        setup = replace(setup, approximator=basis)
        with torch.random.fork_rng(devices=[]):
            rule = _valuer(setup)(setup, self.increments)
        assert isinstance(rule, RegressionValuer)
        room = int(setup.hardware.budget_bytes() // rule.bytes_per_training_path)
        affordable = max(min(HELD_NUMBERS // rule.stored_per_path, room) // 1024, 4) * 1024
        train, test = (HEDGED_PATHS, 2**16) if hedged else (2**18, 2**20)
        if hedged and _keeps_a_calendar(setup):
            train, test = train // 2, test // 2
        train, test = min(_thinned(train, setup), affordable), _thinned(test, setup)
        setup = setup.with_paths(train, 4096 if hedged else 2**15, test)
        train = setup.paths.count(Stream.TRAIN)
        setup.hardware.require(
            train * rule.bytes_per_training_path,
            f"paths.train={train}",
            "a regression holds them all at once, so use fewer",
        )
        return setup

    def build(self, setup: StoppingSetup) -> StoppingRule:
        payoff, kind = setup.payoff, StoppingRule
        if isinstance(payoff, Option) and payoff.strikes:
            payoff, kind = payoff.fitted(), ChainRule
        valuer = _valuer(setup)(replace(setup, payoff=payoff), self.increments)
        return kind(setup, valuer, valuer.features)

    def fit_rule(self, rule: StoppingRule, progress: Progress) -> LearningCurve:
        curve = rule.module.fit(progress)
        validate(rule.module.eval())
        if target := rule.setup.target_gap:
            curve = tighten(rule.module, target, progress) or curve
            rule.setup.layout.update(rule.module.setup.layout)
        return curve


def _american_steps(job: Job) -> int:
    least = max(AMERICAN_STEPS, min(round(AMERICAN_STEPS / 2 * job.horizon), MOST_AMERICAN_STEPS))
    speed = job.model.speed if isinstance(job.model, MeanReverting) else 0
    needed = math.ceil(REVERSION_STEPS * speed * job.horizon)
    if needed > (job.steps or MAX_DEFAULT_STEPS):
        raise InputError(
            f"payoff.exercise_dates=american: with model.speed={speed:g}, prices revert between "
            f"the steps; set steps to at least {needed}, or give a count or a list of dates"
        )
    # `apply` needs a step for each day's close.
    times = [1 / YEAR, *event_times(job.model, job.payoff, job.horizon)]
    daily = (job.valuation_date and fewest_steps(times, job.horizon)) or 1
    return job.steps_for(max(least, needed), daily if daily <= MOST_AMERICAN_STEPS else 1)


def _claims(setup: StoppingSetup) -> int:
    payoff = setup.payoff
    return Rights(payoff.schedule(setup.grid), payoff.rights, payoff.waiting, european=False).claims


def _thinned(paths: int, setup: StoppingSetup) -> int:
    """Each claim costs as much again, while a sum over many rights is the steadier for it."""
    return max(paths // max(_claims(setup) // 8, 1) // 1024 * 1024, min(paths, 8192))


def _keeps_a_calendar(setup: StoppingSetup) -> bool:
    """Whether uneven times force many steps. They make the hedge finer and each path dearer, so
    fewer paths do."""
    grid = setup.grid
    is_uneven = setup.model.event_times(grid.horizon) or not setup.payoff.schedule(grid).is_even
    return bool(is_uneven) and grid.steps > 2 * HEDGING_STEPS


def _reward_remembers(setup: StoppingSetup) -> bool:
    """Whether it changes with a path's past, and the payoff gives no state features for that."""
    payoff, grid = setup.payoff, setup.grid
    if setup.signature.with_state and not is_users(payoff):
        return False
    underlying = underlying_of(setup, setup.sampler.example(64).channels)
    if setup.signature.with_state and payoff.state(underlying, grid):
        return False
    rewards, dates = payoff.path_reward(underlying, grid), payoff.schedule(grid).steps
    for step in {dates[len(dates) // 2], dates[-1]}:
        other_past = torch.cat([underlying[:step].roll(1, dims=2), underlying[step:]])
        if not payoff.path_reward(other_past, grid)[step].allclose(rewards[step]):
            return True
    return False


def _valuer(setup: StoppingSetup) -> type[Valuer]:
    if isinstance(setup.approximator, Network):
        return PooledNetwork if "pooling" in setup.layout else NetworkValuer
    return PooledRegression if "pooling" in setup.layout else RegressionValuer


class Primal(StoppingSolver):
    """Longstaff and Schwartz's lower bound. It needs only paths."""

    @property
    def increments(self) -> Martingale:
        return "none"


class Dual(StoppingSolver):
    """Both bounds, from a martingale in the model's innovations."""

    gives_both_bounds = True

    martingale: Literal["full", "brownian"] = "full"
    """`full` uses all of the model's innovations, and `brownian` keeps to α·ΔW."""

    @property
    def increments(self) -> Martingale:
        return self.martingale
