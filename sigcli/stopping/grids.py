"""Which grids a contract is priced on, and how fast their errors fall."""

import math
from bisect import bisect
from dataclasses import replace

from sigcli.core.errors import InputError
from sigcli.core.grid import Grid, fewest_steps
from sigcli.core.source import Source
from sigcli.models.base import Model
from sigcli.solving.approximators.base import Network
from sigcli.solving.payoff import event_times
from sigcli.stopping.layout import StoppingSetup
from sigcli.stopping.steps import carry_changes, halved

LEAST_STEPS = 24
"""On fewer, the errors of a grid are far from their order in the limit."""
LEAST_RATIO = 1.4
"""Of two grids' `resolution`. Below it, they share their longest steps, and so their errors."""
SMOOTH_ORDERS = (0.8, 1.2)
"""What dates cost an American falls with the first power of the step."""
ROUGH_ORDERS = (0.45, 1.2)
"""It falls with the root of the step if the reward jumps, or follows an extreme."""
BARRIER_ORDERS = (0.35, 1.2)
"""So it does at a barrier, but on usual grids a term of the first order can slow that down."""


def missed_carry(setup: StoppingSetup) -> float:
    """The most that an American loses, for each unit that it is written on, because rates or
    yields change between two steps."""
    if not setup.payoff.is_american:
        return 0.0
    times, losses = setup.grid.times().tolist(), [0.0]
    for time, change in carry_changes(setup.model, setup.grid.horizon):
        start, end = times[bisect(times, time) - 1 :][:2]
        losses.append(change * (time - start) * (end - time) / (end - start))
    return max(losses)


def orders(setup: StoppingSetup) -> list[float]:
    """The powers of the step with which the grid's errors may fall. Empty if there are none."""
    if not isinstance(setup.model, Model):
        return []
    dates = SMOOTH_ORDERS if setup.payoff.continuous and gains_from_dates(setup) else ROUGH_ORDERS
    dates = BARRIER_ORDERS if setup.payoff.watches_steps else setup.payoff.date_order or dates
    return [*(setup.model.weak_order or ()), *(dates if setup.payoff.is_american else ())]


def gains_from_dates(setup: StoppingSetup) -> bool:
    """Whether further dates only give the holder more choices."""
    contract = setup.payoff
    return setup.layout.memoryless and contract.only_exercises and not contract.watches_steps


def has_own_steps(setup: StoppingSetup) -> bool:
    """Whether other `steps` would make it another contract."""
    return setup.payoff.watches_steps and not setup.payoff.is_american


def second_setup(setup: StoppingSetup, *others: Source) -> StoppingSetup | None:
    """On the grid that measures what the first one costs, if it costs anything. A coarser grid is
    cheaper, and shows more of the error."""
    if not orders(setup):
        return None
    steps = setup.fine_grid.steps
    # Extrapolating multiplies a network's sampling error, and the less so from further away.
    is_noisy = isinstance(setup.approximator, Network) and not setup.payoff.watches_steps
    fewer = min(max(steps // 4, LEAST_STEPS), steps // 2) if is_noisy else steps // 2
    second = coarser(setup, fewer, *others)
    if not setup.payoff.is_american:
        return second or finer(setup)
    # What a long wait for the next date costs says little of what short ones would.
    own = resolution(setup.grid)
    if second and own > max(LEAST_STEPS / 2, LEAST_RATIO * resolution(second.grid)):
        return second
    second = finer(setup)
    while resolution(second.grid) < LEAST_STEPS:
        second = finer(second)
    return second


def resolution(grid: Grid) -> float:
    """The count of equal steps that err as much, where a step's error grows with its square."""
    return grid.horizon**2 / float(grid.lengths().square().sum()) if grid.ends else grid.steps


def finer(setup: StoppingSetup) -> StoppingSetup:
    """With twice the simulated steps."""
    if has_own_steps(setup):
        return _refined(setup, 2 * setup.signature.refinement)
    return replace(setup, grid=halved(setup.grid))


def coarser(setup: StoppingSetup, steps: int, *others: Source) -> StoppingSetup | None:
    """With at most these simulated steps, or else with the fewest that meet the times of the
    contract and of all the models. None unless that is coarser, and poses the same problem."""
    model, grid = setup.model, setup.grid
    if not isinstance(model, Model):
        return None
    if has_own_steps(setup):
        found = _refined(setup, max(steps // grid.steps, 1))
    else:
        times = [*event_times(model, setup.payoff, grid.horizon)]
        times += [time for other in others for time in other.event_times(grid.horizon)]
        if setup.payoff.is_american:
            times += [time for time, _ in carry_changes(model, grid.horizon) if grid.meets(time)]
        found = replace(setup, grid=_thinned(grid, times, steps // setup.signature.refinement))
    try:
        model.check(found.fine_grid)
    except InputError:
        return None
    return found if found.fine_grid.steps < setup.fine_grid.steps else None


def _thinned(grid: Grid, times: list[float], steps: int) -> Grid:
    """Uneven steps are joined in groups of one size, so that the error falls alike everywhere."""
    if not grid.ends:
        unit = fewest_steps(times, grid.horizon) or grid.steps
        return Grid(grid.horizon, max(steps // unit, 1) * unit)
    most = math.gcd(grid.steps, *map(grid.nearest_step, times))
    size = next((n for n in range(1, most) if most % n == 0 and grid.steps <= n * steps), most)
    return Grid.through(grid.ends[size - 1 :: size], grid.horizon)


def _refined(setup: StoppingSetup, refinement: int) -> StoppingSetup:
    return replace(setup, signature=setup.signature.model_copy(update={"refinement": refinement}))
