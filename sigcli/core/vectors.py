"""Vectors and pointers for numba.

Plain loops over registers stay scalar, as the compiler cannot rule out that they overlap.
"""

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_jitable, register_model

Pointer: TypeAlias = Any
Vector: TypeAlias = Any

CACHE_LINE_BYTES = 64
LANES = 16
INT32 = ir.IntType(32)

routine = register_jitable(_nrt=False, no_cfunc_wrapper=True)
"""Compiles a function that allocates nothing. To count references would cost as much as a step."""
helper = register_jitable(_nrt=False, no_cfunc_wrapper=True, forceinline=True)
"""A routine that is copied into each call, where constant arguments take its branches out."""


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


@intrinsic
def unroll_loops(_: Any) -> Any:
    """As a function's first statement. Otherwise one that loads or stores vectors keeps its loops
    as they are written, since to unroll them is slow to compile and seldom pays."""
    return types.void(), lambda _, builder, *__: setattr(builder, "unrolls", True)


def _address(builder: Any, memory: Any, offset: Any, element: Any) -> Any:
    if not hasattr(builder, "unrolls"):
        builder.function.attributes.add("optsize")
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


def _masked(builder: Any, name: str, result: Any, vector: Any, *given: Any) -> Any:
    declared = ir.FunctionType(result, [each.type for each in given])
    name = f"llvm.masked.{name}.v{LANES}{vector.element.intrinsic_name}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), given)


def _first_lanes(builder: Any, count: Any) -> Any:
    lanes = ir.VectorType(INT32, LANES)(list(range(LANES)))
    return builder.icmp_signed("<", lanes, _splat(builder, count, LANES))


@intrinsic
def load_first(_: Any, memory: Any, offset: Any, count: Any) -> Any:
    """`load` for the first `count` lanes. The others are 0, and touch no memory."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        kind = ir.VectorType(context.get_value_type(memory.dtype), LANES)
        place = _address(builder, arguments[0], arguments[1], kind.element)
        mask = _first_lanes(builder, arguments[2])
        return _masked(builder, "load", kind, kind, place, INT32(4), mask, kind(None))

    return VectorType(memory.dtype)(memory, types.intp, types.int32), generate


@intrinsic
def store_first(_: Any, memory: Any, offset: Any, count: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        kind, mask = arguments[3].type, _first_lanes(builder, arguments[2])
        place = _address(builder, arguments[0], arguments[1], kind.element)
        _masked(builder, "store", ir.VoidType(), kind, arguments[3], place, INT32(4), mask)

    return types.void(memory, types.intp, types.int32, vector), generate


@intrinsic
def prefetch(_: Any, memory: Any, offset: Any) -> Any:
    """Start to bring a line into the second-level cache. The place need not exist."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        place = builder.bitcast(builder.gep(arguments[0], arguments[1:]), cgutils.voidptr_t)
        declared = ir.FunctionType(ir.VoidType(), [place.type, *[INT32] * 3])
        function = cgutils.get_or_insert_function(builder.module, declared, "llvm.prefetch.p0")
        builder.call(function, [place, INT32(0), INT32(2), INT32(1)])

    return types.void(memory, types.intp), generate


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


def _call(builder: Any, name: str, *vectors: Any) -> Any:
    kind = vectors[0].type
    declared = ir.FunctionType(kind, [kind] * len(vectors))
    name = f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, name), vectors)


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left · right + addend"""
    return left(left, right, addend), lambda _, builder, __, three: _call(
        builder, "fmuladd", *three
    )


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """A float32 vector with the number in every lane."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _splat(builder, context.cast(builder, arguments[0], number, types.float32), LANES)

    return VectorType(types.float32)(number), generate


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), None)
    first = builder.insert_element(empty, value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, lanes), None))


def _lanewise(emit: Callable[[Any, Any, Any], Any]) -> Any:
    """An intrinsic of two vectors, of which either may be a number."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, VectorType) else right

        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            def widened(value: Any, kind: Any) -> Any:
                return _splat(builder, context.cast(builder, value, kind, vector.dtype), LANES)

            pairs = zip(arguments, (left, right), strict=True)
            return emit(builder, *(v if kind == vector else widened(v, kind) for v, kind in pairs))

        return vector(left, right), generate

    return apply


def _overload(symbol: Any, instruction: str) -> None:
    apply = _lanewise(lambda builder, left, right: getattr(builder, instruction)(left, right))

    @overload(symbol)
    def choose(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
        is_ours = isinstance(left, VectorType) or isinstance(right, VectorType)
        return (lambda left, right: apply(left, right)) if is_ours else None


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")

larger = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
smaller = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
exceeds = _lanewise(lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(">", a, b), a.type))
"""1 where the first is the larger, and else 0."""


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, arguments: _call(builder, "sqrt", *arguments)


@intrinsic
def _as_exponent(_: Any, vector: Any) -> Any:
    """The float32 whose exponent is the lowest bits of this one."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.VectorType(INT32, LANES))
        return builder.bitcast(builder.shl(bits, bits.type(23)), arguments[0].type)

    return vector(vector), generate


