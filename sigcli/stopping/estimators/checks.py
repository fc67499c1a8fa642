"""What must hold of a job's own figures. A job that clearly breaks one of these has no price."""

import math

from sigcli.core.errors import NumericalError
from sigcli.core.estimate import Estimate
from sigcli.stopping.estimators.grid_bias import dates_only_add
from sigcli.stopping.estimators.limits import no_arbitrage_bounds
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.grids import orders

ALARM = 6.0
"""Standard errors."""
UNSEEN_EVENTS = 20
"""A sample's error knows nothing of events that it has not met. Those that are this many times
likelier than one of its paths are missed about as rarely as the alarm is raised by chance."""
ROUNDING = 1e-5


def check(price: Price) -> None:
    setup, scores = price.scenario.setup, price.scores
    if abs(scores.martingale.value) > _leeway(price, scores.martingale):
        _fail(
            f"its martingale has the mean {scores.martingale}, and must have 0",
            "some term of the model's noise is off centre",
        )
    lower = price.scenario.worth([branch.lower.value for branch in scores.branches])
    upper = price.scenario.worth([branch.upper.value for branch in scores.branches])
    errors = [bound for branch in scores.branches for bound in branch[:2]]
    if lower - (cap := no_arbitrage_bounds(setup)[1]) > _leeway(price, *errors):
        _fail(f"lower is {lower:.6g}, and no price can be above {cap:.6g}")
    if (european := scores.european) and price.scenario.valuer.hedged:
        lower = max(lower, european.value)
        errors.append(european)
    if lower - upper > _leeway(price, *errors):
        _fail(f"upper is {upper:.6g}, below the lower bound {lower:.6g}")
    if price.second and dates_only_add(setup):
        for own, other in zip(scores.branches, price.second.branches, strict=True):
            more, fewer = (other, own) if price.biases[0].finer else (own, other)
            if fewer.lower.value - more.upper.value > _leeway(price, fewer.lower, more.upper):
                _fail(f"it is worth {fewer.lower} with fewer dates, but {more.upper} with more")


def plausible_european(price: Price) -> dict[str, tuple[float, float]]:
    """Where the European's exact price must lie. Only a second grid shows a scheme's error."""
    setup, european = price.scenario.setup, price.scores.european
    is_exact = getattr(setup.model, "weak_order", ()) is None
    if european is None or not (is_exact or price.second):
        return {}
    leeway = _leeway(price, european)
    if not is_exact and price.second and (other := price.second.european):
        change = abs(european.value - other.value) + _leeway(price, european, other)
        # On a coarse grid, a scheme can be far from the order that it has in the limit.
        leeway += (
            change / (1 - 2 ** -min(orders(setup))) + abs(european.value) / setup.fine_grid.steps
        )
    return {"european": (european.value - leeway, european.value + leeway)}


def _leeway(price: Price, *estimates: Estimate) -> float:
    size = max(price.size, price.spot, abs(price.estimates["lower"].value))
    size *= price.scenario.valuer.machine.own_states
    unseen = size * (UNSEEN_EVENTS / price.paths + ROUNDING)
    return ALARM * math.hypot(*(estimate.stderr for estimate in estimates)) + unseen


def _fail(finding: str, cause: str = "the model or the contract is not what it declares") -> None:
    raise NumericalError(f"the job fails its own check: {finding}; {cause}")
