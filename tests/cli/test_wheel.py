"""What a user gets from `pip install`."""

import os
import shutil
import subprocess
import sys

import pytest

import sigcli
from sigcli.core.settings import Settings

RIGHT = """
from pathlib import Path
from typing import Annotated, assert_type

import sigcli

class Mine(sigcli.GBM):
    skew: Annotated[float, sigcli.within("[0, 1]")] = 0.0

job = sigcli.Job(model=Mine(skew=0.5, spot=90), payoff=sigcli.Put(strike=95), solver=sigcli.Dual())
assert_type(sigcli.solve(job), tuple[sigcli.Result, sigcli.FittedRule])
result = sigcli.run("model=heston", {"payoff.strike": 90, "steps": None}, config_dir=Path("mine"))
lower: float = result.estimates["lower"].value
assert_type(sigcli.load(result.folder, config_dir="mine"), sigcli.FittedRule)
for each in sigcli.run("-m", "seed=1,2"):
    assert_type(each, sigcli.Result)
assert_type(sigcli.Heston(v0=0.1).v0, float)
sigcli.Recorded(file="paths.csv")
assert_type(sigcli.__version__, str)
"""
WRONG = {
    'sigcli.Heston(v0="x")': "arg-type",
    "sigcli.Heston(hurst=0.1)": "call-arg",
    "Mine(skw=0.5)": "call-arg",
    'sigcli.Dual(martingale="half")': "arg-type",
    "sigcli.Hestn()": "attr-defined",
    "result.estimate": "union-attr",
}


@pytest.fixture(scope="module")
def home(repository, tmp_path_factory):
    """A folder with the package installed in `site`."""
    home = tmp_path_factory.mktemp("wheel")
    junk = shutil.ignore_patterns("__pycache__")
    for name in ("sigcli", "conf", "experiments"):
        shutil.copytree(repository / name, home / "source" / name, ignore=junk)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(repository / name, home / "source")
    install = python(home, "pip install --no-deps --no-build-isolation --no-index -t site ./source")
    assert install.returncode == 0, install.stderr
    return home


def python(home, line):
    command = [sys.executable, "-m", *line.split()]
    environment = os.environ | {"PYTHONPATH": str(home / "site")}
    return subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)


def test_the_wheel_runs_in_any_folder(repository, home):
    for file in (repository / "sigcli").rglob("*.py"):
        assert (home / "site" / file.relative_to(repository)).exists()
    run = python(home, "sigcli run experiment=table2 --cfg all -p hydra.runtime.config_sources")
    assert str(home / "site/sigcli/conf") in run.stdout, run.stderr


def test_strict_mypy_understands_a_users_script(home):
    # Without pydantic's plugin, a field's default counts only if it is given by keyword.
    without_arguments = [
        f"sigcli.{name}()"
        for name in sigcli.__all__
        if isinstance(cls := getattr(sigcli, name), type)
        and issubclass(cls, Settings)
        and not cls.__abstractmethods__
        and not any(field.is_required() for field in cls.model_fields.values())
    ]
    lines = [*RIGHT.splitlines(), *without_arguments, *WRONG]
    (home / "script.py").write_text("\n".join(lines))
    # Reading these libraries would take a minute.
    (home / "mypy.ini").write_text(
        "[mypy]\n[mypy-torch.*,numpy.*,numba.*,matplotlib.*,rich.*]\n"
        "follow_imports = skip\nfollow_imports_for_stubs = True\n"
    )
    report = python(home, "mypy --strict script.py").stdout
    errors = [line for line in report.splitlines() if ": error:" in line]
    found = {lines[int(e.split(":")[1]) - 1]: e.rpartition("[")[2].rstrip("]") for e in errors}
    assert found == WRONG, report
