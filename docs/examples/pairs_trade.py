from sigcli import Choice, Instrument, Market, Move


class PairsTrade(Instrument):
    """Buy or sell one unit of a spread as often as you like, and be flat by the horizon."""

    states = (-1, 0, 1)
    first_state = final_states = 0
    state_name = "position"
    dates_only = True

    fee: float = 0.5

    def choices(self, market: Market) -> list[Choice]:
        spread = market.prices[:, 0]
        buy = Move("buy", -spread - self.fee, adds=1)
        sell = Move("sell", spread - self.fee, adds=-1)
        return [Choice(self.dates(market.grid), buy, sell)]
