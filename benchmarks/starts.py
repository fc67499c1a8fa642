"""A job from yesterday's rule, beside a new fit, in one warm process.

The spot has moved by 2%, and each of the model's own parameters by 10%.
"""

import os
import sys
from statistics import mean
from tempfile import TemporaryDirectory

import sigcli
from benchmarks.timing import print_header, print_row
from sigcli.cli.process import prepare_process

EXPERIMENTS = ("heston_put", "rough_heston_put", "rough_bergomi_put")
MARKET = ("rate", "dividend")


def moved(model: dict[str, object]) -> dict[str, float]:
    """The parameters go up and down in turn."""
    own = [(key, value) for key, value in model.items() if isinstance(value, float)]
    return {
        f"model.{key}": value * (1.02 if key == "spot" else 1 + 0.1 * (-1) ** place)
        for place, (key, value) in enumerate(own)
        if key not in MARKET
    }


def width(result: sigcli.Result) -> float:
    assert result.interval
    return (result.interval["high"] - result.interval["low"]) / result.estimates["lower"].value


def main(seeds: int = 3) -> None:
    columns = [
        "Experiment",
        "`accuracy`",
        "New: width",
        "Fit",
        "Job",
        "Started: width",
        "Fit",
        "Job",
    ]
    print_header("Starts", columns)
    for name in EXPERIMENTS:
        for accuracy in ("null", "0.3%"):
            words = f"experiment={name}", f"accuracy={accuracy}", "plots=false"
            yesterday = sigcli.run(*words)
            today, row = moved(yesterday.config["model"]), [f"`{name}`", accuracy]
            for start in (None, yesterday.folder):
                keys = [today | {"start": start, "seed": 1 + seed} for seed in range(seeds)]
                found = [sigcli.run(*words, each) for each in keys]
                row.append(f"{mean(map(width, found)):.2%}")
                row += [
                    f"{mean(r.seconds[part] for r in found):.1f} s" for part in ("fit", "total")
                ]
            print_row(row)


if __name__ == "__main__":
    prepare_process()
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*map(int, sys.argv[1:]))
