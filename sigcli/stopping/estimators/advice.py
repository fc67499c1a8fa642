"""Notes on a price that is of little use, or misses its target, with what to change."""

from sigcli.core.noise import Stream
from sigcli.solving.approximators.base import Network
from sigcli.stopping.estimators.findings import Note
from sigcli.stopping.estimators.price import Price
from sigcli.stopping.grids import has_own_steps
from sigcli.stopping.recursion import ISSUER

WIDE = 0.02
TINY = 1e-3
"""A price below this share of the underlying's size needs no tight bounds."""
FEW_PATHS = 16384


def advice(price: Price) -> list[Note]:
    notes = []
    holds = price.scenario.opening([b.lower.value for b in price.held]).branch is not None
    if holds and price.held != price.scores.branches:
        own = price.scores.branches[0].lower
        if price.estimates["lower"].value - own.value > max(2 * own.stderr, 1e-3 * own.value):
            notes.append(
                Note(
                    "lower is the value of holding to the horizon",
                    f"the fitted rule earns only {own}",
                    "rule",
                )
            )
    if price.scenario.valuer.waits and not (notes or price.scenario.valuer.hedged):
        notes.append(Note("early exercise lost on validation paths, so after today the rule waits"))
    if not price.scenario.valuer.hedged and ISSUER in price.scenario.valuer.machine.terms.sides:
        notes.append(
            Note(
                "without a martingale, lower is what is left if the issuer sees the future",
                "solver=dual is far tighter",
            )
        )
    if price.rarely_pays:
        notes.append(
            Note("too few test paths pay anything to tell the price from zero", "raise paths.test")
        )
    if price.scenario.valuer.hedged:
        notes += _on_targets(price) or _on_width(price)
    return notes


def _on_targets(price: Price) -> list[Note]:
    setup, notes = price.scenario.setup, []
    for key, figure, reached in (
        ("accuracy", "interval's width", price.width()),
        ("target_gap", "gap", price.relative_gap),
    ):
        if (target := getattr(setup, key)) is None:
            continue
        found = f"the {figure} is {100 * reached:.2g}% of the price"
        if reached > target:
            remedy = _for_the_gap(price) if key == "target_gap" else _remedy(price)
            notes.append(Note(f"{key}={target:g} was not reached: {found}", remedy, key))
        elif target >= 0.1 or (target > WIDE and 100 * reached <= target):
            notes.append(
                Note(
                    f"{key}={target:g} is {100 * target:g}%, and {found}",
                    f"if you meant {target:g}%, write that",
                    "percent",
                )
            )
    return notes


def _on_width(price: Price) -> list[Note]:
    setup, (low, high) = price.scenario.setup, price.interval()
    level = max(abs(low), abs(high))
    if setup.accuracy or level <= TINY * (price.size or price.spot):
        return []
    if price.relative_gap > WIDE:
        return [
            Note(f"the gap is {price.relative_gap:.1%} of the price", _for_the_gap(price), "gap")
        ]
    if high - low > WIDE * level:
        return [
            Note(
                f"the interval is {(high - low) / level:.1%} of the price wide",
                _remedy(price),
                "width",
            )
        ]
    return []


def _remedy(price: Price) -> str:
    """For the widest part of the interval."""
    gap, grid, sampling = price.parts
    if gap > max(grid, sampling):
        return _for_the_gap(price)
    if sampling > grid:
        return "raise paths.test"
    return f"raise {'signature.refinement' if has_own_steps(price.scenario.setup) else 'steps'}"


def _for_the_gap(price: Price) -> str:
    setup, valuer = price.scenario.setup, price.scenario.valuer
    network, is_full = isinstance(setup.approximator, Network), valuer.martingale == "full"
    has_target = bool(setup.target_gap or setup.accuracy)
    remedies = {
        "fit a rule on this model": valuer.setup.model != setup.model,
        "raise paths.train": valuer.setup.paths.count(Stream.TRAIN) < FEW_PATHS,
        "use solver.martingale=full": not is_full,
        "use signature.with_state=true": not setup.signature.with_state,
        "give the model's `Batch` its `normals`": is_full and not valuer.encoder.normal_count,
        "give your classes `state` features": bool(setup.signature.fading),
        "give the contract `jumps` if its value has any": setup.payoff.watches_steps
        and not setup.payoff.jumps(setup.grid),
        "use approximator=mlp": not network,
        "raise approximator.updates": network and not has_target,
        "raise steps": (setup.grid.steps < 100 or has_target) and not has_own_steps(setup),
        "raise approximator.width": network and has_target,
    }
    return ", or ".join([remedy for remedy, helps in remedies.items() if helps][:2])
