from itertools import permutations

from sigcli import Choice, Instrument, Market, Move


class Plant(Instrument):
    """On each date but the last, it may change its mode, and then earns until the next date."""

    states = ("off", "half", "full")
    state_name = "mode"
    dates_only = True

    step_up: float = 1.0
    step_down: float = 0.5

    def choices(self, market: Market) -> list[Choice]:
        price, dates = market.prices[:, 0], self.dates(market.grid)
        period, switches = dates[1] - dates[0], []
        for (old, source), (new, target) in permutations(enumerate(self.states), 2):
            cost = max((new - old) * self.step_up, (old - new) * self.step_down)
            switches.append(Move(f"go {target}", -cost, states=source, to=target))
        half = Move("earn", (price - 100) * period, by="path", states="half")
        full = Move("earn", (2 * price - 220) * period, by="path", states="full")
        return [Choice(dates[:-1], *switches), Choice(dates[:-1], half, full)]
