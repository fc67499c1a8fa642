"""Measures the tables of docs/reference/figures.md, and writes each between its two markers."""

import os
import platform
import re
import shutil
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import ONE_CELL_A_BLOCK, ROOT, Run, Version
from sigcli.runs.results import Result

PAGE = ROOT / "docs/reference/figures.md"
PICTURES = ROOT / "docs/figures"
FEW_PATHS = ("paths.train=64", "paths.validation=64", "paths.test=64")
AUDIT_SEED = 10
"""Nothing was tuned on it."""
ACCURACY_CASES = 24

# Each case is the words of a run, and what is known of it from elsewhere.
INTERVALS = {
    "experiment=gbm_put": "4.4778, exact",
    "experiment=american_put": "6.0904, QuantLib's `QdFpAmericanEngine`",
    "experiment=listed_put": "7.4992, QuantLib's finite differences",
    "experiment=listed_call": "6.9485, the same",
    "experiment=listed_heston": "7.3159, the same",
    "experiment=heston_put": "0.51936, the same",
    "experiment=american_heston": "0.5200, Ikonen and Toivanen",
    "experiment=merton_put": "7.0899, quadrature",
    "experiment=american_merton": "3.24124, Surkov",
    "experiment=rough_heston_put": "At least 6.249, Bayer and Breneis",
    "experiment=rough_heston_chain": "",
    "experiment=rough_bergomi_put": "13.18 to 13.76 on 120 steps, Pelizzari's example notebook",
    "experiment=asian_put": "",
    "experiment=lookback_put": "13.3426, on a grid",
    "experiment=moving_average": "",
    "experiment=swing_put": "44.138, on a grid",
    "experiment=swing_puts payoff.rights=6": "17.747, on a grid",
    "experiment=swing_daily": "354.066, on a grid",
    "experiment=swing_max_call": "",
    "experiment=basket_put": "",
    "experiment=unequal_basket_put": "",
    "experiment=max_call": "13.880 to 13.910, Becker, Cheridito and Jentzen",
    "experiment=fbm_stopping model.hurst=0.1": "1.048 to 1.049, the same",
    "experiment=fbm_stopping model.hurst=0.3": "0.369 to 0.370, the same",
    "experiment=fbm_stopping model.hurst=0.7": "0.206 to 0.207, the same",
    "experiment=fbm_stopping model.hurst=0.9": "0.336 to 0.339, the same",
    "experiment=fbm_stopping model.hurst=1": "0.39495, exact",
}
BARRIER = "payoff.exercise_dates=12 steps=60"
CAPPED_CALL = "payoff=call payoff.knock_out=[null,130] payoff.exercise_dates=12"
YEAR_OF_GAS = "horizon=1 payoff.exercise_dates=365 payoff.total=[1300,1900]"
CALLABLE = "payoff=note payoff.coupon=7/12 payoff.issuer_call=true payoff.knock_in=70"
OWN = "--config-dir docs/examples"
GAME_PUTS = {80: 20.833, 90: 12.863, 100: 6.323, 110: 4.061, 120: 2.824}
KNOCK_OUT_MAX_CALLS = {4: (34.30, 43.08), 8: (45.40, 51.28), 16: (51.85, 54.62)}
NOTES = {
    2: ("98.235 to 98.252", "97.634"),
    5: ("94.865 to 94.880", "90.807 to 90.812"),
    10: ("91.568 to 91.629", "83.110 to 83.137"),
    30: ("86.089 to 86.163", "72.037 to 72.749"),
}
CASH_FLOWS = {
    f"{CAPPED_CALL} steps=60": "9.0014, on a grid",
    f"{CAPPED_CALL} steps=252": "8.9311, the same",
    f"payoff.knock_out=[85,null] {BARRIER}": "5.0270, the same",
    f"payoff.knock_in=[85,null] {BARRIER}": "5.1568, the same",
    **{f"experiment=game_put model.spot={s}": f"{v}, the same" for s, v in GAME_PUTS.items()},
    **{
        f"experiment=knock_out_max_call model.assets={n} model.spot={spot}": f"At least {low:.2f}"
        for n, lows in KNOCK_OUT_MAX_CALLS.items()
        for spot, low in zip((90, 100), lows, strict=True)
    },
    **{
        f"experiment=callable_note model.assets={assets} model.correlation={correlation}": known
        for assets, intervals in NOTES.items()
        for correlation, known in zip((0.6, 0.1), intervals, strict=True)
    },
    "experiment=swaption": "1.8893, the same",
    "experiment=swaption payoff.first_exercise=2": "1.6619, the same",
    "payoff=swaption": "4.6882, QuantLib's finite differences",
    f"{OWN} payoff=plant model.volatility=0.3": "9.9468, on a grid",
    f"{OWN} payoff=convertible horizon=5": "125.953 with choices at any time, Ayache and others",
    "model=rough_heston model.spot=95 horizon=0.5 payoff.cancel_penalty=3": "",
    f"model=rough_heston {CALLABLE}": "",
}
VOLUMES = {
    "experiment=daily_store": "656.15, on a grid",
    "experiment=weekly_store": "105.272, the same",
    "experiment=take_or_pay_month": "65.325, the same",
    f"experiment=take_or_pay_month {YEAR_OF_GAS}": "2702.6, the same",
}
DERIVATIVES = {
    "experiment=listed_put": "−0.4873, 0.02282 and 27.87, QuantLib; theta −4.601, our oracle",
    "experiment=listed_call": "0.5434, 0.02377 and 27.37; theta −9.562, the same",
}
OWN_CLASSES = [
    "model=fractional payoff=identity model.hurst=0.1",
    "model=fractional payoff=identity model.hurst=0.45",
    "model=fractional payoff=identity model.hurst=0.8",
    "model=fractional_ou payoff=identity",
    "model=delayed payoff=identity",
    "model=rough_volatility payoff=put payoff.strike=110 payoff.exercise_dates=12",
    "model=gbm model.volatility=0.3 payoff=above_average payoff.first_exercise=0.04 horizon=0.2",
]
ENTROPIC = "payoff=hedge model.rate=0 horizon=30/365 steps=30 objective=entropic"
HEDGES = {
    "payoff.trading_cost=0": "2.2936, dynamic programming",
    "payoff.trading_cost=0.001 objective.aversion=0.01": "2.3369, the same",
    "payoff.trading_cost=0.005": "2.6309, the same",
}
HESTON_HEDGE = {"experiment=heston_hedge": "0.000255 to about 2%, Abi Jaber and Gérard"}
ROUGH_HEDGE = "model=rough_bergomi horizon=0.25 steps=30 paths.test=131072 claim=lookback_put"
PRICE_ALONE = "signature.with_state=false signature.channels=[price]"
HEDGE_FEATURES = [
    "signature.depth=2",
    "signature.depth=0",
    f"{PRICE_ALONE} signature.fading=true",
    f"{PRICE_ALONE} signature.depth=0",
]

