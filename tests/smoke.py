"""Every solver and experiment at a tiny size: `make smoke`."""

from pathlib import Path

import pytest

from sigcli.runs.plan import Sweep

EXPERIMENTS = sorted(
    file.stem for file in (Path(__file__).parents[1] / "experiments").glob("*.yaml")
)
SMALL = "paths.train=32 paths.validation=32 paths.test=32 hydra.run.dir=out hydra.sweep.dir=out"
COMMANDS = [
    *(f"experiment={name}{' steps=20' * name.startswith('table')}" for name in EXPERIMENTS),
    "-m solver=primal,dual approximator=linear,rff,mlp,resnet model=gbm,fbm,heston,rough_heston,rough_bergomi steps=10 payoff.exercise_dates=5",
    "-m solver=primal,dual payoff=put,call,max_call,asian_put,asian_call,identity model=gbm payoff.exercise_dates=5",
    "-m solver=primal,dual payoff=basket_call,lookback_call,moving_average payoff.rights=1,2 payoff.exercise_dates=10 steps=10",
    "-m solver=primal,dual payoff=call,asian_put,max_call payoff.strike=[90,110] payoff.rights=1,2 payoff.exercise_dates=5 steps=10",
    "-m solver=primal,dual approximator=linear,mlp payoff=note,storage,take_or_pay model=gbm,heston steps=50 payoff.exercise_dates=50",
    "-m solver=linear_control payoff=tracking,execution,harvest solver.time_varying=false,true solver.closed_loop=false,true steps=10",
    "-m solver=deep_control payoff=tracking,execution,harvest approximator=mlp,resnet solver.closed_loop=false,true steps=10",
    "-m payoff=portfolio solver=linear_control,deep_control model=gbm,rough_heston,rough_bergomi,merton,mean_reverting steps=4",
    "-m payoff=hedge claim=call,lookback_put payoff.trading_cost=0.01 objective=cvar,entropic steps=4",
    "-m payoff=trading model=gbm,mean_reverting approximator=linear,mlp,resnet payoff.trading_cost=0,0.01 steps=4",
    "-m solver=expected_signature payoff=tracking,execution model=fbm,gbm,heston steps=10 signature.depth=2",
]  # fmt: skip


@pytest.mark.parametrize("overrides", COMMANDS)
def test_runs_to_the_end(cli, overrides):
    cli(f"run {overrides} {SMALL}")
    sweep = Sweep.load(Path("out"))
    assert {result.status for result in sweep.results} == {"ok"}
    assert list(Path("out").glob("*.png"))
