"""A job as the user states it, and the solver interface that turns it into a fitted rule."""

import math
import pkgutil
from abc import abstractmethod
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

import torch
from pydantic import AfterValidator, BeforeValidator, model_validator

from sigcli.core.checks import blaming
from sigcli.core.curve import checked
from sigcli.core.dates import OR_DATE, Date, Time
from sigcli.core.errors import InputError
from sigcli.core.grid import Grid, fewest_steps
from sigcli.core.hardware import Hardware
from sigcli.core.numbers import Range
from sigcli.core.progress import Progress
from sigcli.core.settings import Positive, Settings, Steps, within
from sigcli.data.dataset import DataSet
from sigcli.models.base import Model, TradedModel
from sigcli.models.checks import PATHS, check_model
from sigcli.solving.approximators.base import Approximator
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.features import SettledSignature, Signature
from sigcli.solving.objectives import Objective
from sigcli.solving.payoff import Payoff, even_steps_for, event_times
from sigcli.solving.rule import Rule
from sigcli.solving.sampler import Paths, Sampler
from sigcli.solving.setup import Setup

PayoffT = TypeVar("PayoffT", bound=Payoff)

MAX_DEFAULT_STEPS = 2000
"""Times that need more steps to be met are more likely rounded than meant."""
LOOSE = 0.004
"""From this accuracy on, a price starts with half the steps that its model asks for."""


def _share(interval: str) -> BeforeValidator:
    return BeforeValidator(Range(interval, "a share: 0.1% is 0.001", is_share=True))


def _model_keys(keys: Any) -> Any:
    keys = [keys] if isinstance(keys, str) else () if keys is None else keys
    if not isinstance(keys, list | tuple):
        raise ValueError("must be a list of the model's keys, such as [volatility,rate]")
    return tuple(dict.fromkeys(str(key).removeprefix("model.") for key in keys))


Accuracy = Annotated[float, _share("(0, 0.2]")]
Sensitivities = Annotated[tuple[str, ...], BeforeValidator(_model_keys)]
Folder = Annotated[Path, AfterValidator(lambda folder: folder.expanduser().resolve())]


