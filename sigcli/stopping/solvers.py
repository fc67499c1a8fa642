"""The primal and dual solvers, and how they plan a job."""

import math
from abc import abstractmethod
from dataclasses import replace
from typing import Literal

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid
from sigcli.core.noise import Stream
from sigcli.core.progress import Progress
from sigcli.data.dataset import DataSet
from sigcli.data.independence import refuse_foresight
from sigcli.models.base import Model, TradedModel
from sigcli.solving.approximators.base import Approximator, Basis, Network
from sigcli.solving.approximators.linear import Linear
from sigcli.solving.approximators.mlp import MLP
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.job import MAX_DEFAULT_STEPS, Job, Solver
from sigcli.solving.memory import with_memory
from sigcli.stopping.budget import fit_within_budget
from sigcli.stopping.chain import Chain
from sigcli.stopping.contracts.checks import check_choices
from sigcli.stopping.contracts.instrument import Instrument
from sigcli.stopping.contracts.options import Contract
from sigcli.stopping.effort import NETWORK_STATES, first_effort, sized
from sigcli.stopping.estimators.sensitivities import bumps
from sigcli.stopping.grids import second_setup
from sigcli.stopping.layout import Layout, StoppingSetup, market_of
from sigcli.stopping.learners.encoder import Martingale, step_noise
from sigcli.stopping.learners.pooling import view_of
from sigcli.stopping.rule import StoppingRule
from sigcli.stopping.steps import planned_grid
from sigcli.stopping.survey import reversion_speed, surveyed

DEFAULT_DEPTH = 2
FEW_ASSETS = 8
"""More are always seen through a view."""
BASIS_LEADERS = 4
"""One step's paths cannot teach a regression the terms of assets that rarely matter."""
MAX_FEATURES = 1100
HEDGING_STEPS = 50
"""A martingale needs this many steps to be tight, however few the dates. Where steps are part of
the contract, both solvers take the same."""
REVERSION_STEPS = 4
"""In the time that a price takes to revert. With fewer, what dates cost an American falls more
slowly than `grid_bias` assumes."""
NETWORK_PATHS = 16384
"""Without a martingale, a network needs this many training paths to beat a regression."""
MOST_UNIT_SPREAD = 1.5
"""One fit cannot serve strikes of which the highest is over twenty times the lowest."""
CHAIN_EFFORT = 3
"""By default, a whole chain gets the paths of this many single strikes."""