TRACKING = "payoff=tracking steps=100"
CLIPPED = f"{TRACKING} solver=deep_control payoff.control_bounds=[-1,1]"
GAS = "model=mean_reverting model.spot=20 model.level=20 model.speed=4 model.volatility=0.6"
BOUNDED_HEDGE = (
    "payoff=hedge model.rate=0 horizon=30/365 objective=entropic payoff.trading_cost=0.005 "
    "payoff.control_bounds=[0,1]"
)
CONTROL_BOUNDS = {
    f"{TRACKING} solver.bound=true model.hurst=1/16": "0.30219, exact",
    f"{TRACKING} solver.bound=true model.hurst=1/4": "0.20828, exact",
    f"{TRACKING} solver.bound=true model.hurst=3/4": "0.07175, exact",
    CLIPPED: "",
    f"{CLIPPED} model.dimension=3": "",
    "payoff=execution solver=deep_control payoff.control_bounds=[0,null]": "TWAP costs −0.99901",
    "payoff=harvest model.hurst=1/2": "",
    "payoff=harvest model.hurst=1/4": "",
    f"{OWN} payoff=tank solver=deep_control {GAS} model.rate=0": "−3.703, dynamic programming",
}
HEDGE_BOUNDS = {"steps=30": "2.6309, dynamic programming", "model=rough_heston": ""}
PORTFOLIOS = {
    "model=gbm": "1.067159 with continuous trading, Merton",
    "model=gbm model.assets=5 model.correlation=0.4": "",
    "model=rough_heston": "",
}


