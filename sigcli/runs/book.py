"""A file of options. Rows that differ only in the strike are one chain, and each chain is a job
that starts from its nearest neighbour's rule."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from sigcli.calibration.study import Findings, Study
from sigcli.core.dates import Date
from sigcli.core.errors import InputError, NumericalError, Problems, cause_of, listed
from sigcli.core.hardware import Hardware
from sigcli.core.processes import in_order_of_need
from sigcli.core.progress import Progress
from sigcli.core.settings import Steps
from sigcli.data.positions import POSITIONS, SET_BY_COLUMNS, Position, read_positions, read_types
from sigcli.models.base import Model
from sigcli.runs.config import GROUPS, class_of, config_of, job_from, section_of
from sigcli.runs.provenance import code_versions
from sigcli.runs.results import Result
from sigcli.runs.runner import settle, solve
from sigcli.runs.starts import Config, distance, nearest, problem_of, stored_jobs
from sigcli.runs.tensors import is_finished
from sigcli.runs.totals import Line, book_findings
from sigcli.solving.approximators.base import Approximator, Network
from sigcli.solving.features import Signature
from sigcli.solving.job import Accuracy, Folder, Job, Sensitivities
from sigcli.solving.sampler import Paths

MAX_ROWS = 100_000
ROW_KEYS = ("accuracy", "steps")
"""Those of the job that a row may set, beside the model's and the payoff's."""
NEIGHBOURS = 64
"""A chain's start is sought among this many chains before it."""


@dataclass
class Chain:
    config: Config
    """That of its job, without the strikes."""
    positions: list[Position] = field(default_factory=list)

    @property
    def strikes(self) -> list[float]:
        return sorted({each.strike for each in self.positions if each.strike is not None})

    @property
    def rows(self) -> str:
        return "row" + "s" * (len(self.positions) > 1) + f" {_numbers(self.positions)}"

    def job(self, *strikes: float) -> Job:
        strikes = strikes or tuple(self.strikes)
        strike = {"strike": strikes if len(strikes) > 1 else strikes[0]} if strikes else {}
        return job_from(self.config | {"payoff": self.config["payoff"] | strike})


