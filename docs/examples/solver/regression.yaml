# Least squares on the signature, for payoff=forecast.
_target_: forecasting.Regression
