import os
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from tests.helpers import TINY

SMALL = "paths.train=64 paths.test=64 steps=2 payoff.exercise_dates=2"
CROWDS = {
    "many": [str(n) for n in range(10_000, 10_060)],
    "uneven": ["60", "99.5", "99.75", "100", "100.25", "140"],
    "fractions": ["1/1024", "1/64", "1/63", "1/16", "1/4", "1"],
    "names": [f"a/long/way/down/to/the/paths_of_desk_{n}.csv" for n in range(15)],
}


@pytest.mark.parametrize("values", CROWDS.values(), ids=CROWDS)
def test_no_text_collides_and_the_legend_covers_no_data(report, drawn, values):
    report([({"model.x": x, "solver": f"solver_{n}"}, {}) for x in values for n in range(5)])
    (figure,) = drawn
    legend = figure.legends[0].get_window_extent()
    for axes in figure.axes:
        assert not legend.overlaps(axes.get_window_extent())
        assert len(axes.get_xticklabels()) > 2
        for labels in (axes.get_xticklabels(), axes.get_yticklabels()):
            boxes = [label.get_window_extent() for label in labels]
            assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.parametrize(
    ("panels", "titles"),
    [
        ([], ["price", "gap (%)"]),
        (["gap", "seconds"], ["gap (%)", "time (s)"]),
        (["upper", "secnds"], ["upper bound"]),
    ],
)
def test_panels(report, drawn, capsys, panels, titles):
    report([({"signature.depth": depth}, {}) for depth in "12"], panels=panels)
    assert [axes.get_ylabel() for axes in drawn[0].axes] == titles
    assert drawn[0].axes[0].get_xlabel() == "depth 𝑁"
    assert ("no job has 'secnds'" in capsys.readouterr().err) == ("secnds" in panels)


def test_a_users_matplotlib_settings_change_nothing(cli, tmp_path):
    cli(f"run -m model.spot=90,110 {SMALL} plots=true hydra.sweep.dir=out")
    figures = sorted(Path("out").rglob("*.p[nd][gf]"))
    before = [file.read_bytes() for file in figures]
    for file in figures:
        file.unlink()
    Path("matplotlibrc").write_text(
        "text.usetex: True\nlines.linewidth: 7\nlines.markeredgewidth: 3\nsavefig.facecolor: red\n"
        "font.size: 30\naxes.grid: True\nfigure.dpi: 37\n"
    )
    inline = {"MPLBACKEND": "module://matplotlib_inline.backend_inline"}
    command = [sys.executable, "-m", "sigcli", "report", "out"]
    run = subprocess.run(command, env=os.environ | inline, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    assert len(figures) == 6
    assert [file.read_bytes() for file in figures] == before


def test_the_caller_keeps_its_back_end():
    script = (
        "import os; from sigcli.report.folder import _import_matplotlib; _import_matplotlib();"
        "import matplotlib; print(matplotlib.get_backend(), os.environ['MPLBACKEND'])"
    )
    environment = os.environ | {"MPLBACKEND": "svg"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"svg svg\n"


@pytest.mark.parametrize("overrides", [SMALL, f"-m seed=1,2 {SMALL} {TINY}"], ids=["job", "sweep"])
def test_a_figure_that_fails_costs_no_result(cli, monkeypatch, overrides):
    def fail(*_, **__):
        raise RuntimeError("no fonts")

    monkeypatch.setattr(Figure, "savefig", fail)
    outcome = cli(f"run {overrides} hydra.run.dir=out hydra.sweep.dir=out")
    assert " ± " in outcome.out
    assert "could not be drawn (RuntimeError: no fonts)" in outcome.err
    assert cli("report out", status=1).out == outcome.out
