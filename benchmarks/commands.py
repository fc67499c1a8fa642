"""Whole commands, from the interpreter's start to its exit, beside those of another commit.

Both versions run on this environment's packages, with their bytecode and kernels compiled, and in
turns, so that a busy spell of the machine falls on both. Times are medians.
"""

import compileall
import io
import os
import subprocess
import sys
import tarfile
import time
import tomllib
from argparse import ArgumentParser
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import yaml

from benchmarks.timing import print_header, print_row
from sigcli.runs.plan import Sweep

ROOT = Path(__file__).parent.parent
TABLES = ("table1", "table2")
CASES = ("default", "heston_put", "rough_heston_put", "rough_bergomi_put", "fbm_stopping", *TABLES)
COPIES = (1, 2, 4)
BLOCK_KEYS = ("solver", "solver.time_varying", "signature.fading")
CELL_KEYS = (*BLOCK_KEYS, "model.hurst", "signature.depth")
ONE_CELL_A_BLOCK = ("model.hurst=1/4", "signature.depth=2")
MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Run:
    seconds: float
    gigabytes: float
    """The peak of its largest process."""
    sweep: Sweep


@dataclass(frozen=True)
class Version:
    name: str
    root: Path
    """Python finds `sigcli` here before it looks at what is installed."""
    experiments: Path
    scratch: Path

    def prepare(self) -> "Version":
        compileall.compile_dir(self.root / "sigcli", quiet=1)
        script = "import sigcli.conf; print(sigcli.__file__, sigcli.conf.__file__, sep='\\n')"
        found = self._python("-c", script, stdout=subprocess.PIPE, text=True).communicate()[0]
        places = [Path(line).resolve() for line in found.splitlines()]
        if not places or not all(place.is_relative_to(self.root.resolve()) for place in places):
            sys.exit(f"{self.name}: Python takes sigcli from {found.split()}, not from {self.root}")
        return self

    def experiment(self, name: str) -> dict[str, Any]:
        return yaml.safe_load((self.experiments / f"{name}.yaml").read_text())

    def run(self, arguments: Sequence[str], copies: int = 1, name: str = "run") -> Run:
        """Until the last of the copies has ended."""
        folders = [Path(mkdtemp(dir=self.scratch)) for _ in range(copies)]
        processes, start = [], time.perf_counter()
        for folder in folders:
            places = [f"hydra.{mode}.dir='{folder}'" for mode in ("run", "sweep")]
            with (folder / "console").open("w") as log:
                command = "-m", "sigcli", name, *arguments, *places
                processes.append(self._python(*command, stdout=log, stderr=log))
        peak = 0
        for process in processes:
            _, process.returncode, usage = os.wait4(process.pid, 0)
            peak = max(peak, usage.ru_maxrss)
        seconds = time.perf_counter() - start
        for process, folder in zip(processes, folders, strict=True):
            if process.returncode:
                sys.exit(f"{self.name}: {' '.join(arguments)}\n{(folder / 'console').read_text()}")
        return Run(seconds, peak * MAXRSS_BYTES / 1e9, Sweep.load(folders[0]))

    def _python(self, *arguments: str, **options: Any) -> subprocess.Popen[Any]:
        environment = os.environ | {"PYTHONPATH": str(self.root)}
        return subprocess.Popen(
            [sys.executable, *arguments], cwd=self.scratch, env=environment, **options
        )


def exported(commit: str, scratch: Path) -> Version:
    """The commit, with its packages laid out as its wheel would have them."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        sys.exit(f"--against {commit}: {archive.stderr.decode().strip()}")
    root = scratch / "export"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(root, filter="data")
    project = tomllib.loads((root / "pyproject.toml").read_text())
    for package, folder in project["tool"]["setuptools"]["package-dir"].items():
        (root / folder).rename(root.joinpath(*package.split(".")))
    return Version(commit, root, root / "sigcli" / "experiments", scratch)


def warmed(case: str, version: Version, versions: Sequence[Version]) -> list[str]:
    """The case's arguments, after a run that fills the caches."""
    arguments = [] if case == "default" else [f"experiment={case}"]
    if case in TABLES:
        arguments = _on_shared_blocks(case, version, versions)
    version.run([*arguments, *ONE_CELL_A_BLOCK * (case in TABLES)])
    return arguments


