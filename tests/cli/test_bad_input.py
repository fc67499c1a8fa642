"""One line that names the key, exit status 2, and no folder."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

CASES = {
    "walk": "'walk' is not a command",
    "list hestn": "list hestn: no such name; did you mean 'heston'?",
    "run --fast": "unrecognized arguments: --fast",
    "run spot": "'spot': is not a valid override",
    "run model=gmb": "model=gmb: no such model; did you mean 'gbm'?",
    "run experiment=table3": "experiment=table3: no such experiment",
    "run model.hurst=0.3": "model=gbm has no key 'hurst'; models with it: fbm,",
    "run signature.dpth=3": "signature has no key 'dpth'; did you mean 'depth'?",
    "run +signature.dpth=3": "signature has no key 'dpth'; did you mean 'depth'?",
    "run +sede=3": "has no key 'sede'; did you mean 'seed'?",
    "run strike=90": "did you mean 'payoff.strike'?",
    "run model.spot=nan": "model.spot=nan: must be a number",
    "run model.spot=inf": "model.spot=inf: must be a number in [1e-12, 1e12]",
    "run model.rate=5": "model.rate=5: must be in [-1, 1]",
    "run model=fbm model.hurst=1.5": "model.hurst=1.5: must be in (0, 1]",
    "run model=rough_heston model.hurst=0.7": "model.hurst=0.7: must be in (0, 0.5]",
    "run paths.test=100.5": "paths.test=100.5: must be a valid integer",
    "run paths=5": "paths=5: is a section",
    "run seed=-1": "seed=-1: must be in",
    "run seed=${nothing}": "nothing",
    "run experiment=gbm_put horizon=soon": "horizon=soon: must be a number",
    "run signature.kind=log": "signature.kind=log: must be 'signature' or 'logsignature'",
    "run signature.channels=[prize]": "has no channel 'prize'; did you mean 'price'?",
    "run signature.depth=12": "signature.depth=12: gives a rule 8,190 terms",
    "run steps=75": "steps=75: must be a multiple of payoff.exercise_dates=50",
    "run payoff.first_exercise=2": "payoff.first_exercise=2: must be in [0, 1]",
    "run model.spot=90,100": "add -m",
    "run -m seed=range(1000000000)": "past the limit of 10,000",
    "run -m seed=1,2 hydra.sweep.subdir=same": "a folder of its own",
    "run model=fbm payoff=put": "payoff=put: needs a traded model",
    "run model.assets=2": "payoff=put: needs one underlying",
    "run payoff=max_call model.assets=3 model.correlation=-0.9": "must be in [-0.5, 1] for 3 assets",
    "run solver=dual payoff=tracking": "solver=dual cannot solve payoff=tracking",
    "run solver=linear_control payoff=put": "solver=linear_control cannot solve payoff=put",
    "run solver=linear_control approximator=mlp": "cannot use approximator=mlp",
    "run solver=deep_control approximator=rff": "cannot use approximator=rff",
    "run model=rough_bergomi model.rho=0.5": "not a martingale",
    "run model=rough_bergomi model.forward_variance=[[0.5,0.04]]": "must reach horizon=1",
    "run model=rough_bergomi model.forward_variance=[[2,0.04],[1,0.04]]": "with rising times",
    "run payoff=tracking payoff.control_bounds=[2,1]": "payoff.control_bounds=[2,1]: must be [low,high]",
    "run payoff=tracking payoff.control_penalty=0": "payoff.control_penalty=0: must be in",
    "run payoff=execution payoff.impact=-1": "payoff.impact=-1: must be in",
    "run payoff=tracking payoff.control_bounds=[0,1] solver.fit=direct": "solver.fit=direct: payoff.control_bounds",
    "run payoff=harvest solver=linear_control solver.fit=direct": "is not linear-quadratic",
    "run payoff=harvest solver=expected_signature": "has no linearisation",
    "run solver=expected_signature signature.depth=7": "past the limit of 32,768",
    "run payoff=harvest model.hurst=0.1": "model.hurst=0.1: with noise that depends on the state",
    "run payoff=harvest model.hurst=0.25 model.dimension=2": "2 channels need H > 1/4",
    "run payoff=harvest model.hurst=0.3 payoff.scheme_order=2": "must be at least ⌊1/H⌋ = 3",
    "run paths.train=1e8": "paths.train=100000000: needs",
    "run payoff=tracking signature.depth=9 solver.closed_loop=true": "signature.depth=9: needs",
    "run model=fbm steps=100000": "steps=100000: needs",
    "run solver=linear_control solver.time_varying=true steps=4000 hardware.memory_gb=0.3": "steps=4000: needs",
    "run model._target_=os.system": "must be a subclass",
    "run model=recorded": "model.file=null: must name",
    "run hydra/launcher=pigeon -m": "hydra/launcher",
    "run --config-dir nowhere": "is not a folder",
    "resume nowhere": "is not the folder of a run",
    "evaluate nowhere": "holds no rule.safetensors",
    "run horizon=2027-06-01": "horizon: has the date 2027-06-01, which needs valuation_date",
    "run valuation_date=4/1/2027": "valuation_date=4/1/2027: must be a date of the calendar",
    "run valuation_date=2027-01-04 horizon=2027-02-30": "horizon=2027-02-30: must be a date",
    "run valuation_date=2027-01-04 horizon=2027-01-04": "horizon: in years after valuation_date",
    "run experiment=listed_put valuation_date=2027-02-10": "2027-02-03 is before valuation_date",
    "run experiment=listed_put model.cash_dividends=[[2027-03-18,1],[0.1,1]]": "rising times",
    "run experiment=listed_put model.rate=[[2027-06-01,0.04]]": "model.rate: ends at 0.405",
    "run experiment=listed_put steps=4": "steps=4: must be at least 7",
    "run experiment=listed_put payoff.knock_out=[70,null] steps=100": "must be a multiple of 182",
    "run experiment=listed_put payoff.knock_out=[70,null] payoff.exercise_dates=50": "steps=4550",
    "run step_times=[0.3,0.5] payoff.exercise_dates=4": "step_times: must have each time of payoff",
    "run step_times=[0.3,0.5] steps=8": "steps=8: step_times has 3",
    "run step_times=[0.3,0.5] model=fbm": "step_times: model=fbm needs equal steps",
    "run step_times=[0.3,0.5] payoff=hedge": "step_times: payoff=hedge needs equal steps",
    "run step_times=12": "must be a list of times or dates",
    "run model.cash_dividends=[[0.5,-1]]": "no amount below 0",
    "run model.cash_dividends=[0.5,1]": "must be [[time, amount], …]",
    "run payoff.exercise_dates=[0.5,0.25,1]": "must be rising times",
    "run payoff.exercise_dates=[0.25,0.5] horizon=1": "the last must be horizon=1",
    "run payoff.exercise_dates=[0.123456789,1] model=fbm": "on no even grid",
    "run payoff.exercise_dates=american payoff=moving_average": "payoff.window counts dates",
    "run payoff=max_call model.spot=[90,100,110] model.volatility=[0.1,0.2]": "has 2 entries for 3",
    "run payoff=max_call model.correlation=[[1,0.5],[0.4,1]]": "must be symmetric",
    "run payoff=max_call model.assets=3 model.correlation=[[1,1,0],[1,1,1],[0,1,1]]": "is no correlation matrix",
    "run model=mean_reverting model.dividend=0.02": "model.dividend=0.02: has no meaning",
    "run sensitivities=[volatilty]": "did you mean 'volatility'?",
    "run sensitivities=[rate] solver=primal": "solver=primal gives none",
}  # fmt: skip


@pytest.mark.parametrize("command", CASES)
def test_one_line_and_no_folder(cli, command):
    outcome = cli(command, status=2)
    (line,) = outcome.err.splitlines()
    assert line.startswith("sigcli: error: ")
    assert CASES[command] in line
    assert not list(Path().iterdir())


def test_cuda_without_a_gpu(cli, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "hardware=cuda: torch" in cli("run hardware=cuda", status=2).err


def test_a_sweep_names_all_its_bad_jobs_and_starts_none(cli):
    assert cli("run -m model=fbm model.hurst=0.1,1.5,2", status=2).err.splitlines() == [
        "sigcli: error: model.hurst=1.5: must be in (0, 1]",
        "sigcli: error: model.hurst=2: must be in (0, 1]",
    ]
    assert len(cli("run -m model=gmb,gbm,fbm model.hurst=2", status=2).err.splitlines()) == 3
    assert not list(Path().iterdir())


def test_quick_answers_do_not_import_torch():
    script = (
        "import sys; from sigcli.cli.main import main\n"
        "assert (main(['list']), main(['run', 'model=gmb']), main(['run', 'sed=1'])) == (0, 2, 2)\n"
        "assert (main(['list', 'model']), main(['list', 'gmb']), main(['run', 'model.hurst=1'])) == (0, 2, 2)\n"
        "assert not {'torch', 'numba', 'pandas', 'matplotlib'} & set(sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
