"""The public signature functions in every mode, beside pySigLib and, for streams, two others.

Every library gets the same (batch, time, channel) paths and torch's number of threads. Where a
library has several ways to a result, the fastest counts. The tables are in float32. `--random`
gives the least ratios over random shapes instead, in both dtypes.
"""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice, product

import torch
from torch import Tensor

import sigcli
from benchmarks.timing import print_header, print_row, seconds
from sigcli.signatures.words import word_count

SHAPES = ["2,3", "2,5", "3,4", "4,3", "4,4", "4,5", "6,3", "6,4", "8,3", "8,5"]
OTHERS_SHAPES = ["2,3", "3,4", "6,3"]
MODES = ["every prefix", "final", "forward and backward", "one long path", "one short path"]
POINTS, LONG_POINTS = 100, 100_000
KINDS = {False: "signature", True: "log-signature"}
# Of a random shape: its signature's terms, and those times its steps and paths.
MOST_TERMS, MOST_WORK = 25_000, 2**27
Work = Callable[[], object]


@dataclass
class Case:
    path: Tensor
    depth: int
    logarithm: bool
    mode: str

    def work(self, transform: Callable[[Tensor], Tensor]) -> Work:
        if self.mode != "forward and backward":
            return partial(transform, self.path)
        tracked = self.path.clone().requires_grad_()
        seeds = torch.randn(transform(self.path).shape, device=self.path.device)
        return lambda: torch.autograd.grad(transform(tracked), tracked, seeds)


