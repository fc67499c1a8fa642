from sigcli import END, Choice, Instrument, Market, Move


class Convertible(Instrument):
    """A bond that the holder may convert into shares or put back, and that the issuer may call."""

    dates_only = True

    shares: float = 1.0
    coupon: float = 4.0
    """Paid every half-year."""
    call_price: float = 110.0
    call_from: float = 2.0
    put_price: float = 105.0
    put_at: float = 3.0

    def choices(self, market: Market) -> list[Choice]:
        dates, horizon = self.dates(market.grid), market.grid.horizon
        parity = self.shares * market.prices[:, 0]
        # The share of each half-year that has passed. Rounding makes it 0 on a coupon date.
        passed = [round(2 * time, 9) % 1 for time in market.times]
        accrued = self.coupon * parity.new_tensor(passed)[:, None]
        called = (self.call_price + accrued).maximum(parity)
        call_dates = [date for date in dates[:-1] if round(date, 9) >= self.call_from]
        coupon_dates = [half / 2 for half in range(1, round(2 * horizon))]
        return [
            Choice(coupon_dates, Move("coupon", self.coupon, by="path")),
            Choice([self.put_at], Move("put", self.put_price, to=END)),
            Choice(dates, Move("convert", parity, to=END)),
            Choice(call_dates, Move("call", called, by="issuer", to=END)),
            Choice([horizon], Move("redeem", 100 + self.coupon, by="path", to=END)),
        ]
