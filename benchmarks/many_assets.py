"""Max-calls on many assets through the whole command, beside the published intervals.

python -m benchmarks.many_assets 5 10 20 50 100 500
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.timing import print_header, print_row
from sigcli.stopping.references.published import unequal_volatilities

COLUMNS = ("Assets", "Volatilities", "Gap", "Interval", "Published", "Seconds", "CPU seconds", "GB")


def measured(overrides: list[str]) -> list[str]:
    """The columns from the gap on."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sigcli", "run", *overrides, f"hydra.run.dir={folder}"]
        start = time.perf_counter()
        job = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(job.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            raise SystemExit(os.waitstatus_to_exitcode(status))
        result = json.loads(Path(folder, "result.json").read_text())
    gap, upper = (result["estimates"][name]["value"] for name in ("gap", "upper"))
    return [
        f"{gap / upper:.3%}",
        "{low:.3f} to {high:.3f}".format(**result["interval"]),
        "{lower:.3f} to {upper:.3f}".format(**result["published"]) if result["published"] else "",
        f"{seconds:.0f}",
        f"{usage.ru_utime + usage.ru_stime:.0f}",
        f"{usage.ru_maxrss * 1024 / 1e9:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("assets", nargs="*", type=int, default=[5, 10, 20, 50, 100, 500])
    parser.add_argument("--only", choices=["equal", "unequal"], help="one kind of volatilities")
    arguments = parser.parse_args()
    print_header("Max-calls at spot 100, and Becker, Cheridito and Jentzen (2019)", COLUMNS)
    for assets in arguments.assets:
        listed = ",".join(map(str, unequal_volatilities(assets)))
        for kind, volatility in {"equal": "0.2", "unequal": f"[{listed}]"}.items():
            if arguments.only in (None, kind):
                model = [f"model.assets={assets}", f"model.volatility={volatility}"]
                print_row([str(assets), kind, *measured(["experiment=max_call", *model])])


if __name__ == "__main__":
    main()
