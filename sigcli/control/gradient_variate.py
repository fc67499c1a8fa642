"""Control variates for the gradient of a cost in its control."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sigcli.control.problem import ControlSetup
from sigcli.core.batch import Batch
from sigcli.core.linalg import gram, inverse_root, whitening
from sigcli.core.noise import Stream

MOST_SUMS = 64
"""Sums of normals that a gradient is regressed on."""
SLOWNESS = 4
"""In descent, the slopes remember about this many paths for each sum."""
RIDGE = 1e-2
PILOT_PATHS, STEP_RATE = 256, 0.2


class GradientVariate:
    """The part of each step's gradient that is linear in the noise which comes after it.

    No policy can use that part, and near a good one it is most of the gradient. Its product with
    any control that sees only the past has mean zero, so taking it out removes noise and no signal.
    """

    def __init__(self, setup: ControlSetup, controls: int) -> None:
        example, steps = setup.sampler.sample(Stream.TRAIN, 1), setup.grid.steps
        sources = 0 if example.normals is None else example.normals.shape[1]
        blocks = min(max(MOST_SUMS // max(sources, 1), 1), steps)
        self.size = blocks * sources
        step = torch.arange(steps, device=setup.hardware.device)
        block = step * blocks // steps
        members = block.repeat_interleave(setup.signature.refinement) == step[:blocks, None]
        self._sums = nn.functional.normalize(members.to(example.channels), dim=1)
        starts = torch.searchsorted(block, step[:blocks]).repeat_interleave(sources)
        self._later = (step.repeat_interleave(controls)[:, None] <= starts).to(self._sums)
        self._slopes = torch.zeros_like(self._later)

    def noise(self, batch: Batch) -> Tensor:
        """(blocks · sources, paths): the model's normals summed over blocks of steps, which are
        independent standard normals again. Without normals there is none."""
        if batch.normals is None or not self.size:
            return batch.channels[0, :0]
        return (self._sums @ batch.normals.flatten(1)).view(self.size, -1)

    def without(self, noise: Tensor, gradient: Tensor) -> Tensor:
        """What is left of a (steps, controls, paths) gradient."""
        return gradient - (self._slopes @ noise).view(gradient.shape)

    def follow(self, noise: Tensor, gradient: Tensor) -> Tensor:
        """`without`, for a minibatch of descent, from which the slopes then learn."""
        rest = self.without(noise, gradient)
        rate = 1 / (noise.shape[1] + SLOWNESS * len(noise))
        self._slopes.addcmul_(rest.flatten(0, 1).to(noise) @ noise.T, self._later, value=rate)
        return rest

    def fit(self, noise: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        """By least squares on these batches. The noise that is later than a step is a tail of all
        the noise, so one triangular factor serves every step."""
        known = torch.cat(list(noise), 1)
        root = whitening(known.flip(0) @ known.flip(0).T, RIDGE).flip(0, 1)
        pairs = zip(gradients, noise, strict=True)
        cross = torch.stack([g.flatten(0, 1).to(n) @ n.T for g, n in pairs]).sum(0)
        self._slopes = (cross @ root.T * self._later) @ root


class StepVariate:
    """The part of each step's gradient that is linear in that step's own innovations. Where the
    control scales the noise, as a position does, it is most of the gradient."""

    def __init__(self, setup: ControlSetup, controls: int) -> None:
        self._substeps = setup.signature.refinement
        noise = self.noise(setup.sampler.sample(Stream.TRAIN, PILOT_PATHS))
        root = inverse_root(gram(noise) / noise[:, 0].numel(), RIDGE)
        self._inverse = root @ root.T
        self._slopes = root.new_zeros(controls, len(root))

    def noise(self, batch: Batch) -> Tensor:
        """(steps, sources, paths)"""
        assert batch.innovations is not None
        return (
            batch.innovations.reshape(-1, self._substeps, *batch.innovations.shape[1:])
            .sum(1)
            .double()
        )

    def follow(self, noise: Tensor, gradient: Tensor) -> Tensor:
        """As `GradientVariate.follow`. All steps share the slopes."""
        rest: Tensor = gradient - self._slopes @ noise
        white = self._inverse @ noise
        # A minibatch with a rare jump must not overshoot.
        size = (white * noise).sum().clamp(min=noise.numel()) / noise.shape[1]
        self._slopes += STEP_RATE * (rest @ white.mT).sum(0) / size
        return rest
