"""A file of options, and rules that start from others."""

import io
from pathlib import Path

import pandas as pd
import pytest
import torch

import sigcli
from benchmarks import oracles
from sigcli.core.errors import NumericalError
from sigcli.core.processes import in_order_of_need
from sigcli.runs import book

BOOK = """name,type,strike,expiry,quantity,exercise,model.volatility,desk
=1+1,P,95,2027-04-05,10,,30%,a
long,put,105,2027-04-05,2,American,0.3,a
"short, too",Put,105,2027-04-05,-3,american,0.3,b
call,call,90,2027-10-04,-1,european,,b
dated,put,100,2028-07-04,1,6,0.45,b
"""
TODAY = "valuation_date=2027-01-04"
TINY = "paths.train=256 paths.validation=64 paths.test=64 steps=8 accuracy=null"


@pytest.fixture
def priced(cli):
    Path("book.csv").write_text(BOOK)
    cli(f"book book.csv {TODAY} model.dividend=0.02 hydra.run.dir=out")
    return sigcli.Result.load("out"), pd.read_csv("out/book.csv")


def test_each_row_has_its_own_price_and_the_totals_add_up(priced):
    result, table = priced
    assert table.name.tolist() == ["'=1+1", "long", "short, too", "call", "dated"]
    assert table.folder.nunique() == 3
    for row, volatility in zip(table.itertuples(), (0.3, 0.3, 0.3, 0.2, 0.45), strict=True):
        dates = {"european": (row.years,), "6": 6}.get(row.exercise, "american")
        option = {"put": sigcli.Put, "call": sigcli.Call}[row.type]
        model = sigcli.GBM(dividend=0.02, volatility=volatility)
        exact = oracles.value(model, option(strike=row.strike, exercise_dates=dates), row.years)
        assert row.low <= exact.price <= row.high <= 1.005 * row.low
        assert abs(row.delta - exact.delta) < 4 * row.delta_stderr < 0.04
    assert result.estimates["delta"].value == pytest.approx(table.quantity @ table.delta)
    net = table.drop(index=1).assign(quantity=[10, -1, -1, 1])
    assert result.estimates["theta"].stderr == pytest.approx(net.quantity.abs() @ net.theta_stderr)
    is_long = net.quantity > 0
    assert result.interval["low"] == pytest.approx(net.quantity @ net.low.where(is_long, net.high))
    assert result.interval["high"] == pytest.approx(net.quantity @ net.high.where(is_long, net.low))
    assert "these columns were not read: desk" in result.notes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "call,call",
            "call,cal",
            "row 5, column 2 (type): 'cal' is no payoff; did you mean 'call'",
        ),
        ("P,95", "P,-95", "row 2: payoff.strike=-95"),
        ("P,95", "P,", "row 2: a put needs a strike"),
        ("0.45", "#N/A", "row 6, column 7 (model.volatility): '#N/A' is no number"),
        ("0.45", "45", "row 6: model.volatility=45"),
        ("2027-10-04", "2026-10-04", "row 5, column 4 (expiry): '2026-10-04' must be after today"),
        ("european", "bermudan", "must be american, european, or a count of dates"),
        (",-3,", ",,", "row 4, column 5 (quantity): is empty"),
        ("model.volatility", "volatility", "head it 'model.volatility'"),
        ("model.volatility", "model.hurst", "is no key that a row can set"),
        ("quantity", "quantiy", "head it 'quantity'"),
        ("model.volatility", "model_volatility", "head it 'model.volatility'"),
        ("model.volatility", "Implied Vol", "head it 'model.volatility'"),
        ("desk", "underlying_price", "head it 'model.spot'"),
        ("quantity", "Position", "head it 'quantity'"),
        ("desk", "Buy/Sell", "give each quantity its sign"),
        ("desk", "valuation_date", "set valuation_date="),
        ("2027-10-04", "9M", "row 5, column 4 (expiry): '9M' is a tenor, and other"),
        ("call,call", "call,asian_call", "of which 'european' leaves one"),
        ("desk", "horizon", "takes this from the column 'expiry'"),
    ],
)
def test_a_bad_row_is_named_before_any_work(cli, old, new, message):
    Path("book.csv").write_text(BOOK.replace(old, new))
    assert message in cli(f"book book.csv {TODAY}", status=2).err
    assert not Path("outputs").exists()


