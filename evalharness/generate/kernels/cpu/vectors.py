"""A vector of 64 floats for numba, which LLVM maps onto AVX-512, AVX2 or NEON registers.

numba's own vectoriser neither keeps tiles in registers nor reads bfloat16. Here an int16 array
holds bfloat16, and offsets count elements from the array's start, unchecked. A word is 32
bits: one float32, or two bfloat16s.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

LANES = 64
I16, I32 = ir.IntType(16), ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTS, _SHORTS = ir.VectorType(I32, LANES), ir.VectorType(I16, LANES)


class _BFloat(ir.HalfType):
    """LLVM's `bfloat`, which llvmlite has no class for."""

    def __new__(cls) -> "_BFloat":
        return object.__new__(cls)

    def __str__(self) -> str:
        return "bfloat"


BFLOATS = ir.VectorType(_BFloat(), 32)


def compiles_for(feature: str) -> bool:
    """Whether numba uses an instruction set, which NUMBA_CPU_FEATURES can forbid."""
    return f"+{feature}" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


Vector = _VectorType()


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def primitive(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a numba function of one that emits LLVM. A parameter typed None is an array's data."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data
                if wanted is None
                else context.cast(builder, value, kind, wanted)
                for value, kind, wanted in zip(
                    cgutils.unpack_tuple(builder, arguments[0]),
                    signature.args[0],
                    parameters,
                    strict=True,
                )
            ]
            return emit(builder, *values) or context.get_dummy_value()

        def typer(typing: Any, *kinds: Any) -> Any:
            return result(types.StarArgTuple.from_types(kinds)), generate

        return intrinsic(typer)

    return define


def call(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, values, **options)


def _broadcast(builder: Any, value: Any) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, I32(0))
    return builder.shuffle_vector(single, single, _INTS(None))


def _lanes(builder: Any, first: Any, second: Any, start: int, count: int) -> Any:
    """A run of the lanes of two vectors laid end to end."""
    chosen = ir.VectorType(I32, count)(list(range(start, start + count)))
    return builder.shuffle_vector(first, second, chosen)


def _pointer(builder: Any, data: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())


def _widen(builder: Any, shorts: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(shorts, _INTS), _INTS(16)), _FLOATS)


def _narrow(builder: Any, floats: Any) -> Any:
    """To bfloat16, rounding to the nearest even."""
    if compiles_for("avx512bf16"):
        a, b, c, d = (_lanes(builder, floats, floats, start, 16) for start in range(0, LANES, 16))
        name = "x86.avx512bf16.cvtne2ps2bf16.512"
        low, high = call(builder, name, BFLOATS, b, a), call(builder, name, BFLOATS, d, c)
        return builder.bitcast(_lanes(builder, low, high, 0, LANES), _SHORTS)
    bits = builder.bitcast(floats, _INTS)
    odd = builder.and_(builder.lshr(bits, _INTS(16)), _INTS(1))
    rounded = builder.add(bits, builder.add(odd, _INTS(0x7FFF)))
    kept = builder.select(builder.fcmp_ordered("ord", floats, floats), rounded, _INTS(0x7FC00000))
    return builder.trunc(builder.lshr(kept, _INTS(16)), _SHORTS)


@primitive(Vector, None, types.intp)
def load(builder: Any, data: Any, offset: Any) -> Any:
    if data.type.pointee == I16:
        return _widen(builder, builder.load(_pointer(builder, data, offset, _SHORTS), align=2))
    return builder.load(_pointer(builder, data, offset, _FLOATS), align=4)


@primitive(Vector, None, types.intp)
def load_integers(builder: Any, data: Any, word: Any) -> Any:
    return builder.sitofp(builder.load(word_pointer(builder, data, word, _INTS), align=4), _FLOATS)


@primitive(Vector, None, types.intp, types.int32, types.int32)
def load_part(builder: Any, data: Any, word: Any, part: Any, per_word: Any) -> Any:
    """The first or second number of each word, if a word holds two."""
    words = builder.load(word_pointer(builder, data, word, _INTS), align=4)
    low, high = builder.shl(words, _INTS(16)), builder.and_(words, _INTS(-(2**16)))
    halves = builder.select(builder.icmp_signed("==", part, I32(0)), low, high)
    chosen = builder.select(builder.icmp_signed("==", per_word, I32(1)), words, halves)
    return builder.bitcast(chosen, _FLOATS)


@primitive(types.none, None, types.intp, Vector)
def store(builder: Any, data: Any, offset: Any, vector: Any) -> None:
    vector = _narrow(builder, vector) if data.type.pointee == I16 else vector
    builder.store(vector, _pointer(builder, data, offset, vector.type), align=2)


