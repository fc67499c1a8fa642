import io
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import sigcli
from sigcli.report.formats import TextTable, csv_text
from sigcli.report.labels import DEFAULTS
from sigcli.report.latex import ESCAPES, MATH
from sigcli.report.pooling import cells_of
from tests.helpers import TINY

AWKWARD = ["a_b & 5% {#1} $x^2$ ~", r"\input{other}", "[1,2]", "*|<b>", "κ é 数"]


def test_text_stays_text_in_latex():
    latex = TextTable("100% & more", ["a_b"], [[[text] for text in AWKWARD]], 1).latex()
    assert r"a\_b \& 5\% \{\#1\} \$x\textasciicircum{}2\$ \textasciitilde{} \\" in latex
    assert r"\textbackslash{}input\{other\} \\" in latex
    assert r"{[}1,2{]} \\" in latex
    assert r"\caption{100\% \& more}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
@pytest.mark.parametrize("count", [5, 500])
def test_latex_compiles_and_fits_its_pages(tmp_path, count):
    rows = [[text, "-1 ± 2"] for text in [*AWKWARD, *DEFAULTS.values(), *MATH, *ESCAPES]][:count]
    blocks = [rows, [["the end", "1.0 (2.0)"]]]
    table = TextTable(" ".join(AWKWARD), ["a", "b"], blocks, 1, AWKWARD)
    (tmp_path / "table.tex").write_text(table.latex(), encoding="utf-8")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "table.tex"], cwd=tmp_path, capture_output=True
    )
    assert run.returncode == 0, run.stdout.decode(errors="replace")
    assert b"too large" not in run.stdout


def test_text_stays_text_in_markdown_and_spreadsheets():
    assert r"| \*\|\<b\> |" in TextTable("", ["a"], [[[AWKWARD[3]]]], 1).markdown()
    frame = pd.DataFrame({"=key": ["=1+1", "@x", "-cmd", "plain"], "number": [-1.5, 1, 2, 3]})
    assert csv_text(frame).splitlines()[:4] == [
        "'=key,number",
        "'=1+1,-1.5",
        "'@x,1.0",
        "'-cmd,2.0",
    ]


def test_seeds_are_pooled(cli):
    sweep = sigcli.run(
        "-m", "seed=1,2,3", "model.spot=90,110", "payoff.exercise_dates=2", "steps=2", *TINY.split()
    )
    frame, cells = sweep.to_frame(), cells_of(sweep)
    assert [cell.seeds for cell in cells] == [3, 3]
    runs, pooled = frame[frame["model.spot"] == 110], cells[1].result.estimates["lower"]
    assert pooled.value == pytest.approx(runs.lower.mean())
    assert pooled.stderr == pytest.approx(
        max(runs.lower.sem(), (runs.lower_stderr**2).sum() ** 0.5 / 3)
    )
    assert cells[1].result.interval == pytest.approx(
        {"low": runs.low.mean(), "high": runs.high.mean()}
    )


def test_a_narrowed_table_and_its_paper_column(cli):
    narrowed = (
        f"run experiment=table2 solver=linear_control model.hurst=0.25,0.3 signature.depth=2 {TINY}"
    )
    assert "(0.30)" in cli(f"{narrowed} hydra.sweep.dir=a").out
    table = pd.read_csv("a/table.csv")
    assert list(table) == ["method", "depth", "hurst", "value", "stderr", "paper", "optimum"]
    assert table.method.tolist() == ["linear", "linear", "time_varying", "time_varying"]
    assert table.paper.fillna(0).tolist() == [0.30, 0, 0, 0]
    assert table.optimum[0] == pytest.approx(0.5189, abs=1e-4)
    cli(f"{narrowed} payoff.impact=0.002 hydra.sweep.dir=b")
    assert pd.read_csv("b/table.csv").paper.isna().all()


@pytest.mark.parametrize(
    ("overrides", "files"),
    [
        ("steps=50", ["exercise.png", "exercise.pdf"]),
        ("solver=deep_control payoff=execution steps=10", ["controls.png", "learning_curve.pdf"]),
        (
            "-m solver=primal,dual",
            ["results.csv", "table.md", "table.tex", "sweep.png", "sweep.pdf"],
        ),
    ],
)
def test_report_redraws_everything(cli, overrides, files):
    first = cli(
        f"run {overrides} paths.train=64 paths.test=64 hydra.run.dir=out hydra.sweep.dir=out"
    )
    before = {name: Path("out", name).read_bytes() for name in files}
    for name in files:
        Path("out", name).unlink()
    assert cli("report out").out == first.out
    assert {name: Path("out", name).read_bytes() for name in files} == before


def test_a_terminal_gets_a_bar_and_a_log_gets_lines(monkeypatch, capsys):
    from sigcli.report import progress

    clock = iter(range(0, 1000, 20))
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    with progress.ProgressDisplay("job", shown=True) as display:
        display("training", 0.1)
        display("training", 0.2)
    assert capsys.readouterr().err == "job training 20%, 160 s left\n"

    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with progress.ProgressDisplay("job", shown=True) as display:
        display("training", 0.5)
    assert "50%" in terminal.getvalue()
    assert "━" in terminal.getvalue()