class Solver(Settings):
    """A method that fits the rules of one family of problems."""

    gives_both_bounds: ClassVar[bool] = False
    """Whether its rules bracket a price. If not, it refuses the keys that need both bounds."""
    has_gap: ClassVar[bool] = False
    """Whether they have a gap in some other way, which `accuracy` and `target_gap` can aim at."""
    has_budget: ClassVar[bool] = False
    """Whether it settles the steps, the approximator and the paths only as it fits."""
    layout_type: ClassVar[type] = dict
    """The dataclass of its `Setup.layout`, which a stored rule is checked against."""

    def method(self, setup: Setup[Any]) -> str:
        """Its block in a table with the paper's layout."""
        return self.label()

    @abstractmethod
    def plan(self, job: "Job") -> Setup[Any]:
        """Settle the job's defaults, and raise an `InputError` if it cannot be solved."""

    @abstractmethod
    def build(self, setup: Setup[Any]) -> Rule[Any, Any]:
        """The rule before fitting, on the CPU. A stored rule is loaded into this."""

    @abstractmethod
    def fit_rule(self, rule: Any, progress: Progress) -> LearningCurve:
        """Fit `rule` in place, on the training and validation paths of its setup."""

    def adapt_rule(self, rule: Any, start: Any, progress: Progress) -> LearningCurve | None:
        """`fit_rule`, with less work, from the rule of a nearby job. None if that is of no use."""
        return None

    def describe(self, setup: Setup[Any]) -> str:
        """The method, in a few words."""
        return self.label()

    def new_rule(self, setup: Setup[Any]) -> Rule[Any, Any]:
        """`build`, with the job's seed, dtype and device."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(setup.seed)
            return self.build(setup).under(setup)


class Job(Settings):
    """The whole config of one run. A key that is None is left to the solver."""

    model: Model | DataSet
    """The process, or the file, that the paths come from."""
    payoff: Payoff
    """The contract to price, or the problem to solve."""
    claim: Payoff | None = None
    """The option that `payoff=hedge` hedges."""
    objective: Objective | None = None
    """What a control problem minimises of its loss. Left out, the mean, or what suits a hedge."""
    solver: Solver
    """The method that fits the rule."""
    approximator: Approximator | None = None
    """The function of the features that is fitted. Left out, the one that measures best."""
    hardware: Hardware = Hardware()
    """Where the job runs."""
    signature: Signature = Signature()
    """The features that the rule sees."""
    paths: Paths = Paths()
    """The numbers of paths."""
    seed: Annotated[int, within("[0, 1e18]")] = 0
    """Training, validation and test paths are independent streams of it."""
    horizon: Annotated[float, within("[1e-9, 100]", "years"), OR_DATE] = 1.0
    """The final time T, in years. Left out, a list of exercise dates or a file's dates give it."""
    valuation_date: Date | None = None
    """Today's date. With it, any time may be a date such as 2027-01-31. A year has 365 days."""
    steps: Steps | None = None
    """The simulation's steps, on which all exercise dates and cash dividends must fall. Left out,
    enough for those and the model. A contract's are uneven if equal ones would miss those times."""
    step_times: Annotated[tuple[Time, ...], checked("must be a list of times or dates")] | None = (
        None
    )
    """The times at which uneven steps end. Left out, a contract's solver chooses them where equal
    steps would be wasteful."""
    tolerance: Positive | None = None
    """Adds test paths until the standard errors of the main estimates are below it."""
    accuracy: Accuracy | None = None
    """The width of the interval to reach, as a share of the price; for a policy, the gap as a
    share of its cost or risk. The work grows until it is met. Left out, it is fixed."""
    target_gap: Annotated[float, _share("(0, 0.1]")] | None = None
    """Fits on until the gap is at most this share of `upper`, or of a policy's cost."""
    start: Folder | None = None
    """The folder of an earlier job on a nearby problem, whose rule is adapted in place of a new
    fit. Of the jobs of a sweep or a book, the nearest is taken."""
    sensitivities: Sensitivities = ()
    """Keys of the model, such as [volatility,rate]. The price's derivative in each is estimated."""
    exposure: bool = False
    """Whether to write what is left of the contract on each step, as a table and a plot."""
    plots: bool | None = None
    """Whether the job draws its plots. Left out, a single run does and a sweep's jobs do not."""

    @model_validator(mode="before")
    @classmethod
    def _takes_the_solvers_stand_in(cls, keys: dict[str, Any]) -> dict[str, Any]:
        payoff, solver = keys.get("payoff"), keys.get("solver")
        if not (isinstance(payoff, Payoff) and isinstance(solver, Solver)):
            return keys
        if (name := payoff.stand_ins.get(solver.label())) is None:
            return keys
        stand_in, stated = pkgutil.resolve_name(name), solver.model_dump(exclude_defaults=True)
        for key in stated:
            if key not in stand_in.model_fields and stated[key] is not False:
                raise ValueError(
                    f"solver.{key} has no meaning for payoff={payoff.label()}; leave it out"
                )
        shared = stated.keys() & stand_in.model_fields.keys()
        return keys | {"solver": stand_in(**{key: stated[key] for key in shared})}

    @property
    def has_budget(self) -> bool:
        """Whether its amounts of work are settled only as it fits."""
        return self.solver.has_budget or bool(self.accuracy or self.target_gap)

    def payoff_as(self, family: type[PayoffT]) -> PayoffT:
        """The payoff, which must be of the family that the solver takes."""
        if not isinstance(self.payoff, family):
            raise InputError(
                f"solver={self.solver.label()} cannot solve payoff={self.payoff.label()}: it takes "
                f"a {family.__name__}; `sigcli list solver` says which solver takes what"
            )
        return self.payoff

    def with_horizon(self) -> "Job":
        """With the payoff's last date or the span of the file's times, unless the user has set a
        horizon. A history is cut into its windows first."""
        job, steps = self, (self.steps or self.payoff.window_steps) * self.signature.refinement
        if isinstance(self.model, DataSet):
            job = self.model_copy(update={"model": self.model.cut(steps)})
        if "horizon" in self.model_fields_set:
            return job
        horizon = self.payoff.horizon or (isinstance(job.model, DataSet) and job.model.horizon)
        return job.model_copy(update={"horizon": horizon}) if horizon else job

    def with_settled_payoff(self) -> "Job":
        model = self.model
        if isinstance(model, DataSet):
            spots = tuple(model.read(0, 1)[0, : model.underlyings, 0].tolist())
        else:
            spots = model.spots if isinstance(model, TradedModel) else ()
        return self.model_copy(update={"payoff": self.payoff.settled(spots, self.horizon)})

    def stated_grid(self) -> Grid | None:
        """That of `step_times`."""
        if self.step_times is None:
            return None
        grid = Grid.through(self.step_times, self.horizon)
        if self.steps not in (None, grid.steps):
            raise InputError(
                f"steps={self.steps}: step_times has {grid.steps}; leave one of them out"
            )
        return grid

    def on(self, grid: Grid) -> "Job":
        """With this grid's keys. Times that were stated stay as they were."""
        times = self.step_times or grid.ends
        return self.model_copy(update={"steps": grid.steps, "step_times": times})

    def steps_for(self, least: int, multiple: int = 1) -> int:
        """The user's steps, or the file's, or enough for both the model and the solver.

        Each exercise date and cash dividend falls on one of them.
        """
        if grid := self.stated_grid():
            return grid.steps
        if isinstance(self.model, DataSet):
            return self.steps or max(self.model.steps // self.signature.refinement, 1)
        return self.steps or self._meeting_the_times(max(least, self.model_steps), multiple)

    @property
    def model_steps(self) -> int:
        """What the model's scheme needs at first. A budget measures what they cost."""
        assert isinstance(self.model, Model)
        return math.ceil(self.model.least_steps(self.horizon) / (2 if self.is_loose else 1))

    @property
    def is_loose(self) -> bool:
        return self.solver.gives_both_bounds and (self.accuracy or 0) >= LOOSE

    def _meeting_the_times(self, least: int, multiple: int = 1) -> int:
        times = event_times(self.model, self.payoff, self.horizon)
        unit = fewest_steps(times, self.horizon)
        # A count of dates is the user's own choice of that many steps.
        allowed = max(MAX_DEFAULT_STEPS, self.payoff.window_steps)
        if unit is None or (unit > allowed and not self.steps):
            enough = f"only with steps={unit}, which you may set" if unit else "on no even grid"
            raise InputError(
                f"{self.payoff.timed_keys()}, any dated dividends and "
                f"horizon={self.horizon:g}: their times all fall on steps {enough}; or state them "
                "all in whole days, as dates or as in 30/365, with the exercise dates as a list or "
                "as american"
            )
        multiple = math.lcm(multiple, unit)
        return math.ceil(least / multiple) * multiple

    def setup(
        self,
        payoff: PayoffT,
        steps: int,
        signature: Signature,
        approximator: Approximator,
        channel_names: tuple[str, ...] | None = None,
    ) -> Setup[PayoffT]:
        """With a solver's choices, but for the path counts. It is checked, unless it is that of a
        stored rule, which brings its `channel_names`."""
        if self.sensitivities and not self.solver.gives_both_bounds:
            raise InputError(
                f"sensitivities=[{','.join(self.sensitivities)}]: solver={self.solver.label()} "
                "gives none; they need both bounds of a price, as from solver=dual"
            )
        if self.exposure and not self.solver.gives_both_bounds:
            raise InputError(
                f"exposure=true: solver={self.solver.label()} has no value on every path and step; "
                "solver=dual has"
            )
        for key in ("accuracy", "target_gap"):
            if getattr(self, key) and not (self.solver.gives_both_bounds or self.solver.has_gap):
                raise InputError(
                    f"{key}={getattr(self, key):g}: solver={self.solver.label()} has no gap; that "
                    "needs both bounds of a price, as from solver=dual"
                )
        if signature.channels is None:
            signature = signature.with_defaults(channels=self.model.signature_channels)
        half_lives = isinstance(signature.fading, tuple) and signature.fading
        setup = Setup(
            model=self.model,
            payoff=payoff,
            grid=self.stated_grid() or Grid(self.horizon, steps),
            signature=SettledSignature(**dict(signature.model_copy(update={"fading": half_lives}))),
            approximator=approximator,
            paths=self.paths,
            hardware=self.hardware,
            seed=self.seed,
            tolerance=self.tolerance,
            target_gap=self.target_gap,
            accuracy=self.accuracy,
            job=self,
            sensitivities=self.sensitivities,
            exposure=self.exposure,
            channel_names=channel_names or self.model.channel_names,
            claim=self.claim,
            objective=self.objective,
        )
        if channel_names is None:
            setup.check()
        return setup.with_fading() if signature.fading is True else setup

    def check_own_classes(self) -> None:
        """Try the classes that are not `trusted`, so that a mistake names its method."""
        model, payoff = self.model, self.payoff
        if not (model.trusted and payoff.trusted):
            if isinstance(model, DataSet):
                grid = Grid(self.horizon, model.steps)
            elif even_steps_for(model, payoff):
                grid = Grid(self.horizon, self._meeting_the_times(payoff.trial_steps))
            else:
                grid = Grid.through(event_times(model, payoff, self.horizon), self.horizon)
                grid = grid.refined(math.ceil(payoff.trial_steps / grid.steps)).split_first(0.5)
            payoff.check(model, grid)
            if isinstance(model, Model) and not model.trusted:
                check_model(model, grid, self.hardware.torch_dtype)
            batch = Sampler(model, grid, self.paths, self.hardware, 0).example(PATHS)
            payoff.check_on(model, batch.channels, grid)
        if self.objective is not None and not self.objective.trusted:
            with blaming(self.objective, "risk"):
                self.objective.check_methods()
        if self.approximator is not None and not self.approximator.trusted:
            with blaming(self.approximator, "build"), torch.random.fork_rng(devices=[]):
                self.approximator.check_methods()
