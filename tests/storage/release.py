"""Stores a small folder of each kind, with what `apply` answers, in the format of this checkout.

Run it once for each released format: `python tests/storage/release.py tests/storage/released/formatN`.
"""

import contextlib
import io
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sigcli
from sigcli.cli.main import main

EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples"
SMALL = "paths.train=512 paths.validation=128 paths.test=256 plots=false"
FEW = "payoff.exercise_dates=4 steps=8"
NET = "approximator=mlp approximator.width=8 approximator.layers=2 approximator.updates=40"
SPLINES = "approximator=linear approximator.knots=8"
OWN = f"--config-dir {EXAMPLES}"
SWING = "payoff.exercise_dates=8 steps=8 payoff.rights=3"
LISTED = (
    "valuation_date=2027-01-04 'payoff.exercise_dates=[2027-01-06,2027-01-11,2027-01-14]' steps=10 "
    "'model.cash_dividends=[[2027-01-08,0.5]]' 'model.rate=[[2027-01-07,0.05],[2027-01-14,0.03]]'"
)
VOLATILE = "payoff=call model.volatility=0.8 model.dividend=0.05 horizon=3"
HISTORY = "model=history model.file=history.csv steps=8"
RUNS = {
    "dual_linear": f"{FEW} {SPLINES} 'sensitivities=[volatility]'",
    "dual_rff": f"{FEW} approximator=rff approximator.features=8",
    "dual_mlp": f"{FEW} {NET}",
    "dual_resnet": f"{FEW} {NET.replace('=mlp', '=resnet')}",
    "dual_brownian": f"{FEW} {NET} solver.martingale=brownian signature.with_state=false",
    "primal_linear": f"solver=primal {FEW}",
    "primal_mlp": f"solver=primal {FEW} {NET}",
    "float64": f"{FEW} {NET} hardware.dtype=float64",
    "target_gap": f"{FEW} {SPLINES} target_gap=0.001",
    "american": f"payoff.exercise_dates=american steps=8 {SPLINES}",
    "heston": f"model=heston {FEW} {NET}",
    "rough_heston": f"model=rough_heston {FEW} {NET}",
    "rough_bergomi_asian": f"model=rough_bergomi payoff=asian_put {FEW} {NET}",
    "merton": f"model=merton {FEW} {NET}",
    "mean_reverting_lookback": f"model=mean_reverting payoff=lookback_put {FEW} {NET}",
    "moving_average": f"payoff=moving_average payoff.window=3 {FEW} {NET}",
    "fbm_identity": f"model=fbm {FEW} {NET}",
    "volatile_call_linear": f"{VOLATILE} {FEW} {SPLINES}",
    "volatile_call_mlp": f"{VOLATILE} {FEW} {NET}",
    "volatile_call_primal": f"solver=primal {VOLATILE} {FEW}",
    "knock_out_linear": f"'payoff.knock_out=[88,115]' {FEW} {SPLINES}",
    "knock_out_mlp": f"'payoff.knock_out=[88,115]' {FEW} {NET}",
    "knock_out_primal": f"solver=primal 'payoff.knock_out=[88,115]' {FEW}",
    "chain_linear": f"'payoff.strike=[90,100,115]' {FEW} {SPLINES}",
    "chain_mlp": f"model=heston payoff=asian_call 'payoff.strike=[95,110]' {FEW} {NET}",
    "chain_dividends": f"'payoff.strike=[98,103]' {LISTED} {SPLINES}",
    "swing_linear": f"{SWING} payoff.waiting=0.25 {SPLINES}",
    "swing_mlp": f"{SWING} {NET}",
    "swing_waiting_mlp": f"{SWING} payoff.waiting=0.3 {NET}",
    "swing_primal": f"solver=primal {SWING} payoff.waiting=0.25",
    "swing_uneven": f"payoff.rights=2 payoff.waiting=0.3 'payoff.exercise_dates=[0.125,0.25,0.375,0.75,1]' steps=8 {NET}",
    "max_call_apart": f"payoff=max_call {FEW} {SPLINES} signature.depth=1",
    "max_call_ranked_mlp": f"payoff=max_call model.assets=12 {FEW} {NET}",
    "max_call_ranked_linear": f"payoff=max_call model.assets=9 {FEW} {SPLINES}",
    "max_call_primal": f"solver=primal payoff=max_call model.assets=3 {FEW} {NET}",
    "basket": f"payoff=basket_put model.assets=3 model.correlation=0.3 {FEW} {NET}",
    "fading": f"model=fbm signature.fading=true {FEW} {NET}",
    "fading_volatility": f"{OWN} solver=dual model=rough_volatility payoff=put {FEW} {NET} signature.fading=true",
    "own_payoff": f"{OWN} solver=dual model=gbm payoff=above_average payoff.exercise_dates=12 steps=12 {NET}",
    "own_model": f"{OWN} model=cev payoff=straddle solver=dual {FEW} approximator=shallow approximator.updates=20",
    "own_family": f"{OWN} payoff=forecast",
    "dates_linear": f"{LISTED} {SPLINES}",
    "dates_mlp": f"model=heston {LISTED} {NET}",
    "recorded": "model=recorded model.file=paths.npy payoff.exercise_dates=4",
    "history_put": f"{HISTORY} payoff=put payoff.exercise_dates=8",
    "linear_control": "solver=linear_control steps=4 signature.refinement=2",
    "time_varying": "solver=linear_control solver.time_varying=true solver.closed_loop=true solver.updates=20 steps=8",
    "time_varying_fading": "solver=linear_control solver.time_varying=true steps=8",
    "deep_control": f"solver=deep_control payoff=harvest solver.closed_loop=true steps=8 {NET}",
    "execution_on_gbm": "payoff=execution model=gbm steps=8",
    "harvest_on_gbm": f"payoff=harvest model=gbm model.spot=1 steps=8 {NET}",
    "expected_signature": "solver=expected_signature payoff=execution steps=8",
    "own_control": f"{OWN} payoff=damping solver=linear_control steps=8",
    "hedge": f"payoff=hedge steps=8 {NET}",
    "hedge_costs": f"payoff=hedge claim=asian_put model=heston payoff.trading_cost=0.005 objective=entropic steps=8 {NET}",
    "hedge_own_claim": f"{OWN} claim=straddle steps=8 {NET}",
    "hedge_many_assets": f"payoff=hedge claim=basket_call model.assets=2 steps=8 {NET}",
    "trading": f"payoff=trading model=mean_reverting payoff.trading_cost=0.001 steps=8 {NET}",
    "history_trading": f"payoff=trading {HISTORY}",
    "history_hedge": f"payoff=hedge claim=put {HISTORY} objective=variance",
}  # fmt: skip
STUDIES = {
    "calibrate": "calibrate quotes.csv model=gbm model.spot=100 model.rate=0 model.dividend=0 plots=false",
    "estimate": "estimate variances.csv 'columns={variance:rv}' plots=false",
}
PATHS = 6