def _on_shared_blocks(table: str, version: Version, versions: Sequence[Version]) -> list[str]:
    def block(sweep: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(map(sweep.get, BLOCK_KEYS))

    shared = set.intersection(*({*map(block, v.experiment(table)["sweeps"])} for v in versions))
    experiment = version.experiment(table)
    experiment["sweeps"] = [sweep for sweep in experiment["sweeps"] if block(sweep) in shared]
    folder = Path(mkdtemp(dir=version.scratch))
    (folder / "experiment").mkdir()
    text = f"# @package _global_\n{yaml.safe_dump(experiment, sort_keys=False)}"
    (folder / "experiment" / "shared.yaml").write_text(text)
    return ["--config-dir", str(folder), "experiment=shared"]


def accuracy(sweeps: Sequence[Sweep]) -> list[str]:
    """A column for each version. A table's figures are in the last, against the first."""
    if not sweeps[0].plan.is_sweep:
        gaps = (sweep[0].share("gap") for sweep in sweeps)
        return [f"{gap}%" if gap else "" for gap in gaps]
    if len(sweeps) == 1:
        return [""]
    before, after = map(_cells, sweeps)
    pairs = [(before[cell], after[cell]) for cell in before]
    loss = max(new[0] - old[0] for old, new in pairs)
    growth = max(new[1] - old[1] for old, new in pairs)
    return ["", f"worst of {len(pairs)} cells {loss:+.2g}, of their errors {growth:+.2g}"]


def _cells(sweep: Sweep) -> dict[tuple[Any, ...], tuple[float, float]]:
    """Each one's value, with the sign that makes less better, and its standard error."""
    return {
        tuple(map(job.labels.get, CELL_KEYS)): (
            estimate.value * (-1 if name == "improvement" else 1),
            estimate.stderr,
        )
        for job, result in zip(sweep.plan.jobs, sweep, strict=True)
        for name, estimate in result.main_estimates().items()
    }


def compare(cases: Sequence[str], versions: Sequence[Version], repeats: int) -> None:
    def each(title: str) -> list[str]:
        return [f"{title}, {version.name}" for version in versions]

    ratio = ["Ratio"] * (len(versions) > 1)
    print_header("Whole commands", ["Run", *each("Seconds"), *ratio, *each("GB"), *each("Gap")])
    for case in cases:
        arguments = [warmed(case, version, versions) for version in versions]
        turns = [[*map(Version.run, versions, arguments)] for _ in range(repeats)]
        by_version = list(zip(*turns, strict=True))
        seconds = [median(run.seconds for run in runs) for runs in by_version]
        peaks = [max(run.gigabytes for run in runs) for runs in by_version]
        figures = [*seconds, *(seconds[0] / seconds[-1] for _ in ratio), *peaks]
        gaps = accuracy([run.sweep for run in turns[0]])
        print_row([case, *(f"{figure:.2f}" for figure in figures), *gaps])


def crowd(cases: Sequence[str], versions: Sequence[Version], repeats: int) -> None:
    columns = ["Run", "Version", "Seconds alone", *(f"{n} together" for n in COPIES[1:])]
    print_header("Copies that start together, in multiples of the time of one", columns)
    for case in cases:
        for version in versions:
            arguments = warmed(case, version, versions)
            turns = [[version.run(arguments, n).seconds for n in COPIES] for _ in range(repeats)]
            alone, *others = map(median, zip(*turns, strict=True))
            print_row([case, version.name, f"{alone:.2f}", *(f"{s / alone:.2f}" for s in others)])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"of {', '.join(CASES)}")
    parser.add_argument("--against", metavar="COMMIT", help="the commit to compare with")
    parser.add_argument("--repeats", type=int, default=3, help="the timed runs of each case")
    parser.add_argument("--together", action="store_true", help="start 1, 2 and 4 copies at once")
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in CASES]:
        parser.error(f"{unknown[0]} is not one of {', '.join(CASES)}")
    if options.repeats < 1:
        parser.error(f"--repeats {options.repeats}: must be at least 1")
    cases = options.cases or [case for case in CASES if not (options.together and case in TABLES)]
    with TemporaryDirectory() as scratch:
        versions = [exported(options.against, Path(scratch))] if options.against else []
        versions.append(Version("now", ROOT, ROOT / "experiments", Path(scratch)))
        measure = crowd if options.together else compare
        measure(cases, [version.prepare() for version in versions], options.repeats)


if __name__ == "__main__":
    main()
