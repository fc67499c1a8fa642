"""A container in which the package and the home folder cannot be written."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sigcli.core import caches
from tests.helpers import gbm_paths

# Permissions bind root only once it has given up the capability to override them.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
COMMANDS = """
import os, sigcli
from sigcli.cli.main import main

assert "/site/" in sigcli.__file__
assert not any(os.access(folder, os.W_OK) for folder in (*sigcli.__path__, os.environ["HOME"]))
for line in (
    "run paths.train=128 paths.test=128 hydra.run.dir=put",
    "apply put path.csv",
    "calibrate quotes.csv model=heston model.spot=100 model.rate=0 model.dividend=0 hydra.run.dir=fit",
    "estimate variances.csv hydra.run.dir=roughness",
):
    assert main(line.split()) == 0, line
"""


def write_inputs():
    Path("path.csv").write_text("price\n100\n97\n94\n")
    quotes = [(t, k, 0.2 + (100 - k) / 2000) for t in (0.5, 1.0) for k in (90, 95, 100, 105, 110)]
    pd.DataFrame(quotes, columns=["expiry", "strike", "iv"]).to_csv("quotes.csv", index=False)
    dates = pd.bdate_range("2020-01-01", periods=1000)
    variances = np.square(gbm_paths(1, len(dates) - 1)[0] / 1e4)
    pd.DataFrame({"date": dates, "variance": variances}).to_csv("variances.csv", index=False)


@pytest.mark.skipif(sys.platform != "linux", reason="needs setpriv")
def test_every_command_works_and_keeps_its_kernels(repository, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    package, junk = tmp_path / "site/sigcli", shutil.ignore_patterns("__pycache__")
    shutil.copytree(repository / "sigcli", package, ignore=junk)
    for name in ("conf", "experiments"):
        shutil.copytree(repository / name, package / name, ignore=junk)
    for name in ("home", "temporary"):
        Path(name).mkdir()
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(package.parent),
        "HOME": str(tmp_path / "home"),
        "TMPDIR": str(tmp_path / "temporary"),
        "OMP_NUM_THREADS": "1",
    }
    command = [*(UNPRIVILEGED if os.getuid() == 0 else []), sys.executable, "-c", COMMANDS]
    subprocess.run(["chmod", "-R", "a-w", "site", "home"], check=True)
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    subprocess.run(["chmod", "-R", "u+w", "site", "home"], check=True)
    assert run.returncode == 0, run.stderr
    assert not [line for line in run.stderr.splitlines() if not line.endswith(" s left")]
    assert all(list(Path(folder).glob("*.png")) for folder in ("put", "fit", "roughness"))
    assert list(Path("temporary").rglob("*.nbi")) and list(Path("temporary").rglob("fontlist*"))


def test_only_one_module_asks_for_a_kernel_to_be_cached(repository):
    """It does without a cache where none can be written, and a bare `cache=True` fails there."""
    askers = {
        file.relative_to(repository).as_posix()
        for file in (repository / "sigcli").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if (isinstance(node, ast.keyword) and node.arg == "cache")
        or (isinstance(node, ast.Attribute) and node.attr == "enable_caching")
    }
    assert askers == {"sigcli/core/compiling.py"}


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "loop.py").write_text("def double(x):\n    return 2 * x\n")
    # A file in a folder's place stops root too.
    (blocked := tmp_path / "__pycache__").touch()
    script = "import loop; from sigcli.core.compiling import compiled_loop; assert compiled_loop(loop.double)(2) == 4"
    environment = os.environ | dict.fromkeys(["XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("mode", [0o700, 0o777])
def test_caches_move_to_a_folder_that_nobody_else_can_write(tmp_path, monkeypatch, mode):
    (usual := tmp_path / f"sigcli-{os.getuid()}").mkdir()
    usual.chmod(mode)
    monkeypatch.setattr(caches.tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", {"MPLCONFIGDIR": "mine"})
    monkeypatch.setattr(os, "access", lambda *_: False)
    caches.redirect_unwritable_caches()
    folder = Path(os.environ["TRITON_HOME"])
    assert (folder == usual) == (mode == 0o700)
    assert folder.stat().st_mode & 0o777 == 0o700
    assert os.environ["MPLCONFIGDIR"] == "mine"
