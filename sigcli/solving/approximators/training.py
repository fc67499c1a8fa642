"""Stochastic descent with validation and early stopping, for stopping rules and policies alike."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from sigcli.core.errors import NumericalError
from sigcli.core.progress import Progress
from sigcli.solving.approximators.soap import OptimiserSettings, Soap

Sample = tuple[Tensor, ...]
"""Tensors with paths along their last axis."""
LearningCurve = list[tuple[int, float]]
"""The validation score after each of several numbers of updates."""

MAX_EPOCHS = 20
VALIDATIONS = 10
WARM_UP = 0.02


@dataclass(frozen=True)
class Training:
    updates: int
    learning_rate: float
    batch_paths: int
    optimiser: OptimiserSettings = OptimiserSettings()  # noqa: RUF009
    validations: int = VALIDATIONS
    """Fewer will do on fresh paths, which cannot be learnt by heart."""

    @staticmethod
    def paths_for(samples: int, steps: int) -> int:
        """The size of a minibatch with about `samples` path-steps: a power of two, at least 8."""
        return 1 << max(round(math.log2(samples / steps)), 3)

    def limited_to(self, paths: int) -> "Training":
        """No more than MAX_EPOCHS passes over the training paths, after which it only memorises."""
        batch_paths = min(self.batch_paths, paths)
        updates = min(self.updates, MAX_EPOCHS * (paths // batch_paths))
        validations = VALIDATIONS if updates * batch_paths > paths else self.validations
        return replace(self, updates=updates, batch_paths=batch_paths, validations=validations)

    def rate(self, update: int) -> float:
        """A short ramp up, then a straight line down to zero."""
        ramp = update / max(WARM_UP * self.updates, 5)
        return self.learning_rate * min(ramp, 1 - (update - 1) / self.updates)


class Gradient(ABC):
    """A loss that gives its own gradient. Its `parameters` share their memory with the module's."""

    parameters: list[Tensor]

    @abstractmethod
    def set(self, *minibatch: Tensor) -> None:
        """Fill their `grad`."""


def train(
    module: nn.Module,
    epoch: Callable[[], Iterable[Sample]],
    loss: Callable[..., Tensor] | Gradient,
    validate: Callable[[], Tensor] | None,
    training: Training,
    progress: Progress,
    scale: float = 0.0,
) -> LearningCurve:
    """Minimise `loss(*minibatch)`, and leave `module` in its last state that validated well.

    `epoch()` streams the training set, and `validate()` scores each validation path, lower being
    better. Without it, the last state stays. `loss` must not wait for the device. `scale` is a
    typical size of a score, since the first may be 0.

    The early stop is chosen in hindsight. While the learning rate is high the score wanders, and
    several rises in a row say nothing about overfitting.
    """
    optimizer = Soap(
        loss.parameters if isinstance(loss, Gradient) else module.parameters(), training.optimiser
    )
    rate = next(module.parameters()).new_zeros(())

    def descend(*minibatch: Tensor) -> None:
        if isinstance(loss, Gradient):
            loss.set(*minibatch)
        else:
            module.zero_grad()
            loss(*minibatch).backward()
        optimizer.step(rate)

    # A CUDA graph cannot hold a loss that is computed on the processor.
    step = _Replayed(descend) if rate.is_cuda and not isinstance(loss, Gradient) else descend
    minibatches = _minibatches(epoch, training.batch_paths)
    curve: LearningCurve = []
    kept: Tensor | None = None
    for update in range(training.updates + 1):
        if update:
            rate.fill_(training.rate(update) * optimizer.bias_correction(update))
            step(*next(minibatches))
            if update % training.optimiser.refresh_every == 0 or update in (2, 5, 10, 20):
                optimizer.refresh()
                progress("training", update / training.updates)
        if validate is None or (
            update % math.ceil(training.updates / training.validations)
            and update < training.updates
        ):
            continue
        with torch.no_grad():
            scores = validate().double()
        curve.append((update, float(scores.mean())))
        _check_convergence(curve, training, scale)
        if kept is None or not _clearly_positive(scores - kept):
            kept, kept_state = scores, copy.deepcopy(module.state_dict())
    if kept is not None:
        module.load_state_dict(kept_state)
    return curve


def _clearly_positive(differences: Tensor) -> bool:
    """Later states have seen more data, so noise alone should not bring back an earlier one."""
    return bool(differences.mean() > 2 * differences.std() / math.sqrt(len(differences)))


def _check_convergence(curve: LearningCurve, training: Training, scale: float) -> None:
    (_, first), (update, score) = curve[0], curve[-1]
    if not math.isfinite(first):
        raise NumericalError("the objective is not finite before training: the paths overflow")
    if not math.isfinite(score) or score - first > 1e6 * (max(abs(first), scale) or math.inf):
        raise NumericalError(
            f"training diverged: the validation score went from {first:.4g} to {score:.4g} by "
            f"update {update}; use a learning_rate below {training.learning_rate:g}, or check that "
            "the problem has a finite optimum"
        )


def _minibatches(epoch: Callable[[], Iterable[Sample]], size: int) -> Iterator[Sample]:
    """Exactly `size` paths at a time, in order, however the stream is cut."""
    pending: Sample = ()
    while True:
        for sample in epoch():
            if pending and pending[0].shape[-1]:
                sample = tuple(torch.cat(pair, -1) for pair in zip(pending, sample, strict=True))
            whole = sample[0].shape[-1] // size * size
            for first in range(0, whole, size):
                yield tuple(part[..., first : first + size] for part in sample)
            pending = tuple(part[..., whole:] for part in sample)


class _Replayed:
    """Runs a step as a CUDA graph. Launching its hundreds of small kernels one by one costs more
    than running them."""

    EAGER_CALLS = 3

    def __init__(self, step: Callable[..., None]) -> None:
        self._step, self._calls = step, 0
        self._inputs: Sample = ()
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self, *inputs: Tensor) -> None:
        self._calls += 1
        if self._calls <= self.EAGER_CALLS:
            return self._step(*inputs)
        if not self._inputs:
            self._inputs = tuple(part.clone() for part in inputs)
            with torch.cuda.graph(self._graph):
                self._step(*self._inputs)
        for fixed, part in zip(self._inputs, inputs, strict=True):
            fixed.copy_(part)
        return self._graph.replay()
