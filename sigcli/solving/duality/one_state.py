"""The inner problem where the control moves one state, whatever the shape of the costs.

The quantities are the values to come after a control has aimed the state at each of some knots.
Along a path, the least value comes from dynamic programming over the states that can be reached
on it. That is done on two meshes, and what the finer one gains is subtracted once more.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cache, partial
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import torch
from torch import Tensor

from sigcli.solving.approximators.training import Sample
from sigcli.solving.duality import recursion
from sigcli.solving.duality.hindsight import Forecast, Hindsight

MOST_CONTROLS = 3
KNOTS = 17
NEAR, FAR = 8.0, 24.0
"""In spreads of the state: the knots reach as far as it can, if that is not `FAR`, and else `NEAR`.
Beyond them, the penalty goes on in a straight line."""
AT_ONCE = 2**18
"""Entries of a table, which then stays in the cache."""


class Mesh(NamedTuple):
    states: int
    choices: int
    """For each control."""
    reach: float
    """An open range of controls or of states is cut at this multiple of their typical size."""
    core: float = 1.0
    """Choices are evenly spaced up to this multiple, and in equal ratios beyond."""


Solve = Callable[[Mesh], Tensor]

TRAINING = Mesh(KNOTS, 7, 4), Mesh(KNOTS, 4, 4), Mesh(9, 4, 4)
FIRST = Mesh(41, 13, 96), Mesh(41, 8, 96), Mesh(21, 8, 96)
"""For one, two and three controls."""
MOST_REACH, MOST_ENTRIES = 1e30, 5000
"""Past these, a mesh is not widened or refined. Its entries are its states times its choices."""
SLACK, NEGLIGIBLE = 0.2, 1e-5
"""It is refined while it costs the bound more than these shares of the gap and of the value."""
SCOUTING = 5
NO_SHIFT = torch.zeros(1, dtype=torch.float64)
SAFETY = 1.5
"""A mesh errs by at most this multiple of what far finer ones gain. Kinks give a third less."""
WIDENINGS, LOOKOUTS = 4, 100
"""An open range is also tried at 256, 256², … times its width and its resolution, with
so many choices in all."""
LEAST_RATIO = 0.1
"""In a fit, no value counts as less than this share of its forecast."""


class Stage(NamedTuple):
    """What comes of some controls in some states, over one step."""

    known: Tensor
    """The cost that does not depend on the step's noise."""
    aimed: Tensor
    """The next state, but for that noise."""
    later: Tensor
    """The rest of the cost."""
    following: Tensor
    """The next state."""