class Book(Study):
    """Prices a file of options, each with its interval and its Greeks."""

    meanings = POSITIONS

    model: Model
    """The process of all rows. A column such as `model.volatility` sets a key for its row."""
    valuation_date: Date | None = None
    """Today's date, if any expiry or dividend is a date. A year has 365 days."""
    accuracy: Accuracy | None = 0.005
    """The width of each row's interval, as a share of its price or of a hundredth of the spot."""
    sensitivities: Sensitivities = ()
    """Keys of the model, such as [volatility]. Each row gets its price's derivative in each."""
    start: Folder | None = None
    """The folder of an earlier book or run. Each chain starts from the nearest of its rules."""
    steps: Steps | None = None
    """The simulation's steps to each expiry. Left out, as many as the accuracy needs."""
    approximator: Approximator | None = None
    """The function of the features that is fitted. Left out, the one that measures best."""
    signature: Signature = Signature()
    """The features that the rules see."""
    paths: Paths = Paths()
    """The numbers of paths for each chain."""
    hardware: Hardware = Hardware()
    """Where it runs. On the processor, each of the `threads` takes one chain at a time."""
    payoffs: Annotated[dict[str, Config], Field(repr=False)] = {}  # noqa: RUF012
    """The config of each payoff that the file names."""

    def types(self, offered: Collection[str]) -> set[str]:
        with self._sheet() as sheet:
            return set(read_types(sheet, offered))

    def check(self) -> None:
        chains, problems = self._chains()[0], Problems()
        if self.start:
            stored_jobs(self.start)
        self.hardware.check_available()
        for _, found in self._shared(partial(_problems, chains), dict.fromkeys(range(len(chains)))):
            problems += (f"{self.file}, {problem}" for problem in found)
        problems.check()

    def run(self, progress: Progress, folder: Path = Path()) -> Findings:
        if (folder / "book.csv").resolve() == self.file:
            raise InputError(f"{self.file}: the results would replace it; choose another folder")
        chains, unread = self._chains()
        folders = [folder.resolve() / "chains" / str(number) for number in range(len(chains))]
        jobs = [chain.job() for chain in chains]
        starts = self._starts(jobs, folders)
        places = {own: number for number, own in enumerate(folders)}
        needs = {number: start and places.get(start) for number, start in starts.items()}

        def price(number: int) -> Result:
            return _priced(jobs[number], folders[number], starts[number], self._workers(chains))

        results, done, rows = {}, 0, sum(len(chain.positions) for chain in chains)
        progress("pricing", 0)
        for number, result in self._shared(price, needs):
            results[number], done = result, done + len(chains[number].positions)
            progress("pricing", done / rows)
        if failed := [
            f"{chains[n].rows}: {r.error}" for n, r in sorted(results.items()) if r.error
        ]:
            raise NumericalError(f"{'; '.join(failed)}; the other rows are kept in chains/")
        lines = [
            Line(position, f"chains/{number}", results[number], chain.strikes)
            for number, chain in enumerate(chains)
            for position in chain.positions
        ]
        statement = {
            "problem": f"a book of {rows} option{'s' * (rows > 1)}, from {self.file.name}",
            "model": f"{self.model.label()}: {self.model.summary()}",
        }
        if keys := dict.fromkeys(key for line in lines for key in line.position.keys):
            statement["by row"] = ", ".join(keys)
        notes = [f"these columns were not read: {listed(unread)}"] if unread else []
        return book_findings(sorted(lines, key=lambda line: line.position.row), statement, notes)

    def _chains(self) -> tuple[list[Chain], list[str]]:
        """With the headers of the columns that were not read."""
        classes = [class_of("payoff", section) for section in self.payoffs.values()]
        keys = [f"model.{key}" for key in type(self.model).model_fields] + [*ROW_KEYS]
        keys += {f"payoff.{key}": None for cls in classes for key in cls.model_fields}
        with self._sheet() as sheet:
            if len(sheet.rows) > MAX_ROWS:
                raise InputError(f"{self.file}: has over {MAX_ROWS:,} rows; split it")
            keys = [key for key in keys if key not in SET_BY_COLUMNS]
            positions, unread = read_positions(sheet, self.payoffs, keys, self.valuation_date)
        common = self.model_dump(mode="json", include=Job.model_fields.keys() - {*GROUPS, "start"})
        common |= {name: section_of(part) for name, part in self if name in GROUPS and part}
        common |= {"solver": {"_target_": "sigcli.Dual"}, "plots": False}
        chains: dict[str, Chain] = {}
        for position in positions:
            config = _config(common | {"payoff": self.payoffs[position.type]}, position)
            name = json.dumps([config, position.strike is None], sort_keys=True, default=str)
            chains.setdefault(name, Chain(config)).positions.append(position)
        return list(chains.values()), unread

    def _starts(self, jobs: list[Job], folders: list[Path]) -> dict[int, Path | None]:
        """In an order in which each comes after its start: for each payoff, outwards from the
        middle expiry. Only a network gains from a start."""
        problems, starts = [problem_of(config_of(job)) for job in jobs], {}
        stored = stored_jobs(self.start) if self.start else {}
        for kind in dict.fromkeys(type(job.payoff) for job in jobs):
            own = [number for number, job in enumerate(jobs) if type(job.payoff) is kind]
            first = sorted(own, key=lambda number: jobs[number].horizon)[len(own) // 2]
            own.sort(key=lambda number: distance(problems[first], problems[number]))
            adapts = isinstance(settle(jobs[first])[1].approximator, Network)
            for place, number in enumerate(own):
                earlier = own[max(place - NEIGHBOURS, 0) : place] if adapts else []
                others = stored | {folders[other]: problems[other] for other in earlier}
                starts[number] = nearest(problems[number], others) if others else None
        return starts

    def _workers(self, tasks: Collection[Any]) -> int:
        return min(torch.get_num_threads(), len(tasks)) if self.hardware.device == "cpu" else 1

    def _shared(self, work: Any, needs: dict[int, Any]) -> Iterator[tuple[int, Any]]:
        return in_order_of_need(work, needs, self._workers(needs))


def _config(common: Config, position: Position) -> Config:
    config: Config = common | {"horizon": position.years}
    dates = [position.years] if position.exercise == "european" else position.exercise
    config["payoff"] = {key: value for key, value in config["payoff"].items() if key != "strike"}
    for key, value in {"payoff.exercise_dates": dates, **position.keys}.items():
        section, _, name = key.rpartition(".")
        config |= {section: config[section] | {name: value}} if section else {name: value}
    return config


def _problems(chains: list[Chain], number: int) -> list[str]:
    """Each with the rows that it is about."""
    chain = chains[number]

    def of(*strikes: float) -> tuple[str, ...]:
        try:
            job = chain.job(*strikes)
            if not chain.strikes and "strike" in type(job.payoff).model_fields:
                return (f"a {job.payoff.label()} needs a strike",)
            is_european = chain.positions[0].exercise == "european"
            if is_european and not getattr(job.payoff, "memoryless", True):
                return (
                    f"{job.payoff.label()} is not `memoryless`, and may read prices on its dates, "
                    "of which 'european' leaves one; give their count, and payoff.first_exercise",
                )
            settle(job)
        except InputError as error:
            return error.problems
        return ()

    if not (whole := of()):
        return []
    rows: dict[str, list[Position]] = {}
    for position in chain.positions if len(chain.strikes) > 1 else ():
        for problem in of(position.strike or 0):
            rows.setdefault(problem, []).append(position)
    rows = rows or dict.fromkeys(whole, chain.positions)
    return [f"{Chain(chain.config, own).rows}: {problem}" for problem, own in rows.items()]


def _priced(job: Job, folder: Path, start: Path | None, workers: int) -> Result:
    """A failure is a result too, so that the other chains go on."""
    if is_finished(folder) and Result.load(folder).provenance["code"] == code_versions(job):
        return Result.load(folder)
    keys: dict[str, Any] = {"start": start if start and is_finished(start) else None}
    if workers > 1:
        keys["hardware"] = job.hardware.model_copy(update={"threads": 1})
    try:
        return solve(job.model_copy(update=keys), folder)[0]
    except (InputError, NumericalError) as error:
        return Result("failed", cause_of(error))


def _numbers(positions: list[Position]) -> str:
    return listed([str(position.row) for position in positions])
