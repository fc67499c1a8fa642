"""Vectors and pointers for numba.

Plain loops over registers stay scalar, as the compiler cannot rule out that they overlap.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

Pointer: TypeAlias = Any
Vector: TypeAlias = Any

CACHE_LINE_BYTES = 64
LANES = 16

helper = njit(_nrt=False)
"""Compiles a function that allocates nothing. To count references would cost as much as a step."""


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """To an array's first element. Unlike the array, it costs nothing to pass on or to index."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def advance(_: Any, memory: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], arguments[1:])

    return memory(memory, types.intp), generate


def _address(builder: Any, memory: Any, offset: Any, element: Any) -> Any:
    vector = ir.VectorType(element, LANES)
    return builder.bitcast(builder.gep(memory, [offset]), vector.as_pointer())


@intrinsic
def load(_: Any, memory: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        element = context.get_value_type(memory.dtype)
        return builder.load(_address(builder, arguments[0], arguments[1], element), align=4)

    return VectorType(memory.dtype)(memory, types.intp), generate


@intrinsic
def store(_: Any, memory: Any, offset: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        element = context.get_value_type(memory.dtype)
        builder.store(arguments[2], _address(builder, arguments[0], arguments[1], element), align=4)

    return types.void(memory, types.intp, vector), generate


@intrinsic
def store_uncached(_: Any, memory: Any, offset: Any, vector: Any) -> Any:
    """Write whole cache lines without reading them first. The place must start a line."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        element = context.get_value_type(memory.dtype)
        address = _address(builder, arguments[0], arguments[1], element)
        written = builder.store(arguments[2], address, align=CACHE_LINE_BYTES)
        written.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return types.void(memory, types.intp, vector), generate


@intrinsic
def fence(_: Any) -> Any:
    """Make uncached stores visible to other threads."""
    return types.void(), lambda _, builder, *__: builder.fence("seq_cst") and None


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left · right + addend"""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = arguments[0].type
        name = f"llvm.fmuladd.v{LANES}f{left.dtype.bitwidth}"
        declared = ir.FunctionType(kind, [kind] * 3)
        return builder.call(
            cgutils.get_or_insert_function(builder.module, declared, name), arguments
        )

    return left(left, right, addend), generate


def _overload(symbol: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        return left(left, right), lambda _, builder, __, pair: getattr(builder, instruction)(*pair)

    @overload(symbol)
    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        return (lambda left, right: apply(left, right)) if isinstance(left, VectorType) else None


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")


def shuffle(lanes: Iterable[int]) -> Callable[[Any, Any], Any]:
    """The function that picks these lanes of two vectors laid end to end."""
    mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), list(lanes))

    @intrinsic
    def pick(_: Any, low: Any, high: Any) -> Any:
        return low(low, high), lambda _, builder, __, pair: builder.shuffle_vector(*pair, mask)

    picker: Callable[[Any, Any], Any] = pick
    return picker