@dataclass(frozen=True)
class Bench:
    sigcli: Version
    tiny: bool

    def run(self, words: str, shrunk: Sequence[str] = ()) -> Run:
        return self.sigcli.run([*words.split(), *((*shrunk, *FEW_PATHS) if self.tiny else ())])

    def script(self, command: str, tiny: str | None = None) -> str:
        """What a module of benchmarks/ prints."""
        module, *words = command.split()
        if self.tiny and tiny is not None:
            words = tiny.split()
        program = [sys.executable, "-m", f"benchmarks.{module}", *words]
        printed = subprocess.check_output(program, cwd=ROOT, text=True)
        # A peer may print a banner of its own, before the empty line that starts each table.
        tables = f"\n{printed}".partition("\n\n")[2].strip()
        return f"From `python -m benchmarks.{command}`.\n\n{tables}"

    def runs(self, cases: dict[str, str] | list[str], names: list[str], common: str = "") -> str:
        """A row a run, with these of its estimates and the seconds of the whole command."""
        references = ["Reference"] if isinstance(cases, dict) else []
        rows = [["Keys", *(f"`{name}`" for name in names), "Seconds", *references]]
        rows.append(["---"] * len(rows[0]))
        for words in cases:
            run = self.run(f"{common} {words}")
            cells = [_shown(run.sweep[0], name) for name in names]
            known = [cases[words]] if isinstance(cases, dict) else []
            rows.append([f"`{words}`", *cells, f"{run.seconds:.0f}", *known])
        command = f"sigcli run {common}".strip()
        table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        return f"Each row is `{command}` with its keys.\n\n{table}"

    def sweep(self, experiment: str, picture: str, shrunk: Sequence[str] = ()) -> str:
        """The sweep's own table and figure."""
        run = self.run(f"experiment={experiment}", shrunk)
        if not self.tiny:
            shutil.copy(run.sweep.folder / picture, PICTURES / f"{experiment}.png")
        table = (run.sweep.folder / "table.md").read_text(encoding="utf-8").strip()
        return (
            f"`sigcli run experiment={experiment}` takes {run.seconds:.0f} s and "
            f"{run.gigabytes:.1f} GB.\n\n{table}\n\n![{experiment}](../figures/{experiment}.png)"
        )

    def audit(self, words: str) -> str:
        summary = self.sigcli.scratch / "audit.md"
        command = f"audit --seed {AUDIT_SEED} {words} --markdown {summary}"
        self.script(command, tiny=f"{command.removeprefix('audit')} --cases 2")
        return summary.read_text(encoding="utf-8").strip()


def _shown(result: Result, name: str) -> str:
    if name == "interval":
        return " to ".join(map(result.estimates["lower"].rounded, result.interval.values()))
    if name not in result.estimates:
        return ""
    share = result.share(name)
    return f"{share.value:.3f}%" if share else str(result.estimates[name])


def audit(bench: Bench) -> Iterator[str]:
    yield f'From `make audit ARGS="--seed {AUDIT_SEED}"`.'
    yield bench.audit("")


def accuracy(bench: Bench) -> Iterator[str]:
    words, rows = f"--cases {ACCURACY_CASES} --accuracy", []
    yield f'From `make audit ARGS="--seed {AUDIT_SEED} {words} …"`.'
    for target in ("2%", "0.5%", "0.1%"):
        head, rule, total, *_ = re.findall(r"^\|.*", bench.audit(f"{words} {target}"), re.MULTILINE)
        rows.append(total.replace("all", target, 1))
    yield "\n".join([head.replace("Feature", "`accuracy`"), rule, *rows])


def hedging(bench: Bench) -> Iterator[str]:
    risks = ["risk", "benchmark_risk"]
    yield bench.runs(HEDGES, risks, ENTROPIC)
    yield bench.runs(HESTON_HEDGE, risks)
    yield bench.runs(HEDGE_FEATURES, risks, ROUGH_HEDGE)


def control_bounds(bench: Bench) -> Iterator[str]:
    yield bench.runs(CONTROL_BOUNDS, ["cost", "bound", "gap"])
    yield bench.runs(HEDGE_BOUNDS, ["risk", "bound", "gap"], BOUNDED_HEDGE)
    equivalents = ["certainty_equivalent", "certainty_equivalent_bound"]
    yield bench.runs(PORTFOLIOS, equivalents, "payoff=portfolio")


def control_audit(bench: Bench) -> Iterator[str]:
    printed = bench.script(f"audit.control --seed {AUDIT_SEED}", "--cases 2")
    yield printed.partition("\nEach case is")[0].strip()


def quotes(bench: Bench) -> Iterator[str]:
    yield bench.script("quotes starts 100 1 merton heston", "starts 1 1 merton")
    yield bench.script("quotes spoilt 40 1 gbm merton heston", "spoilt 1 1 gbm")
    yield bench.script("quotes errors 50 1 gbm heston", "errors 1 1 gbm")
    yield bench.script("quotes american 8 1 gbm heston", "american 1 1 gbm")