class StoppingSolver(Solver):
    has_budget = True
    layout_type = Layout

    @property
    @abstractmethod
    def increments(self) -> Martingale: ...

    def describe(self, setup: StoppingSetup) -> str:
        plain = " with α·ΔW" if self.increments == "brownian" else ""
        return f"{self.label()}{plain} ({setup.approximator.label()})"

    def plan(self, job: Job) -> StoppingSetup:
        return self._plan(job, None)

    def build(self, setup: StoppingSetup) -> StoppingRule:
        return StoppingRule(setup, Chain(setup, self.increments))

    def fit_rule(self, rule: StoppingRule, progress: Progress) -> LearningCurve:
        best = fit_within_budget(rule.module, self._plan, progress)
        rule.setup, rule.module = best.chain.setup, best.chain
        rule.features = best.chain.valuers[0].encoder.features
        return best.curve

    def _plan(self, job: Job, effort: float | None) -> StoppingSetup:
        chain, hedged = job.payoff_as(Instrument), self.increments != "none"
        setup = self._surveyed(job.model_copy(update={"payoff": chain.middle()}))
        effort = effort or first_effort(setup)
        for strike in chain.strikes:
            replace(setup, payoff=chain.at_strike(strike)).check()
        for key in setup.sensitivities:
            bumps(setup, key)
        if hedged and (second := second_setup(setup)):
            second.sampler.check_memory(
                f"steps={setup.grid.steps}, and {second.fine_grid.steps} to measure their cost"
            )
        if (size := len(setup.signature.words)) > MAX_FEATURES:
            raise InputError(
                f"signature.depth={setup.signature.depth}: gives a rule {size:,} terms, past the "
                f"limit of {MAX_FEATURES:,}; use a lower depth or fewer signature.channels"
            )
        if not chain.strikes:
            return replace(sized(setup, self.increments, effort), job=job)

        scales = isinstance(job.model, TradedModel) and job.model.scalable
        one_fit = scales and chain.scales_with_strike and setup.signature.with_state
        one_fit = one_fit and chain.unit_spread <= MOST_UNIT_SPREAD
        share = min(CHAIN_EFFORT / len(chain.strikes), 1)
        setup = sized(setup, self.increments, effort if one_fit else effort * math.sqrt(share))
        test = setup.paths.count(Stream.TEST)
        if job.paths.test is None and isinstance(job.model, Model):
            test = math.ceil(share * test / 2048) * 2048
        paths = setup.paths.model_copy(update={"test": test})
        layout = replace(setup.layout, one_fit=one_fit)
        return replace(setup, payoff=chain, paths=paths, layout=layout, job=job)

    def _surveyed(self, job: Job) -> StoppingSetup:
        """With its steps, its features and its kind of approximator, from a few of its paths."""
        contract, hedged = job.payoff_as(Instrument), self.increments != "none"
        least = HEDGING_STEPS if hedged or contract.watches_steps else 1
        grid = self._american_grid(job) if contract.is_american else planned_grid(job, least)
        has_view = _needs_a_view(job, contract)
        depth = 0 if has_view else DEFAULT_DEPTH
        signature = job.signature.with_defaults(depth=depth, with_state=True, kind="signature")
        setup: StoppingSetup = job.on(grid).setup(contract, grid.steps, signature, Linear())
        example = setup.sampler.example(16)
        contract.check_start(market_of(setup, example.channels).prices)
        if hedged and example.innovations is None:
            raise InputError(
                f"solver=dual: needs the innovations of each step, and model={job.model.label()} "
                "has none; use solver=primal for the lower bound"
            )
        _refuse_foresight(job, setup)
        if not contract.trusted:
            check_choices(contract, market_of(setup, setup.sampler.example(64).channels))

        setup = surveyed(setup)
        layout = replace(setup.layout, view=view_of(setup, self.increments) if has_view else None)
        # The source texts' methods have no state features, and stay as they are.
        by_default = job.signature.fading is None and setup.signature.with_state
        stateless = not (
            setup.signature.with_state
            and contract.state(example.channels[:, : job.model.underlyings], setup.fine_grid)
        )
        setup = with_memory(
            replace(setup, layout=layout), by_default, reward=stateless and not layout.memoryless
        )

        approximator = job.approximator or self._first_learner(setup)
        kind = job.signature.kind or (
            "logsignature" if isinstance(approximator, Network) else "signature"
        )
        signature = setup.signature.model_copy(update={"kind": kind})
        if layout.view and isinstance(approximator, Basis):
            layout = replace(layout, view=replace(layout.view, leaders=BASIS_LEADERS))
        setup = replace(setup, approximator=approximator, signature=signature, layout=layout)
        if hedged:
            terms, normals = step_noise(setup, setup.model, example, self.increments)
            counts = {
                "terms": terms.shape[1],
                "normals": normals.shape[1],
                "innovations": example.sources,
            }
            setup = replace(setup, layout=replace(layout, **counts))  # type: ignore[arg-type]
        return setup

    def _first_learner(self, setup: StoppingSetup) -> Approximator:
        """A regression's splines follow one variable, and one step's paths cannot teach it the
        hedge of rare jumps, be they of the price or of the value."""
        if len(setup.payoff.states_on(setup.grid)) > NETWORK_STATES:
            return Linear()
        if self.increments == "none":
            train = setup.with_paths(2**30, 2, 2).independent_paths(Stream.TRAIN)
            if train < NETWORK_PATHS:
                return Linear()
        elif getattr(setup.model, "jumps", False) or setup.payoff.jumps(setup.grid):
            return MLP()
        is_simple = setup.features(1, words=()).states == 1 and not setup.signature.fading
        return Linear() if is_simple else MLP()

    def _american_grid(self, job: Job) -> Grid:
        grid, contract = planned_grid(job, 1), job.payoff_as(Instrument)
        signature = job.signature.with_defaults(depth=0, with_state=True, kind="signature")
        # Steps that are too long for the reversion also hide how fast it is.
        while isinstance(job.model, Model):
            speed = reversion_speed(job.on(grid).setup(contract, grid.steps, signature, Linear()))
            if (needed := REVERSION_STEPS * speed * job.horizon) <= grid.steps:
                break
            if job.steps or job.step_times or needed > MAX_DEFAULT_STEPS:
                raise InputError(
                    "payoff.exercise_dates=american: prices revert between the steps; set steps "
                    f"to at least {math.ceil(needed)}, or give a count or a list of dates"
                )
            grid = planned_grid(job, math.ceil(1.05 * needed))
        return grid


def _needs_a_view(job: Job, contract: Instrument) -> bool:
    """A view may miss what matters where the classes do not say that it is all there is, and a
    basis needs its splines. Then a few assets are seen apart."""
    is_enough = job.model.sufficient_state and contract.follows_price
    most = 1 if is_enough and not isinstance(job.approximator, Basis) else FEW_ASSETS
    return job.model.underlyings > most and job.signature.with_state is not False


def _refuse_foresight(job: Job, setup: StoppingSetup) -> None:
    is_option = isinstance(setup.payoff, Contract) and job.signature.channels is None
    if isinstance(job.model, DataSet) and is_option and not setup.overlap:
        sample = setup.sampler.example(min(job.model.size, 4096)).channels.double().numpy()
        refuse_foresight(sample, setup.channel_names, job.model.underlyings)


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
