"""What every family of problems stands behind."""

import copy
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from numpy.typing import NDArray
from torch import Tensor, nn

from sigcli.core.batch import Batch
from sigcli.core.errors import InputError
from sigcli.core.figures import Figures
from sigcli.core.progress import Progress
from sigcli.solving.approximators.training import LearningCurve
from sigcli.solving.features import Features
from sigcli.solving.payoff import Payoff
from sigcli.solving.sampler import Sampler
from sigcli.solving.scoring import Evaluation
from sigcli.solving.setup import Setup

PayoffT = TypeVar("PayoffT", bound=Payoff)
ModuleT = TypeVar("ModuleT", bound=nn.Module)


class References(NamedTuple):
    """What is known of a case beforehand. See `Payoff.references`."""

    exact: dict[str, float]
    published: dict[str, float]
    optimal: NDArray[Any] | None = None
    """What the best rule does on the first test paths, for the figures."""


class Answers(NamedTuple):
    """What a rule does along some paths."""

    steps: list[int]
    """The simulated steps on which it acts."""
    columns: dict[str, NDArray[Any]]
    """Each is (len(steps), paths), of numbers or of words."""
    given: tuple[str, ...] = ()
    """The columns that need no fit, and so stay where a path is unlike the training paths."""
    cumulative: bool = False
    """Whether each row builds on the answers before it."""


class Rule(ABC, Generic[PayoffT, ModuleT]):
    """A function of a path's features, and the way in which it is scored, applied and shown.

    All its fitted numbers, those of `features` too, are in `module.state_dict()`.
    """

    acts_at_horizon: ClassVar[bool] = True
    """If not, the next window of a history starts on the last row of this one."""

    def __init__(self, setup: Setup[PayoffT], module: ModuleT, features: Features) -> None:
        self.setup, self.module, self.features = setup, module, features

    @abstractmethod
    def evaluate(self, progress: Progress) -> Evaluation:
        """Estimates from the test paths, with the rule frozen."""

    @abstractmethod
    def apply(self, channels: Tensor) -> Answers:
        """From (simulated steps + 1, channels, paths). No answer may depend on later steps."""

    @property
    def training_sampler(self) -> Sampler:
        return self.setup.sampler

    def outcomes(self, batch: Batch) -> dict[str, Tensor]:
        """What comes of the rule on each path."""
        raise InputError(f"payoff={self.setup.payoff.label()}: its rule reports no outcomes")

    def boundary(self) -> dict[str, NDArray[Any]]:
        """The columns of a table that shows where the rule changes its decision."""
        raise InputError(f"payoff={self.setup.payoff.label()}: has no exercise boundary")

    def figures(self, curve: LearningCurve, references: References) -> Figures:
        return {}

    def check_serves(self, setup: Setup[PayoffT]) -> None:
        """Raise an `InputError` if the rule cannot be scored under these settings."""

    def under(self, setup: Setup[PayoffT]) -> Self:
        """A copy for other paths and hardware. Its features keep the model of the fit."""
        rule = copy.deepcopy(self)
        rule.setup, rule.features.signature = setup, setup.signature
        dtype = getattr(rule.module, "required_dtype", setup.hardware.torch_dtype)
        rule.module.to(setup.hardware.device, dtype)
        return rule