def calibration(bench: Bench) -> Iterator[str]:
    yield bench.script("recovery 20 0 gbm merton heston rough_heston rough_bergomi", "1 0 gbm")
    yield bench.script("recovery 100 1 history", "1 1 history")


SECTIONS: dict[str, Callable[[Bench], Iterator[str] | list[str]]] = {
    "intervals": lambda bench: [bench.runs(INTERVALS, ["interval", "gap"])],
    "cash_flows": lambda bench: [bench.runs(CASH_FLOWS, ["interval", "gap"])],
    "volumes": lambda bench: [bench.runs(VOLUMES, ["interval", "gap"])],
    "derivatives": lambda bench: [
        bench.runs(
            DERIVATIVES, ["delta", "gamma", "theta", "d_volatility"], "sensitivities=[volatility]"
        )
    ],
    "many_assets": lambda bench: [bench.script("many_assets", "5 --only equal")],
    "audit": audit,
    "accuracy": accuracy,
    "books": lambda bench: [bench.script("books 1414767", "HEAD 20"), bench.script("starts", "1")],
    "features": lambda bench: [bench.sweep("study_features", "sweep.png")],
    "own_classes": lambda bench: [bench.runs(OWN_CLASSES, ["gap"], f"{OWN} solver=dual")],
    "depth": lambda bench: [bench.sweep("study_depth", "sweep.png")],
    "approximators": lambda bench: [bench.sweep("study_approximators", "sweep.png")],
    "dates": lambda bench: [bench.sweep("study_dates", "sweep.png")],
    "table1": lambda bench: [bench.sweep("table1", "distance.png", ONE_CELL_A_BLOCK)],
    "table2": lambda bench: [bench.sweep("table2", "distance.png", ONE_CELL_A_BLOCK)],
    "hedging": hedging,
    "control_bounds": control_bounds,
    "control_audit": control_audit,
    "patterns": lambda bench: [bench.script("patterns 25 1", "1 1")],
    "quotes": quotes,
    "histories": lambda bench: [bench.script("histories", "2 2")],
    "calibration": calibration,
    "signatures": lambda bench: [bench.script("signatures --busy", "--busy --shapes 2,3")],
    "simulators": lambda bench: [bench.script("simulators")],
    "uneven_steps": lambda bench: [bench.script("uneven_steps --seed 1", "--cases 4")],
    "american_put": lambda bench: [bench.script("american_put")],
    "races": lambda bench: [bench.script("bermudan_put"), bench.script("storage")],
    "pfhedge": lambda bench: [bench.script("hedging")],
    "rough_heston_fit": lambda bench: [bench.script("calibration")],
    "files": lambda bench: [bench.script("reader", "1000")],
}


def with_section(page: str, name: str, text: str) -> str:
    start, end = f"<!-- {name}: written by make figures -->\n", "<!-- end -->"
    before, rest = page.split(start)
    return f"{before}{start}{text}\n{rest[rest.index(end) :]}"


def machine() -> str:
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    processor, *_ = re.findall(r"model name\s*: (.*)", described) or [platform.machine()]
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True)
    return (
        f"{os.cpu_count()} cores of {processor}, Python {platform.python_version()}, "
        f"torch {version('torch')}, commit {commit.strip()}"
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="section", help=f"of {', '.join(SECTIONS)}")
    parser.add_argument("--tiny", action="store_true", help="print a trial, and write nothing")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"{unknown[0]} is not one of {', '.join(SECTIONS)}")
    for name in options.sections or SECTIONS:
        with TemporaryDirectory() as scratch:
            # The runs start in this folder.
            Path(scratch, "docs").symlink_to(ROOT / "docs")
            sigcli = Version("now", ROOT, ROOT / "experiments", Path(scratch)).prepare()
            for model in ("gbm", "heston"):
                # This compiles the common kernels.
                sigcli.run([f"model={model}", *FEW_PATHS, "plots=false"])
            parts = [*SECTIONS[name](Bench(sigcli, options.tiny))]
        text = "\n\n".join([*parts, f"*`make figures ARGS={name}`, on {machine()}.*"])
        print(f"{text}\n", flush=True)
        if not options.tiny:
            page = with_section(PAGE.read_text(encoding="utf-8"), name, text)
            PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