@helper
def exp(x: Vector) -> Vector:
    """To the precision of float32, between e^±40. Squares of these are still normal numbers."""
    x = smaller(larger(x, -40), 40)
    # At this size a float32 has no room for a fraction, so the sum rounds to an integer.
    rounder = broadcast(1.5 * 2**23 + 127)
    rounded = fma(x, broadcast(1 / math.log(2)), rounder)
    rest = fma(rounded - rounder, broadcast(-math.log(2)), x)
    series = fma(rest, broadcast(1 / 720), broadcast(1 / 120))
    for coefficient in (1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = fma(series, rest, broadcast(coefficient))
    return series * _as_exponent(rounded)


def block_product(rows: int, lanes: int) -> Any:
    """The function that adds, to a (rows, lanes) block, the product of a (rows, depth) block of
    any strides and a (depth, lanes) block. The sums stay in registers."""

    @intrinsic
    def add_product(_: Any, out: Any, left: Any, right: Any, strides: Any, depth: Any) -> Any:
        element = out.dtype

        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
            out, left, right, strides, depth = arguments
            out_down, left_down, left_along, right_down = cgutils.unpack_tuple(builder, strides)
            wide = ir.VectorType(context.get_value_type(element), lanes)

            def at(memory: Any, index: Any, stride: Any) -> Any:
                index = stride.type(index) if isinstance(index, int) else index
                return builder.gep(memory, [builder.mul(index, stride)])

            def read(place: Any) -> Any:
                return builder.load(builder.bitcast(place, wide.as_pointer()), align=4)

            places = [at(out, row, out_down) for row in range(rows)]
            sums = [cgutils.alloca_once_value(builder, read(place)) for place in places]
            with cgutils.for_range(builder, depth) as loop:
                line = read(at(right, loop.index, right_down))
                column = at(left, loop.index, left_along)
                for row, total in enumerate(sums):
                    factor = _splat(builder, builder.load(at(column, row, left_down)), lanes)
                    builder.store(
                        _call(builder, "fmuladd", factor, line, builder.load(total)), total
                    )
            for place, total in zip(places, sums, strict=True):
                builder.store(
                    builder.load(total), builder.bitcast(place, wide.as_pointer()), align=4
                )

        return types.void(out, left, right, types.UniTuple(types.intp, 4), types.intp), generate

    return add_product


def shuffle(lanes: Iterable[int]) -> Callable[[Any, Any], Any]:
    """The function that picks these lanes of two vectors laid end to end."""
    mask = ir.Constant(ir.VectorType(INT32, LANES), list(lanes))

    @intrinsic
    def pick(_: Any, low: Any, high: Any) -> Any:
        return low(low, high), lambda _, builder, __, pair: builder.shuffle_vector(*pair, mask)

    picker: Callable[[Any, Any], Any] = pick
    return picker


@intrinsic
def transpose(_: Any, out: Any, out_pitch: Any, square: Any, pitch: Any) -> Any:
    """Of a LANES by LANES square, whose rows lie `pitch` apart. `out` may be the square itself."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        element, half = context.get_value_type(square.dtype), LANES // 2

        def places(memory: Any, down: Any) -> list[Any]:
            offsets = (builder.mul(down, down.type(row)) for row in range(LANES))
            return [_address(builder, memory, offset, element) for offset in offsets]

        rows = [builder.load(place, align=4) for place in places(*arguments[2:])]
        zipped = [lane // 2 + lane % 2 * LANES for lane in range(2 * LANES)]
        masks = [ir.VectorType(INT32, LANES)(part) for part in (zipped[:LANES], zipped[LANES:])]
        # Four perfect shuffles of its rows transpose a square of 16.
        for _ in range(4):
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in masks]
        for row, place in zip(rows, places(*arguments[:2]), strict=True):
            builder.store(row, place, align=4)

    return types.void(out, types.intp, square, types.intp), generate
