"""Notes on a result that is of little use, with what to change."""

from sigcli.core.checks import is_users
from sigcli.core.estimate import Estimate
from sigcli.core.noise import Stream
from sigcli.solving.approximators.base import Network
from sigcli.stopping.bounds import rarely_pays, size_of
from sigcli.stopping.exercise import StoppingSetup
from sigcli.stopping.valuer import Valuer

WIDE = 0.02
TINY = 1e-3
"""A price below this share of the underlying's size needs no tight bounds."""
FEW_PATHS = 16384


def advice(
    setup: StoppingSetup,
    valuer: Valuer,
    of_the_rule: dict[str, Estimate],
    estimates: dict[str, Estimate],
    interval: dict[str, float] | None,
) -> list[str]:
    notes = []
    lower, own = estimates["lower"], of_the_rule["lower"]
    if lower.value - own.value > max(2 * own.stderr, 1e-3 * abs(lower.value)):
        plain = "holding to the horizon" if lower == estimates["european"] else "exercising today"
        notes.append(f"lower is the value of {plain}; the fitted rule earns only {own}")
    elif valuer.waits and not valuer.hedged:
        notes.append("early exercise lost on validation paths, so after today the rule waits")
    if rarely_pays(setup, estimates):
        notes.append(
            "too few test paths pay anything to tell the price from zero; raise paths.test"
        )
    if interval is None:
        return notes
    price, gap = max(map(abs, interval.values())), estimates["gap"].value
    underlying = setup.sampler.example(64).channels[:, 0]
    size = size_of(setup) or underlying[-1].std()
    bound = max(abs(lower.value), abs(estimates["upper"].value))
    if setup.target_gap and gap > setup.target_gap * abs(estimates["upper"].value):
        notes.append(
            f"target_gap={setup.target_gap:g} was not reached: the gap is {gap / bound:.2g} of the "
            f"price; {_remedy(setup, valuer)}"
        )
    elif price > TINY * size:
        width = interval["high"] - interval["low"]
        if gap > WIDE * bound > 0:
            notes.append(f"the gap is {gap / bound:.1%} of the price; {_remedy(setup, valuer)}")
        elif width > WIDE * price:
            remedy = "raise paths.test" + " and steps" * (
                "grid_bias" in estimates and not setup.payoff.watches_steps
            )
            notes.append(f"the interval is {width / price:.1%} of the price wide; {remedy}")
    return notes


def _remedy(setup: StoppingSetup, valuer: Valuer) -> str:
    network = isinstance(setup.approximator, Network)
    remedies = {
        "fit a rule on this model": valuer.setup.model != setup.model,
        "raise paths.train": setup.paths.count(Stream.TRAIN) < FEW_PATHS,
        "use solver.martingale=full": valuer.martingale != "full",
        "use signature.with_state=true": not setup.signature.with_state,
        "give the model's `Batch` its `normals`": valuer.martingale == "full"
        and not valuer.normal_count,
        "give your classes `state` features": is_users(setup.model) or is_users(setup.payoff),
        "use approximator=mlp": not network,
        "raise approximator.updates": network and not setup.target_gap,
        "raise steps": (setup.grid.steps < 100 or setup.target_gap)
        and not setup.payoff.watches_steps,
        "raise approximator.width": network and setup.target_gap,
    }
    return ", or ".join([remedy for remedy, helps in remedies.items() if helps][:2])