def make_case(shape: str, logarithm: bool, mode: str, device: str) -> Case:
    """A batch is as large as keeps a stream within 0.5 GB on the CPU, and 16 GB on a GPU."""
    channels, depth = map(int, shape.split(","))
    most, terms = (4096, 2**20) if device == "cpu" else (131072, 2**25)
    batch = min(most, 1 << (terms * 5 // 4 // word_count(channels, depth)).bit_length() - 1)
    points = LONG_POINTS if mode == "one long path" else POINTS
    steps = torch.randn(1 if mode.startswith("one") else batch, points, channels, device=device)
    return Case(steps.cumsum(1) / points**0.5, depth, logarithm, mode)


def random_shapes(seed: int) -> Iterator[tuple[int, int, int, int]]:
    """Paths, points, channels and depth. The first two are even on a logarithmic scale."""
    draw = random.Random(seed)
    while True:
        paths, steps = (int(math.exp(draw.uniform(0, math.log(most)))) for most in (2e4, 2e4))
        channels, depth = draw.randint(2, 10), draw.randint(2, 7)
        terms = word_count(channels, depth)
        if terms <= MOST_TERMS and paths * steps * terms <= MOST_WORK:
            yield paths, steps + 1, channels, depth


def ours(case: Case) -> list[Work]:
    transform = sigcli.logsignature if case.logarithm else sigcli.signature
    return [case.work(partial(transform, depth=case.depth, stream=case.mode == "every prefix"))]


def pysiglib(case: Case) -> list[Work]:
    import pysiglib

    channels, threads = case.path.shape[2], torch.get_num_threads()
    if case.logarithm:
        pysiglib.prepare_log_sig(channels, case.depth, method=1)
    if case.mode == "every prefix":
        return pysiglib_streams(case, threads)
    library = pysiglib.torch_api if case.mode == "forward and backward" else pysiglib
    transform = partial(library.log_sig if case.logarithm else library.sig, degree=case.depth)
    counts = {1, threads} if len(case.path) == 1 else {threads}
    return [case.work(partial(transform, n_jobs=count)) for count in counts]


def pysiglib_streams(case: Case, threads: int) -> list[Work]:
    """pySigLib has no one call for every prefix, so each step is joined to the last result."""
    import pysiglib

    shape = case.path.shape[2], case.depth
    steps = [step.clone() for step in case.path.diff(dim=1).transpose(0, 1).contiguous()]

    def joined(join: Callable[..., Tensor], length: int, read: Callable[..., Tensor]) -> object:
        state, rows = case.path.new_zeros(len(case.path), length), []
        for step in steps:
            state = join(state, step, *shape, n_jobs=threads)
            rows.append(read(state))
        return rows

    signatures = partial(joined, pysiglib.sig_join, pysiglib.sig_length(*shape))
    if not case.logarithm:
        return [partial(signatures, lambda state: state)]
    works = [partial(signatures, lambda s: pysiglib.sig_to_log_sig(s, *shape, n_jobs=threads))]
    # On a GPU its join of log-signatures stalls.
    if case.path.is_cpu:
        pysiglib.prepare_log_sig(*shape, method=3)
        length = pysiglib.log_sig_length(*shape)
        works.append(partial(joined, pysiglib.log_sig_join, length, lambda state: state))
    return works


def signatory(case: Case) -> list[Work]:
    import signatory

    transform = signatory.logsignature if case.logarithm else signatory.signature
    return [partial(transform, case.path, case.depth, stream=True)]


def iisignature(case: Case) -> list[Work]:
    """iisignature can neither stream nor join log-signatures, so each prefix is a call."""
    import iisignature

    values = case.path.numpy()
    if not case.logarithm:
        return [partial(iisignature.sig, values, case.depth, 2)]
    basis = iisignature.prepare(values.shape[2], case.depth)
    ends = range(2, values.shape[1] + 1)
    return [lambda: [iisignature.logsig(values[:, :end], basis) for end in ends]]


def rates(
    clock: Callable[[], float],
    *entries: tuple[Callable[[Case], list[Work]], Case],
    turn: float = 0.08,
) -> list[float]:
    """Each library's million path-steps a second on its case."""

    def finish(work: Work) -> None:
        work()
        if entries[0][1].path.is_cuda:
            torch.cuda.synchronize()

    ways = [library(case) for library, case in entries]
    works = [partial(finish, work) for way in ways for work in way]
    times = iter(seconds(*works, rounds=3, turn=turn, clock=clock))
    return [
        case.path[:, 1:, 0].numel() / min(next(times) for _ in way) / 1e6
        for (_, case), way in zip(entries, ways, strict=True)
    ]


def figure(rate: float) -> str:
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"


def print_least_ratios(count: int, seed: int, device: str, clock: Callable[[], float]) -> None:
    found: dict[str, list[tuple[float, tuple[int, ...], float]]] = {}
    for shape in islice(random_shapes(seed), count):
        path = torch.randn(shape[:3], device=device).cumsum(1) / shape[1] ** 0.5
        for logarithm, mode, dtype in product(KINDS, MODES[:3], ("float32", "float64")):
            case = Case(path.to(getattr(torch, dtype)), shape[3], logarithm, mode)
            own, peer = rates(clock, (ours, case), (pysiglib, case), turn=0.02)
            result = own / peer, shape, shape[0] * (shape[1] - 1) / peer / 1e3
            found.setdefault(f"{KINDS[logarithm]}, {mode}, {dtype}", []).append(result)
    # Python's own costs decide the shortest calls.
    for least_ms in (0, 1):
        title = f"Our speed as a multiple of pySigLib's, where that takes over {least_ms} ms."
        print_header(
            title, ["mode", "median", "under 2x", "least", "paths, points, channels, depth"]
        )
        for name, results in found.items():
            if kept := sorted(result for result in results if result[2] > least_ms):
                ratios = [ratio for ratio, _, _ in kept]
                short = f"{sum(ratio < 2 for ratio in ratios)} of {len(ratios)}"
                median, worst = statistics.median(ratios), ", ".join(map(str, kept[0][1]))
                print_row([name, f"{median:.1f}x", short, f"{ratios[0]:.2f}x", worst])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="CHANNELS,DEPTH")
    parser.add_argument("--modes", nargs="+", default=MODES, choices=MODES)
    parser.add_argument("--busy", action="store_true", help="one thread, timed by its CPU time")
    parser.add_argument("--alone", action="store_true", help="time no other library")
    parser.add_argument("--random", type=int, metavar="COUNT", help="time random shapes")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    options = parser.parse_args()
    clock = time.process_time if options.busy else time.perf_counter
    if options.busy:
        torch.set_num_threads(1)
    if options.random:
        print_least_ratios(options.random, options.seed, options.device, clock)
        return

    libraries = [ours] if options.alone else [ours, pysiglib]
    title = f"Million path-steps a second on {options.device}, and the ratio to pySigLib's."
    print_header(title, ["channels, depth", *options.modes])
    for logarithm, kind in KINDS.items():
        for shape in options.shapes:
            cells = [f"{kind} {shape.replace(',', ', ')}"]
            for mode in options.modes:
                case = make_case(shape, logarithm, mode, options.device)
                own, *peers = rates(clock, *((library, case) for library in libraries))
                cells.append(figure(own) + "".join(f" ({own / peer:.1f}x)" for peer in peers))
            print_row(cells)

    others = [library for library in (signatory, iisignature) if find_spec(library.__name__)]
    if options.device != "cpu" or options.alone or options.shapes != SHAPES or not others:
        return
    title = "Our speed on every prefix, as a multiple of each library's."
    print_header(title, ["channels, depth", *(library.__name__ for library in others)])
    for logarithm, kind in KINDS.items():
        for shape in OTHERS_SHAPES:
            case = make_case(shape, logarithm, "every prefix", "cpu")
            # iisignature takes one path at a time, so a few paths show its rate.
            cases = {iisignature: Case(case.path[:8], case.depth, logarithm, case.mode)}
            own, *peers = rates(clock, *((each, cases.get(each, case)) for each in (ours, *others)))
            print_row([f"{kind} {shape.replace(',', ', ')}", *(f"{own / p:.1f}x" for p in peers)])


if __name__ == "__main__":
    main()