@primitive(types.none, None, types.intp, Vector, types.int32)
def store_first(builder: Any, data: Any, offset: Any, vector: Any, count: Any) -> None:
    whole = builder.icmp_signed(">=", count, I32(LANES))
    vector = _narrow(builder, vector) if data.type.pointee == I16 else vector
    with builder.if_else(whole, likely=True) as (all_lanes, some_lanes):
        with all_lanes:
            builder.store(vector, _pointer(builder, data, offset, vector.type), align=2)
        with some_lanes, cgutils.for_range(builder, builder.sext(count, offset.type)) as loop:
            lane = builder.extract_element(vector, loop.index)
            builder.store(lane, builder.gep(data, [builder.add(offset, loop.index)]))


@primitive(types.intp, None)
def per_word_of(builder: Any, data: Any) -> Any:
    """Elements. Unlike `itemsize`, it is a constant to the compiler."""
    return cgutils.intp_t(32 // getattr(data.type.pointee, "width", 32))


def word_pointer(builder: Any, data: Any, word: Any, kind: Any) -> Any:
    return _pointer(builder, builder.bitcast(data, I32.as_pointer()), word, kind)


def prefetch(builder: Any, data: Any, word: Any) -> None:
    """Any offset is safe."""
    address = word_pointer(builder, data, word, ir.IntType(8))
    call(builder, "prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


prefetch_line = primitive(types.none, None, types.intp)(prefetch)


@primitive(types.intp, None, types.intp)
def increment(builder: Any, counters: Any, offset: Any) -> Any:
    """Atomically. Gives the count before."""
    one = counters.type.pointee(1)
    return builder.atomic_rmw("add", builder.gep(counters, [offset]), one, "monotonic")


@primitive(Vector, types.float32)
def splat(builder: Any, value: Any) -> Any:
    return _broadcast(builder, value)


@primitive(Vector, Vector, Vector, Vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"fmuladd.v{LANES}f32", _FLOATS, a, b, c)


@primitive(Vector, Vector, Vector)
def higher(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@primitive(types.float32, Vector)
def total(builder: Any, vector: Any) -> Any:
    name, zero = f"vector.reduce.fadd.v{LANES}f32", ir.FloatType()(0)
    return call(builder, name, ir.FloatType(), zero, vector, fastmath=("reassoc",))


@primitive(types.float32, Vector)
def largest(builder: Any, vector: Any) -> Any:
    name = f"vector.reduce.fmax.v{LANES}f32"
    return call(builder, name, ir.FloatType(), vector, fastmath=("nnan",))


@primitive(Vector, Vector, types.int32, types.float32)
def keep_first(builder: Any, vector: Any, count: Any, rest: Any) -> Any:
    kept = builder.icmp_signed("<", _INTS(list(range(LANES))), _broadcast(builder, count))
    return builder.select(kept, vector, _broadcast(builder, rest))


@primitive(Vector, Vector, types.int32, types.float32)
def drop_first(builder: Any, vector: Any, count: Any, dropped: Any) -> Any:
    kept = builder.icmp_signed(">=", _INTS(list(range(LANES))), _broadcast(builder, count))
    return builder.select(kept, vector, _broadcast(builder, dropped))


@primitive(Vector, Vector, types.float32, Vector)
def where_at_least(builder: Any, vector: Any, least: Any, chosen: Any) -> Any:
    """`chosen` in those lanes, and zero in the others."""
    kept = builder.fcmp_ordered(">=", vector, _broadcast(builder, least))
    return builder.select(kept, chosen, _FLOATS(0.0))


@primitive(Vector, Vector)
def exp(builder: Any, x: Any) -> Any:
    """Within a few float32 ulps near 0. Zero below 2^-126, infinite above 2^127."""
    power = builder.fmul(x, _FLOATS(math.log2(math.e)))
    for beyond, bound in (("<", _FLOATS(-127.0)), (">", _FLOATS(128.0))):
        power = builder.select(builder.fcmp_ordered(beyond, power, bound), bound, power)
    # Adding 1.5 * 2^23 leaves the nearest whole number in the low bits, here with float32's bias.
    magic = _FLOATS(1.5 * 2**23 + 127)
    shifted = builder.fadd(power, magic)
    fraction = builder.fsub(power, builder.fsub(shifted, magic))
    series = _FLOATS(0.0)
    for n in range(7, -1, -1):
        term = _FLOATS(math.log(2) ** n / math.factorial(n))
        series = call(builder, f"fmuladd.v{LANES}f32", _FLOATS, series, fraction, term)
    scale = builder.shl(builder.bitcast(shifted, _INTS), _INTS(23))
    return builder.fmul(series, builder.bitcast(scale, _FLOATS))


def _define_operator(symbol: Callable[[Any, Any], Any], instruction: str) -> None:
    apply = primitive(Vector, Vector, Vector)(lambda b, x, y: getattr(b, instruction)(x, y))

    @overload(symbol, strict=False)
    def _(left: Any, right: Any) -> Any:
        if left == right == Vector:
            return lambda left, right: apply(left, right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
