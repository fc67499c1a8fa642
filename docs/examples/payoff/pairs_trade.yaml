# When to enter and leave a trade in a spread.
_target_: pairs_trade.PairsTrade
