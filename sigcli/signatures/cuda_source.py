"""Writes a program, or its backward pass, as the source of a Triton kernel."""

import linecache
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import triton
import triton.language as tl

from sigcli.signatures.adjoint import Adjoint
from sigcli.signatures.cuda_memory import load, store
from sigcli.signatures.operations import Operation, in_place
from sigcli.signatures.program import Program

_HEAD = """
def kernel(path, point_stride, channel_stride, path_stride, paths, {parameters},
           BLOCK: tl.constexpr):
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = (lane < paths).to(tl.int32)
    lane = tl.minimum(lane, paths - 1)
    wide = tl.cast(paths, tl.int64)
    source = path + lane * path_stride
    zero = tl.zeros([BLOCK], path.dtype.element_ty)
    {start}
"""

_FORWARD = """
    target = out + lane
    for row in range(rows):
        for _ in range(every):
            source += point_stride
            {update}
        {write}
"""

# `path`, `terms` and `out` point at the segment's end, which is point `end` of the whole path.
_BACKWARD = """
    saved = terms + lane
    target = out + lane
    for back in range(count):
        if (end - back) % every == 0:
            row = tl.cast((end - back) // every - 1, tl.int64)
            seed = seeds + row * row_stride + lane * seed_stride
            {readout}
        source -= point_stride
        {update}
    {finish}
"""

# Triton would compile anew for a count that is 1, or a multiple of 16.
_COUNTS = ["rows", "every", "end", "count"]


@lru_cache(maxsize=32)
def forward(program: Program, resumes: bool) -> Any:
    """With `resumes`, the terms start at `initial`."""
    terms = program.terms
    start = _loads(terms, "initial + lane") if resumes else [f"r{term} = zero" for term in terms]
    write = _statements(program.readout)
    write += [f"store(target, r{r}, live); target += paths" for r in program.outputs]
    update = _increments(program, "y - x{}") + _statements(program.update)
    return _compile(
        program, "initial, out, rows, every", _FORWARD, start, update=update, write=write
    )


@lru_cache(maxsize=32)
def backward(adjoint: Adjoint) -> Any:
    program = adjoint.replay
    start = _loads(program.terms, "terms + lane") + _loads(adjoint.sensitivities, "carry + lane")
    readout = _loads(adjoint.seeds, "seed", "tl.cast(word_stride, tl.int64)")
    readout += _statements(adjoint.readout)
    # The terms come from the replay, so the operations that would advance them are left out.
    update = [f"saved -= {len(program.terms)} * wide", *_loads(program.terms, "saved")]
    update += _increments(program, "x{} - y")
    update += _statements([o for o in adjoint.update if o.target not in program.terms])
    update += [*_stores(adjoint.gradients, "target"), f"target -= {len(adjoint.gradients)} * wide"]
    finish = _stores(adjoint.sensitivities, "carry + lane")
    parameters = "terms, seeds, row_stride, word_stride, seed_stride, carry, out, end, count, every"
    parts = {"readout": readout, "update": update, "finish": finish}
    return _compile(program, parameters, _BACKWARD, start, **parts)


def _statements(operations: Sequence[Operation]) -> list[str]:
    return ["r{} = r{} + r{} * r{}".format(*operation) for operation in in_place(operations)]


def _point(channel: int) -> str:
    return f"load(source + {channel} * tl.cast(channel_stride, tl.int64))"


def _increments(program: Program, difference: str) -> list[str]:
    return [
        f"y = {_point(channel)}; r{register} = {difference.format(channel)}; x{channel} = y"
        for channel, register in enumerate(program.increments)
    ]


def _loads(registers: Iterable[int], base: str, stride: str = "wide") -> list[str]:
    return [f"r{r} = load({base} + {n} * {stride})" for n, r in enumerate(registers)]


def _stores(registers: Iterable[int], base: str) -> list[str]:
    return [f"store({base} + {n} * wide, r{r}, live)" for n, r in enumerate(registers)]


def _compile(
    program: Program, parameters: str, body: str, start: list[str], **parts: list[str]
) -> Any:
    start = start + [f"x{c} = {_point(c)}" for c in range(len(program.increments))]
    start += [f"r{r} = tl.full([BLOCK], {v!r}, zero.dtype)" for r, v in program.constants.items()]
    lines = {name: "; ".join(part) or "pass" for name, part in (parts | {"start": start}).items()}
    source = (_HEAD + body).format(parameters=parameters, **lines)
    # Triton reads a kernel's source through `inspect`, which looks in the line cache.
    name = f"<sigcli kernel {hash(source)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope: dict[str, Any] = {"tl": tl, "load": load, "store": store, "__name__": __name__}
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["kernel"], do_not_specialize=_COUNTS)
