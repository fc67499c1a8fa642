"""Runs a program as one fused Triton kernel: a thread a path, every term in a GPU register."""

import linecache
from functools import lru_cache
from subprocess import CalledProcessError
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from sigcli.signatures.program import MultiplyAdd, Program

BLOCK_PATHS = 64

_TEMPLATE = """
def stream(path, out, rows, every, paths, point_stride, channel_stride, path_stride,
           BLOCK: tl.constexpr):
    lane = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = lane < paths
    source = path + lane * path_stride
    target = out + lane
    zero = tl.zeros([BLOCK], path.dtype.element_ty)
    {start}
    for row in range(1, rows):
        for _ in range(every):
            source += point_stride
            {update}
        {write}
"""


class LaunchError(RuntimeError):
    """Triton cannot work here: it needs a C compiler, and a folder for its cache."""


def run(program: Program, path: Tensor, every: int, out: Tensor | None = None) -> Tensor:
    """See `sigcli.signatures.stream.stream`. `out` is a buffer to write into."""
    points, _, paths = path.shape
    rows = (points - 1) // every + 1
    if out is None:
        out = path.new_empty(rows, len(program.outputs), paths)
    launch = _kernel(program)[(triton.cdiv(paths, BLOCK_PATHS),)]
    out[0] = 0
    sizes = rows, every, paths, *path.stride(), BLOCK_PATHS
    try:
        # Triton starts a kernel on the current device, wherever its tensors are.
        with torch.cuda.device_of(path):
            launch(path, out[1:], *sizes, num_warps=BLOCK_PATHS // 32, enable_fp_fusion=True)
    except (RuntimeError, OSError, CalledProcessError) as error:
        raise LaunchError(str(error)) from error
    return out


@lru_cache(maxsize=32)
def _kernel(program: Program) -> Any:
    source = _source(program)
    # Triton reads a kernel's source through `inspect`, which looks in the line cache.
    name = f"<sigcli stream kernel {id(program)}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(source, name, "exec"), scope)
    return triton.jit(scope["stream"], do_not_specialize=["rows", "every"])


def _source(program: Program) -> str:
    def statement(operation: MultiplyAdd) -> str:
        return "r{} = r{} + r{} * r{}".format(*operation)

    def load(channel: int) -> str:
        return f"tl.load(source + {channel} * tl.cast(channel_stride, tl.int64), live)"

    channels = range(program.channels)
    start = [f"x{channel} = {load(channel)}" for channel in channels]
    start += [f"r{register} = zero" for register in sorted(program.terms)]
    start += [
        f"r{register} = tl.full([BLOCK], {value!r}, zero.dtype)"
        for register, value in program.constants.items()
    ]
    update = [f"y = {load(c)}; r{c} = y - x{c}; x{c} = y" for c in channels]
    update += map(statement, program.update_in_place)
    write = [*map(statement, program.readout)]
    write += [f"tl.store(target, r{r}, live); target += paths" for r in program.outputs]
    return _TEMPLATE.format(
        start="\n    ".join(start),
        update="\n            ".join(update),
        write="\n        ".join(write),
    )
