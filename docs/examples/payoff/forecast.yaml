# Forecast the final value of a path.
_target_: forecasting.Forecast
