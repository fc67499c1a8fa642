from pathlib import Path

import pandas as pd
import pytest

from sigcli.core.estimate import Estimate
from sigcli.report.folder import show
from sigcli.report.labels import Labels
from sigcli.runs.plan import Plan
from tests.helpers import TINY

pytestmark = pytest.mark.usefixtures("drawn")


def columns(folder):
    lines = (folder / "table.md").read_text(encoding="utf-8").splitlines()
    header, _, *rows = (line[2:-2].split(" | ") for line in lines if line.startswith("|"))
    return {name: [row[number] for row in rows] for number, name in enumerate(header)}


def test_a_column_has_words_even_decimals_and_errors(report):
    exact = {"estimates": {"lower": Estimate(7, 1e-7)}}
    jobs = [({"model.hurst": "0.25"}, {}), ({"model.hurst": "0.30000000000000004"}, exact)]
    folder = report(jobs).folder
    table = columns(folder)
    assert table["Hurst index H"] == ["0.25", "0.30"]
    assert table["lower bound"] == ["6.0000 ± 0.0020", "7.0000 ± 0.0001"]
    assert table["gap (%)"] == ["0.826 ± 0.017", "0.709 ± 0.014"]
    latex = (folder / "table.tex").read_text(encoding="utf-8")
    assert "\\toprule\nHurst index $H$ &" in latex


def test_one_price_near_zero_makes_the_whole_gap_column_absolute(report):
    nothing = {"estimates": {"upper": Estimate(0.001, 0.003)}}
    table = columns(report([({"steps": "1"}, {}), ({"steps": "2"}, nothing)]).folder)
    assert table["gap"] == ["0.0500 ± 0.0010"] * 2


@pytest.mark.parametrize("others", [[], [({"steps": "2"}, {})]], ids=["all", "one"])
def test_failed_jobs_keep_their_rows(report, drawn, others):
    table = columns(report([({"steps": "1"}, {"status": "failed"}), *others]).folder)
    assert (table["time steps"][0], table["status"][0]) == ("1", "failed")
    assert len(drawn) == len(others)


def test_notes_and_intervals_reach_every_table(report, capsys):
    first = {"notes": ["raise paths.train"], "interval": {"low": 5.99999, "high": 6.10001}}
    second = {"notes": ["add steps", "raise paths.train"]}
    sweep = report([({"steps": "1"}, first), ({"steps": "2"}, second)])
    table = columns(sweep.folder)
    assert table["95% interval"] == ["[5.9999, 6.1001]", ""]
    assert table["notes"] == ["(1)", "(2) (1)"]
    show(sweep)
    files = [(sweep.folder / f"table.{end}").read_text(encoding="utf-8") for end in ("md", "tex")]
    for text in (capsys.readouterr().out, *files):
        assert "(1) raise paths.train" in text
        assert "(2) add steps" in text
    frame = pd.read_csv(sweep.folder / "results.csv")
    assert (frame.low[0], frame.high[0]) == (5.99999, 6.10001)
    assert frame.notes.tolist() == ["raise paths.train", "add steps | raise paths.train"]


@pytest.mark.parametrize("order", [1, -1])
def test_pooling_keeps_what_only_some_seeds_have(report, order):
    seeds = [
        {"interval": {"low": 6, "high": 8}, "notes": ["no delta"]},
        {"interval": {"low": 7, "high": 9}, "estimates": {"delta": Estimate(-0.4, 0.01)}},
    ]
    jobs = [({"seed": str(seed)}, fields) for seed, fields in enumerate(seeds[::order])]
    table = columns(report(jobs, panels=["delta"]).folder)
    assert table["delta"] == ["-0.400 ± 0.010"]
    assert table["95% interval"] == ["[6.50, 8.50]"]
    assert (table["notes"], table["seeds"]) == (["(1)"], ["2"])


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("model.hurst", "1/16", "𝐻 = 1/16"),
        ("model.spot", "100000.0", "𝑆₀ = 100000"),
        ("model", "rough_heston", "rough Heston"),
        ("model", "own_model", "own model"),
        ("model.jump_size", "-0.1", "jump size: -0.1"),
        ("model.antithetic", "true", "antithetic: yes"),
        ("model.file", "my_paths.csv", "file: my_paths.csv"),
        ("model.eta", "2", "ν = 2"),
        ("solver", "dual", "ours"),
    ],
)
def test_a_setting_in_words(key, text, expected):
    assert Labels({"model.eta": "wildness ν", "solver=dual": "ours"}).setting(key, text) == expected


def test_swept_keys_never_share_a_label():
    keys = ["solver.updates", "approximator.updates"]
    assert [Labels({}, keys).key(key) for key in keys] == ["solver updates", "approximator updates"]


def test_an_experiment_and_the_command_set_labels_which_the_plan_keeps(cli):
    Path("experiment").mkdir()
    Path("experiment/own.yaml").write_text(
        "# @package _global_\nlabels: {model.rho: leverage, lower: bid, upper: ask}\n"
        "sweeps:\n  - model.rho: range(-0.3,0.05,0.1)\n"
    )
    small = f"model=heston payoff.exercise_dates=1 steps=1 approximator=linear {TINY}"
    out = cli(f"run -cd . experiment=own ++labels.upper=offer {small} hydra.sweep.dir=out").out
    table = columns(Path("out"))
    assert list(table)[:3] == ["leverage", "bid", "offer"]
    rhos = [job.config["model"]["rho"] for job in Plan.load(Path("out")).jobs]
    assert rhos == [-0.3, -0.2, -0.1, 0]
    caption = " ".join(out.split())
    assert "Heston, spot S₀ = 100," in caption
    assert "vol of vol 0.3" in caption
    assert "leverage -0.3" not in caption
    assert cli("report out").out == out


@pytest.mark.parametrize("bad", ["panels=gap", "+labels.lower=[a]", "++labels=3"])
def test_bad_labels_and_panels_are_refused_before_any_work(cli, bad):
    assert bad.lstrip("+").partition("=")[0] in cli(f"run -m seed=1,2 {bad}", 2).err
    assert not Path("outputs").exists()


def test_more_seeds_shrink_the_sampling_error_and_not_the_allowance(report):
    delta = {"estimates": {"delta": Estimate(-0.4, 0.08).allowing(0.03)}}
    jobs = [({"seed": str(seed)}, delta) for seed in range(4)]
    assert columns(report(jobs, panels=["delta"]).folder)["delta"] == ["-0.400 ± 0.050"]


def test_a_published_figure_that_is_one_bound_says_which(report):
    figures = {"value": 6.1}, {"lower": 6, "upper": 6.25}, {"lower": 6}, {"upper": 7}
    jobs = [({"steps": str(n)}, {"published": each}) for n, each in enumerate(figures)]
    expected = ["6.10", "6.00 to 6.25", "lower bound 6.00", "upper bound 7.00"]
    assert columns(report(jobs).folder)["published"] == expected
