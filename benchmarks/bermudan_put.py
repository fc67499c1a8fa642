"""A put with weekly dates, beside DAL's regression Monte Carlo.

DAL has its cubic basis, and scrambled Sobol points with a Brownian bridge in its compiled mode.
"""

import os

import sigcli
from benchmarks.race import race

SPOT, STRIKE, RATE, VOLATILITY, WEEKS = 36.0, 40.0, 0.06, 0.2, 52
HORIZON = 7 * WEEKS / 365


def with_dal(paths: int, seed: int) -> float:
    """It fits on so many paths, and prices on as many others."""
    # DAL reads this as it is imported.
    os.environ["DAL_NUM_THREADS"] = "1"
    import dal

    today = dal.Date_(2027, 1, 4)
    dates = [today.AddDays(7 * week) for week in range(1, WEEKS + 1)]
    product = dal.Product_New(dates, [f"EXERCISE MAX({STRIKE} - spot(), 0.0)"] * WEEKS)
    simulation = dal.MonteCarloSettings_(
        use_bb=True,
        compiled=True,
        lsmc_training_paths=paths,
        lsmc_rqmc_replicates=2,
        lsmc_training_seed=seed,
        lsmc_pricing_seed=seed,
    )
    return dal.MonteCarlo_ValueWithSettings(
        product,
        dal.BSModelData_New(spot=SPOT, vol=VOLATILITY, rate=RATE, div=0.0),
        paths // 2,
        valuation=dal.ScriptValuationSettings_(evaluation_date=today),
        simulation=simulation,
    )["PV"]


def main() -> None:
    model = sigcli.GBM(spot=SPOT, rate=RATE, volatility=VOLATILITY)
    put = sigcli.Put(strike=STRIKE, exercise_dates=WEEKS)
    job = sigcli.Job(model=model, payoff=put, solver=sigcli.Dual(), horizon=HORIZON)
    race("A Bermudan put, beside DAL.", job, with_dal, (2**14, 2**16, 2**18))


if __name__ == "__main__":
    main()
