"""The whole command for Longstaff and Schwartz's first put, beside QuantLib's MCAmericanEngine.

QuantLib would take too long to reach the target error, so it runs on fewer paths and its time is
scaled by the square of the ratio of the errors.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import QuantLib as ql

import sigcli
from benchmarks.simulators import TODAY, black_scholes_process
from benchmarks.timing import print_header, print_row

EXACT, TARGET_ERROR = 4.4778, 0.0005


def with_sigcli() -> tuple[sigcli.Estimate, float]:
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sigcli", "run", "experiment=gbm_put", "plots=false"]
        start = time.perf_counter()
        subprocess.run([*command, "hydra.run.dir=."], cwd=folder, check=True, capture_output=True)
        return sigcli.Result.load(Path(folder)).estimates["lower"], time.perf_counter() - start


def with_quantlib() -> tuple[sigcli.Estimate, float]:
    exercise = ql.AmericanExercise(TODAY, TODAY + 360)
    option = ql.VanillaOption(ql.PlainVanillaPayoff(ql.Option.Put, 40), exercise)
    engine = ql.MCAmericanEngine(
        black_scholes_process(36, 0.06, 0.2),
        "pseudorandom",
        timeSteps=50,
        antitheticVariate=True,
        requiredSamples=400_000,
        seed=1,
        polynomOrder=3,
        nCalibrationSamples=8192,
    )
    option.setPricingEngine(engine)
    start = time.perf_counter()
    return sigcli.Estimate(option.NPV(), option.errorEstimate()), time.perf_counter() - start


def main() -> None:
    with_sigcli()  # Compiles the kernel if it is not cached.
    (ours, our_time), (theirs, their_time) = with_sigcli(), with_quantlib()
    columns = ["", "lower bound", "seconds", f"seconds to an error of {TARGET_ERROR}"]
    print_header(f"The put is worth {EXACT}.", columns)
    needed = their_time * (theirs.stderr / TARGET_ERROR) ** 2
    our_needed = our_time * max(ours.stderr / TARGET_ERROR, 1) ** 2
    print_row(["QuantLib", str(theirs), f"{their_time:.1f}", f"{needed:.0f}"])
    print_row(
        [
            "sigcli",
            str(ours),
            f"{our_time:.1f}",
            f"{our_needed:.1f} ({needed / our_needed:.0f}x sooner)",
        ]
    )


if __name__ == "__main__":
    main()