def test_a_failed_chain_costs_no_other_and_resume_keeps_them(cli, monkeypatch):
    Path("book.csv").write_text(BOOK)
    solve, solved = book.solve, []

    def failing(job, folder):
        if isinstance(job.payoff, sigcli.Call):
            raise NumericalError("overflow")
        return solve(job, folder)

    monkeypatch.setattr(book, "solve", failing)
    line = f"book book.csv {TODAY} {TINY} steps=12 hardware.threads=1 hydra.run.dir=out"
    assert "row 5: overflow" in cli(line, status=1).err
    monkeypatch.setattr(book, "solve", lambda job, folder: solved.append(job) or solve(job, folder))
    cli("resume out")
    assert [type(job.payoff) for job in solved] == [sigcli.Call]
    assert pd.read_csv("out/book.csv").low.notna().all()


def test_the_results_never_replace_the_book(cli):
    Path("book.csv").write_text(BOOK)
    assert "would replace it" in cli(f"book book.csv {TODAY} hydra.run.dir=.", status=1).err
    assert Path("book.csv").read_text() == BOOK


def test_a_sweep_of_a_frame_with_a_users_payoff(cli, repository):
    frame = pd.read_csv(io.StringIO("type,strike,days\nstraddle,100,91\nlookback_put,,91"))
    words = "-m", "model.spot=80,120", *TINY.split()
    sweep = sigcli.book(frame, *words, config_dir=repository / "docs/examples")
    low, high = (pd.DataFrame(result.tables["book"]) for result in sweep)
    assert high.low[1] / low.low[1] == pytest.approx(1.5, rel=0.02)
    assert low.delta[0] < 0 < high.delta[0]


def test_a_frame_with_a_list_and_with_both_an_expiry_and_days(cli):
    cells = {"type": "put", "strike": 100, "expiry": 0.5, "days": 30}
    frame = pd.DataFrame([cells | {"payoff.knock_out": [None, 120]}])
    result = sigcli.book(frame, *TINY.split())
    assert sigcli.load(result.folder / "chains/0").job.payoff.knock_out == (None, 120)
    assert pd.DataFrame(result.tables["book"]).years.tolist() == [0.5]
    assert "these columns were not read: days" in result.notes


def test_networks_start_from_their_neighbours_and_from_yesterday(cli):
    Path("book.csv").write_text("type,strike,days\nput,100,30\nput,100,60\nput,100,365\n")
    line = f"book book.csv model=heston {TINY}"
    cli(f"{line} hydra.run.dir=monday")
    cli(f"{line} model.spot=101 start=monday hydra.run.dir=tuesday")

    def starts(day):
        results = (sigcli.Result.load(f"{day}/chains/{number}") for number in range(3))
        return [
            result.problem.get("start", "").partition(f"{Path.cwd()}/")[2] for result in results
        ]

    assert starts("monday") == ["monday/chains/1", "", "monday/chains/1"]
    assert starts("tuesday") == [f"monday/chains/{number}" for number in range(3)]


@pytest.mark.parametrize("spot", [102, 3000])
def test_a_start_gives_a_tight_and_right_interval_from_few_updates(cli, spot):
    words = "approximator=mlp", "payoff.exercise_dates=6", "steps=24", "horizon=0.7", "plots=false"
    first = sigcli.run(*words, "approximator.updates=600", "paths.test=64")
    keys = {"model.spot": spot, "model.volatility": 0.22, "payoff.strike": spot / 1.02}
    few = "approximator.updates=100", "paths.test=4096"
    new, started = (sigcli.run(*words, *few, keys, {"start": s}) for s in (None, first.folder))
    model, put = (
        sigcli.GBM(spot=spot, volatility=0.22),
        sigcli.Put(strike=spot / 1.02, exercise_dates=6),
    )
    assert started.interval["low"] < oracles.value(model, put, 0.7).price < started.interval["high"]
    assert started.estimates["gap"].value < new.estimates["gap"].value / 2
    assert sigcli.load(started.folder).job.start == first.folder.resolve()


def test_a_start_that_cannot_serve_says_so(cli):
    assert "holds no finished job" in cli("run start=nowhere", status=2).err
    cli(f"run {TINY} steps=50 approximator=linear plots=false hydra.run.dir=first")
    assert "fitted anew" in cli(f"run {TINY} steps=50 plots=false start=first").out


def test_workers_keep_to_the_order_of_need(tmp_path):
    needs = {0: None, 1: 0, 2: 0, 3: 2, 4: None, 5: 99}

    def work(task):
        has_waited = needs[task] not in needs or (tmp_path / str(needs[task])).exists()
        (tmp_path / str(task)).touch()
        return has_waited, float(torch.ones(2**17).sum())

    assert dict(in_order_of_need(work, needs, 2)) == dict.fromkeys(needs, (True, 2**17))