class OneState(Hindsight):
    """Its course is the policy's (steps + 1, paths) states, its (controls, steps, paths) controls,
    and a (rows, steps, paths) context. Methods get the context with two further axes, for the
    states and the controls that they are asked about, and may rely on broadcasting."""

    footprint, updates, samples = 64, 560, 2**11

    def __init__(
        self, controls: int, bounds: tuple[float, float], degree: int, aversion: float
    ) -> None:
        """Beside the aimed state, the penalty is a polynomial of this `degree` in the control."""
        self.controls, self.bounds, self.aversion = controls, bounds, aversion
        self._further_slack = 0.0
        self.starts_neutral = bool(aversion)
        factors = range(controls)
        self._powers = [
            p for n in range(degree + 1) for p in combinations_with_replacement(factors, n)
        ]
        self._training, self._mesh = TRAINING[controls - 1], FIRST[controls - 1]
        self.size = len(self._powers) * KNOTS

    @abstractmethod
    def stage(self, context: Tensor, states: Tensor, controls: Tensor) -> Stage: ...

    @abstractmethod
    def terminal(self, context: Tensor, states: Tensor) -> Tensor:
        """The final cost, from the last step's context."""

    @abstractmethod
    def allowed(self, context: Tensor, states: Tensor, controls: Tensor) -> Tensor:
        """Controls within their bounds, cut back to what each state allows."""

    @abstractmethod
    def typical_control(self, controls: Tensor) -> tuple[Tensor, Tensor]:
        """The centre and the size of each control, from the policy's."""

    def prepare(self, course: Sample) -> None:
        states, controls, _ = course
        self.middle, self.scale = (x.view(-1, 1, 1, 1, 1) for x in self.typical_control(controls))
        self.centre, self.spread = float(states.mean()), math.inf
        # A poor policy may leave the state at rest, so other controls must show its range.
        low, high = self._reachable(course, reach=1)
        self.spread = float(states.std().maximum((high - low).nan_to_num(0).median() / 24)) + 1e-12
        low, high = self._reachable(course, self._training.reach)
        ends = torch.stack([low.min(), high.max()]) - self.centre
        low, high = self.centre + ends.where(
            ends.abs() <= FAR * self.spread, NEAR * self.spread * ends.sign()
        )
        self.knots = _spaced(low, high, self.centre, self.spread, KNOTS)
        self._set_probes()
        if self.aversion:
            nothing = states.new_zeros(self.size, *controls.shape[1:])
            with self.neutral():
                self.shift = float(self._of_policy(course, self._charges(nothing, nothing)).mean())

    def misses(self, course: Sample, forecast: Forecast) -> Tensor:
        context = course[2][..., None, None]
        steps, paths = context.shape[1:3]
        means, surprises = map(self._at_knots, forecast)
        knots, probes = self.knots[None, None, :, None], self._probes
        # These states lead to the knots, but for a part of the square of the step.
        states = 2 * knots - self.stage(context, knots, probes).aimed
        _, aimed, later, following = self.stage(context, states.clamp(*self.knots[[0, -1]]), probes)
        asked = (following - aimed + knots).expand(steps, paths, KNOTS, -1).contiguous()
        first, last = self.knots[[0, -1], None, None]
        nodes = _spaced(first, last, self.centre, self.spread, self._training.states)
        charges = self._charges(*forecast)
        for part in _parts(steps, paths, self._entries(self._training)):
            found = asked[:, part].flatten(2)
            choices = self._choices(context[:, :, part], nodes[..., None], self._training)
            self._solved(
                context[:, :, part], nodes, choices, charges[:, part], self._training, found
            )
        if self.aversion:
            ratios = asked * self.unit(later - means) - surprises
            misses = (self.aversion * ratios).clamp_(min=LEAST_RATIO).log_() / self.aversion
        else:
            misses = asked + later - means - surprises
        return (misses.flatten(2) @ self._differences).movedim(2, 0)

    def tune(self, course: Sample, forecast: Forecast) -> None:
        charges = self._charges(*forecast)
        ours, solve = self._of_policy(course, charges), cache(partial(self._on, course, charges))
        self._mesh = FIRST[self.controls - 1]
        if math.inf in map(abs, self.bounds):
            self._widen(ours, solve)
        self._refine(ours, solve)

    def values(self, course: Sample, forecast: Forecast) -> tuple[Tensor, Tensor]:
        charges = self._charges(*forecast)
        least = _less_slack(partial(self._on, course, charges), self._mesh)
        return self._of_policy(course, charges), least - self._further_slack

    def _widen(self, ours: Tensor, solve: Solve) -> None:
        """For as long as larger or smaller controls give a clearly lower value."""
        while (mesh := self._mesh).reach / mesh.core < MOST_REACH:
            dense = mesh._replace(choices=max(self._many, mesh.choices))
            narrower = solve(dense._replace(reach=mesh.reach / 4))
            # Meshes of other widths differ in their cells too, but far less than this.
            enough = (ours - narrower).mean().abs() + NEGLIGIBLE * ours.abs().mean()
            wider = (
                dense._replace(reach=mesh.reach * 256**power, core=mesh.core / 256**power)
                for power in range(WIDENINGS)
            )
            found = next((each for each in wider if (narrower - solve(each)).mean() > enough), None)
            if not found:
                return
            self._mesh = found._replace(reach=4 * found.reach)

    def _refine(self, ours: Tensor, solve: Solve) -> None:
        """Doubles the states or the choices, whichever cost the bound more. Two coarse meshes can
        miss a kink alike, so the slack must also cover what far finer ones gain."""
        while True:
            mesh = self._mesh
            finer = (
                mesh._replace(states=4 * mesh.states),
                mesh._replace(choices=max(self._many, 3 * mesh.choices // self.controls)),
            )
            gains = torch.stack([solve(mesh) - solve(each) for each in finer])
            highest = gains.mean(1) + gains.std(1) / len(ours) ** 0.5
            slack = float((solve(mesh) - _less_slack(solve, mesh)).mean())
            needed = float(highest.maximum(SAFETY * highest).sum())
            self._further_slack = max(needed - slack, 0)
            enough = SLACK * (ours - solve(mesh)).mean() + NEGLIGIBLE * ours.abs().mean()
            # A mesh that is too low costs the bound as well.
            by_states, by_choices = gains.mean(1).abs().tolist()
            if by_choices > by_states:
                mesh = mesh._replace(choices=2 * mesh.choices)
            else:
                mesh = mesh._replace(states=2 * mesh.states)
            if (
                not max(needed, slack, by_states + by_choices) > enough
                or self._entries(mesh) > MOST_ENTRIES
            ):
                return
            self._mesh = mesh
            self._training = self._training._replace(
                states=max(min(mesh.states // 3, 3 * KNOTS), KNOTS)
            )

    @property
    def _many(self) -> int:
        return int(LOOKOUTS ** (1 / self.controls))

    def _on(self, course: Sample, charges: Tensor, mesh: Mesh) -> Tensor:
        """Each path's least value on a mesh over the states that it can reach."""
        context, found = course[2][..., None, None], []
        low, high = self._reachable(course, mesh.reach)
        # A kink then lies anywhere in its cell, so the mean error falls steadily with the cells.
        shifts = torch.quasirandom.SobolEngine(2, True, mesh.states).draw(
            len(low[0]), dtype=low.dtype
        )
        shifts = 0.98 * (shifts.T[..., None] - 0.5)
        for part in _parts(context.shape[1], context.shape[2], self._entries(mesh)):
            ends, (first, second) = (low[:, part], high[:, part]), shifts[:, part]
            nodes = _spaced(*ends, self.centre, self.spread, mesh.states, first)
            choices = self._choices(context[:, :, part], nodes[:-1, ..., None], mesh, second)
            found.append(self._solved(context[:, :, part], nodes, choices, charges[:, part], mesh))
        return torch.cat(found)

    def _entries(self, mesh: Mesh) -> int:
        return int(mesh.states * mesh.choices**self.controls)

    def _set_probes(self) -> None:
        """The controls at which the polynomial is fitted, and the maps to and from the quantities:
        differences between neighbouring knots and between probes, which steer a choice."""
        shifts = torch.zeros(self.controls, len(self._powers), dtype=torch.float64)
        for probe, powers in enumerate(self._powers):
            for control in powers:
                shifts[control, probe] = -1 if powers.count(control) == 2 else 1
        low, high = self.bounds
        self._half = self.scale.mul(2).clamp(max=(high - low) / 2)
        self._origin = self.middle.clamp(low + self._half, high - self._half)
        self._probes = self._origin + self._half * shifts[:, None, None, None]
        self._polynomials = self._shapes(self._probes).flatten(1).inverse()
        along, across = (torch.eye(n, dtype=torch.float64) for n in (KNOTS, len(self._powers)))
        for knot in set(range(KNOTS)) - {KNOTS // 2}:
            along[knot + (1 if knot < KNOTS // 2 else -1), knot] = -1
        across[0, 1:] = -1
        self._differences = torch.kron(along, across)
        self._sums = self._differences.inverse()

    def _shapes(self, controls: Tensor) -> Tensor:
        if len(self._powers) == 1:
            return controls.new_ones(1, 1, 1, 1, 1)
        scaled = ((controls - self._origin) / self._half).clamp_(-3, 3)
        one = torch.ones_like(scaled[0])
        return torch.stack([math.prod((scaled[i] for i in p), start=one) for p in self._powers])

    def _at_knots(self, quantities: Tensor) -> Tensor:
        """(steps, paths, knots, probes)"""
        sums: Tensor = quantities.movedim(0, 2) @ self._sums
        return sums.view(*sums.shape[:2], KNOTS, -1)

    def _charges(self, means: Tensor, surprises: Tensor) -> Tensor:
        """(steps, paths, powers, knots): the penalty's polynomial at each knot."""
        charges = self._at_knots(surprises) * self.unit(self._at_knots(means))
        polynomials: Tensor = charges @ self._polynomials
        return polynomials.mT

    def _choices(
        self, context: Tensor, states: Tensor, mesh: Mesh, shift: Tensor = NO_SHIFT
    ) -> Tensor:
        """(controls, steps, paths, states, choices), with 0 among them if it is allowed, since
        costs tend to have a kink there."""
        count = mesh.choices
        ends = self.middle + mesh.reach * self.scale * states.new_tensor([-1, 1])
        ends = ends.new_tensor(self.bounds).where(ends.new_tensor(self.bounds).isfinite(), ends)
        if self.controls == 1:
            ends = self.allowed(context, states, ends)
        choices = _spaced(
            ends[..., 0],
            ends[..., 1],
            self.middle[..., 0],
            mesh.core * self.scale[..., 0],
            count,
            shift[..., None],
            True,
        )
        if self.controls == 1:
            return choices
        places = torch.tensor([*product(range(count), repeat=self.controls)]).T
        choices = choices.take_along_dim(places[:, None, None, None], 4)
        return self.allowed(context, states, choices)

    def _reachable(self, course: Sample, reach: float) -> tuple[Tensor, Tensor]:
        """The least and the greatest (steps + 1, paths) state that any control leads to."""
        ends, far = [(course[0][0], course[0][0])], max(reach, 2 * FAR) * self.spread
        shares = torch.linspace(0, 1, SCOUTING, dtype=torch.float64)[:, None]
        for step, context in enumerate(course[2][..., None, None].split(1, 1), start=1):
            states = torch.lerp(ends[-1][0][:, None, None], ends[-1][1][:, None, None], shares)[
                None
            ]
            choices = self._choices(
                context, states, Mesh(0, SCOUTING if self.controls == 1 else 3, reach)
            )
            own, following = course[0][step], self.stage(context, states, choices).following[0]
            following = following.flatten(1).expand(len(own), -1) - own[:, None]
            low, high = following.nan_to_num(0, 0, 0).clamp_(-far, far).aminmax(dim=1)
            ends.append((own + low.clamp(max=0), own + high.clamp(min=0)))
        low, high = map(torch.stack, zip(*ends, strict=True))
        return low, high

    def _of_policy(self, course: Sample, charges: Tensor) -> Tensor:
        states, controls, context = (part[..., None, None] for part in course)
        return self._solved(context, states[..., 0], controls, charges, Mesh(1, 1, 0))

    def _solved(
        self,
        context: Tensor,
        nodes: Tensor,
        choices: Tensor,
        charges: Tensor,
        mesh: Mesh,
        asked: Tensor | None = None,
    ) -> Tensor:
        """The value at the first node of the start. `nodes` may have one row for all times. Any
        (steps, paths, count) states that are `asked` about are turned into their values."""
        steps, paths = context.shape[1:3]
        states = (nodes[:-1] if len(nodes) > 1 else nodes)[..., None]
        known, aimed, later, following = self.stage(context, states, choices)
        if self.aversion:
            known, later = (self.aversion * known).exp_(), (self.aversion * later).exp_()
        shape = steps, paths, nodes.shape[2], choices.shape[4]
        values = known.new_empty(1, *shape[1:3], 1)
        values[:] = self.valued(self.terminal(context[:, -1:], nodes[-1:, ..., None]))
        tables = recursion.Tables(
            nodes.expand(steps + 1, *shape[1:3]),
            choices.expand(-1, *shape),
            self._shapes(choices).expand(-1, *shape),
            known.expand(shape),
            aimed.expand(shape),
            later.expand(shape),
            following.expand(shape),
            charges,
            known.new_empty(steps, paths, 0) if asked is None else asked,
        )
        recursion.solve(tables, self.knots, bool(self.aversion), mesh.choices, values[0, ..., 0])
        return values[0, :, 0, 0]


def _less_slack(solve: Solve, mesh: Mesh) -> Tensor:
    least = solve(mesh)
    coarse = Mesh(mesh.states // 2, mesh.choices // 2, mesh.reach / 4, mesh.core)
    return least - (solve(coarse) - least).relu()


def _parts(steps: int, paths: int, size: int) -> list[slice]:
    width = max(AT_ONCE // (steps * size), 1)
    return [slice(first, first + width) for first in range(0, paths, width)]


def _spaced(
    low: Tensor,
    high: Tensor,
    centre: Tensor | float,
    spread: Tensor | float,
    count: int,
    shift: Tensor = NO_SHIFT,
    with_zero: bool = False,
) -> Tensor:
    """Points from `low` to `high` along a new last axis: evenly spaced within a `spread` of the
    `centre`, and in equal ratios far from it. The inner ones are moved by `shift` cells."""
    centre, spread = (torch.as_tensor(x, dtype=low.dtype)[..., None] for x in (centre, spread))
    low, high = low[..., None], high[..., None]
    first, last, zero = (torch.asinh((x - centre) / spread) for x in (low, high, 0))
    places = torch.arange(count, dtype=low.dtype)
    grown = torch.lerp(first, last, (places + shift) / (count - 1)).exp_()
    points = (grown - 1 / grown).mul_(spread / 2).add_(centre).clamp_(low, high)
    points[..., :1], points[..., -1:] = low, high
    if with_zero:
        nearest = (
            ((zero - first) / (last - first) * (count - 1) - shift).round_().clamp_(1, count - 2)
        )
        points.masked_fill_(places == nearest.where((low < 0) & (high > 0), -1), 0)
    return points
