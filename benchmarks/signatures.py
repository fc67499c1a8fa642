"""Signature and log-signature streams, beside pySigLib, iisignature and Signatory.

Every library gets float32 paths in its own layout and all the cores that it can use.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch
from torch import Tensor

import sigcli
from benchmarks.timing import print_header, print_row, seconds
from sigcli.signatures.program import compile_program
from sigcli.signatures.words import all_words, lyndon_words

SHAPES = [(2, 3), (2, 5), (3, 3), (3, 4), (6, 3)]
Work = Callable[[], object]


def pysiglib_stream(path: Tensor, depth: int, logarithm: bool) -> Work:
    """pySigLib has no one call for every prefix, so each step is joined to the last result."""
    import pysiglib

    batch, _, channels = path.shape
    steps = [step.clone() for step in path.diff(dim=1).transpose(0, 1).contiguous()]
    if logarithm:
        pysiglib.prepare_log_sig(channels, depth, method=3)
    join = pysiglib.log_sig_join if logarithm else pysiglib.sig_join
    length = (pysiglib.log_sig_length if logarithm else pysiglib.sig_length)(channels, depth)

    def work() -> list[Tensor]:
        values = [path.new_zeros(batch, length)]
        for step in steps:
            values.append(join(values[-1], step, channels, depth, n_jobs=-1))
        return values

    return work


def iisignature_stream(path: Tensor, depth: int, logarithm: bool) -> Work:
    """iisignature can neither stream nor join log-signatures, so each prefix is a call."""
    import iisignature

    values = path.numpy()
    if not logarithm:
        return partial(iisignature.sig, values, depth, 2)
    basis = iisignature.prepare(path.shape[2], depth)
    ends = range(2, path.shape[1] + 1)
    return lambda: [iisignature.logsig(values[:, :end], basis) for end in ends]


def signatory_stream(path: Tensor, depth: int, logarithm: bool) -> Work:
    import signatory

    transform = signatory.logsignature if logarithm else signatory.signature
    return partial(transform, path, depth, stream=True)


PEERS = {
    "pysiglib": pysiglib_stream,
    "iisignature": iisignature_stream,
    "signatory": signatory_stream,
}


def compare(path: Tensor, depth: int, logarithm: bool, peers: list[str]) -> None:
    _, points, channels = path.shape

    def finish(work: Work) -> None:
        work()
        if path.is_cuda:
            torch.cuda.synchronize()

    words = (lyndon_words if logarithm else all_words)(channels, depth)
    run = import_module(f"sigcli.signatures.{path.device.type}").run
    arguments = compile_program(channels, words, logarithm), path.permute(1, 2, 0).contiguous(), 1
    buffer = run(*arguments)
    transform = sigcli.logsignature if logarithm else sigcli.signature
    # iisignature takes one path at a time, so a few paths show its rate.
    samples = [path[:64] if name == "iisignature" else path for name in peers]
    works = [PEERS[name](s, depth, logarithm) for name, s in zip(peers, samples, strict=True)]
    works += partial(run, *arguments, buffer), partial(transform, path, depth, True)
    works.append(partial(buffer.fill_, 1.0))
    times = seconds(*(partial(finish, work) for work in works))
    *others, kernel, public, limit = (
        len(sample) * (points - 1) / time / 1e6
        for sample, time in zip(samples + [path] * 3, times, strict=True)
    )
    print_row(
        [f"{'log-signature' if logarithm else 'signature'} {channels}, {depth}"]
        + [f"{value:,.1f}" for value in (*others, kernel, public, limit)]
        + [f"{value / max(others):.1f}x" for value in (kernel, public)]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--paths", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    wanted = list(PEERS) if options.device == "cpu" else ["pysiglib"]
    peers = [name for name in wanted if find_spec(name)]
    print_header(
        f"Million path-steps a second: {options.paths:,} paths of {options.steps} steps on "
        f"{options.device}. Not installed: {', '.join(sorted({*wanted} - {*peers})) or 'none'}.",
        [
            "channels, depth",
            *peers,
            "kernel",
            "public",
            "write limit",
            "kernel/best",
            "public/best",
        ],
    )
    for logarithm in (False, True):
        for channels, depth in SHAPES:
            steps = torch.randn(options.paths, options.steps + 1, channels, device=options.device)
            compare(steps.cumsum(1) / options.steps**0.5, depth, logarithm, peers)


if __name__ == "__main__":
    main()
