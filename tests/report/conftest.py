import pytest
from matplotlib.figure import Figure

from sigcli.core.estimate import Estimate
from sigcli.core.numbers import number_or_text
from sigcli.report.folder import write_report
from sigcli.runs.plan import Plan, PlannedJob, Sweep
from sigcli.runs.results import Result
from sigcli.stopping.display import QUANTITIES


@pytest.fixture
def report(tmp_path):
    """Writes the report of made-up jobs, each its swept keys and its result's further fields."""

    def write(jobs, **shown):
        planned, results = [], []
        for number, (typed, fields) in enumerate(jobs):
            values = {key: number_or_text(text) for key, text in typed.items()}
            config = {"seed": values.get("seed", 0), "plots": False, "model": {"_target_": "a.B"}}
            planned.append(PlannedJob(str(number), typed, values, [], config))
            price = 6.0 + number
            estimates = {
                "lower": Estimate(price, 0.002),
                "upper": Estimate(price + 0.05, 0.003),
                "gap": Estimate(0.05, 0.001),
            }
            whole = {
                "status": "ok",
                "quantities": QUANTITIES,
                "seconds": {"total": 1.0},
                "provenance": {"code": {}},
                "config": config,
            }
            fields = fields | {"estimates": estimates | fields.get("estimates", {})}
            results.append(Result("failed") if "status" in fields else Result(**whole | fields))
        sweep = Sweep(tmp_path, Plan(planned, **shown), results)
        assert write_report(sweep)
        return sweep

    return write


@pytest.fixture
def drawn(monkeypatch):
    """The figures that get saved, laid out but not rendered."""
    figures = []

    def keep(figure, *_, **keys):
        if keys["format"] == "png":
            figure.draw_without_rendering()
            figures.append(figure)

    monkeypatch.setattr(Figure, "savefig", keep)
    return figures