def write_inputs():
    random = np.random.default_rng(0)
    moves = random.normal(0, 0.07, (1024, 8))
    np.save("paths.npy", 100 * np.exp(np.c_[np.zeros(1024), moves.cumsum(1)]))
    level, closes = 0.0, []
    for shock in random.normal(0, 0.01, 1500):
        closes.append(100 * np.exp(level := 0.8 * level + shock))
    dates = pd.bdate_range("2017-01-02", periods=len(closes))
    pd.DataFrame({"Date": dates, "Close": closes}).to_csv("history.csv", index=False)
    variances = 1e-4 * np.exp(random.normal(0, 0.05, len(dates)).cumsum())
    pd.DataFrame({"date": dates, "rv": variances}).to_csv("variances.csv", index=False)
    quotes = [(t, k, 0.2 + (100 - k) / 2000) for t in (0.5, 1.0) for k in (90, 95, 100, 105, 110)]
    pd.DataFrame(quotes, columns=["expiry", "strike", "iv"]).to_csv("quotes.csv", index=False)


def command(line):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(shlex.split(line)) == 0, line
    return printed.getvalue()


def store_answers(folder):
    """`applied.csv` answers `observed.csv`, and `batch.csv` the paths in `paths.npy`."""
    rule = sigcli.load(folder, EXAMPLES)
    setup = rule.rule.setup
    if isinstance(setup.model, sigcli.History):
        pd.read_csv("history.csv")[-40:].to_csv(folder / "observed.csv", index=False)
    else:
        paths = setup.sampler.sample(sigcli.Stream.TEST, PATHS).channels.permute(2, 0, 1).numpy()
        np.save(folder / "paths.npy", paths)
        rule.batch(paths).drop(columns=[*setup.channel_names]).to_csv(
            folder / "batch.csv", index=False, float_format="%.8g"
        )
        observed = pd.DataFrame(paths[0], columns=setup.channel_names)
        observed.insert(0, "time", range(len(observed)))
        observed.to_csv(folder / "observed.csv", index=False)
    (folder / "applied.csv").write_text(command(f"apply {folder} {folder}/observed.csv {OWN}"))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    os.chdir(tempfile.mkdtemp())
    write_inputs()
    for name, keys in RUNS.items():
        command(f"run {keys} {'plots=false' if HISTORY in keys else SMALL} hydra.run.dir={name}")
        store_answers(Path(name))
    for name, line in STUDIES.items():
        command(f"{line} hydra.run.dir={name}")
    for name in RUNS | STUDIES:
        shutil.copytree(name, target / name, ignore=shutil.ignore_patterns(".*", "run.log"))
