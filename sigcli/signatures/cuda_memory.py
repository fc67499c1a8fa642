"""Loads and stores for the Triton kernels, written in PTX where that can run.

For each `tl.load` and `tl.store`, Triton's compiler searches the whole kernel for a better layout,
which takes minutes when there are hundreds. With a thread for each path there is none to find.
"""

import torch
import triton
import triton.language as tl

_PTX = tl.constexpr(not (torch.version.hip or triton.knobs.runtime.interpret))
_STORE = "{{ .reg .pred live; setp.ne.b32 live, $3, 0; @live st.global.f{} [$1], $2; }}"
_STORE_32, _STORE_64 = tl.constexpr(_STORE.format(32)), tl.constexpr(_STORE.format(64))


@triton.jit
def load(source: tl.tensor) -> tl.tensor:
    if not _PTX:
        value = tl.load(source)
    elif source.dtype.element_ty == tl.float32:
        value = tl.inline_asm_elementwise(
            "ld.global.f32 $0, [$1];", "=f,l", [source], tl.float32, is_pure=False, pack=1
        )
    else:
        value = tl.inline_asm_elementwise(
            "ld.global.f64 $0, [$1];", "=d,l", [source], tl.float64, is_pure=False, pack=1
        )
    return value


@triton.jit
def store(target: tl.tensor, value: tl.tensor, live: tl.tensor) -> None:
    if not _PTX:
        tl.store(target, value, live != 0)
    else:
        # Triton 3.6 refuses a pointer beside a float.
        operands = target.to(tl.int64), value, live
        if value.dtype == tl.float32:
            tl.inline_asm_elementwise(_STORE_32, "=r,l,f,r", operands, tl.int32, False, 1)
        else:
            tl.inline_asm_elementwise(_STORE_64, "=r,l,d,r", operands, tl.int32, False, 1)
