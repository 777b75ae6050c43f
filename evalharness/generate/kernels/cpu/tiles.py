"""The inner loop of every product: up to six rows times a panel of 64 columns, in registers.

Each sum takes its words one by one, in order. So its bits depend on its own row and column alone,
and never on the tile that they fall in.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from evalharness.generate.kernels.cpu.jit import inlined
from evalharness.generate.kernels.cpu.vectors import (
    BFLOATS,
    I16,
    I32,
    LANES,
    call,
    compiles_for,
    prefetch,
    primitive,
    word_pointer,
)

ROWS = 6
FEWEST = 3  # rows take no longer than one, whose sums would only wait for each other
LINE = 16  # words
# A strip of columns at a time, whose sums fill 24 of AVX-512's or NEON's 32 registers, or 12 of
# AVX2's 16. LLVM gives NEON two registers for each of ours.
REGISTER, STRIP = (16, 64) if compiles_for("avx512f") else (8, 16)
MULTIPLIES_BYTES = compiles_for("avx512vnni" if REGISTER == 16 else "avxvnni")
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), REGISTER), ir.VectorType(I32, REGISTER)
_COLUMNS = range(0, STRIP, REGISTER)
_INDEX = types.intp


@inlined
def prefetch_pace(rows: int) -> int:
    """At which these rows' tiles, between them, fetch as much as each one reads."""
    tiles = (rows + ROWS - 1) // ROWS
    return (LANES + tiles - 1) // tiles


@inlined
def spaced(first: int, stride: int) -> tuple[int, ...]:
    """The starts of a tile's rows, where they lie evenly."""
    fourth = first + 3 * stride
    return first, first + stride, first + 2 * stride, fourth, fourth + stride, fourth + 2 * stride


@inlined
def six(array: Any, i: int) -> tuple[int, ...]:
    return array[i], array[i + 1], array[i + 2], array[i + 3], array[i + 4], array[i + 5]


@primitive(
    types.none,
    *(None, types.UniTuple(_INDEX, ROWS), _INDEX, _INDEX),
    *(None, _INDEX, _INDEX),
    *(None, _INDEX, _INDEX),
    *(None, _INDEX, _INDEX, types.boolean),
)
def multiply_tile(
    builder: Any,
    x: Any,
    starts: Any,  # of the rows, in words
    count: Any,  # of the rows that matter
    depth: Any,  # words
    panel: Any,
    at: Any,  # words
    unpacked_stride: Any,  # words, of a panel whose rows are yet to be paired; or 0
    upcoming: Any,  # memory to fetch meanwhile
    ahead: Any,  # words
    pace: Any,  # its words for each of ours, at most LANES
    sums: Any,  # float32
    sums_at: Any,
    sums_stride: Any,
    adding: Any,  # to what `sums` holds
) -> None:
    index, firsts = depth.type, cgutils.unpack_tuple(builder, starts)
    for row in range(1, FEWEST):
        real = builder.icmp_signed("<", index(row), count)
        firsts[row] = builder.select(real, firsts[row], firsts[0])

    def place(start: Any, steps: Any, stride: Any) -> Any:
        return builder.add(start, builder.mul(steps, stride))

    def load_columns(k: Any, strip: Any) -> list[Any]:
        packed = builder.icmp_signed("==", unpacked_stride, index(0))
        loaded = [cgutils.alloca_once(builder, _FLOATS) for _ in _COLUMNS]
        with builder.if_else(packed) as branches:
            for branch, load in zip(branches, (load_packed, load_unpacked), strict=True):
                with branch:
                    for column, register in zip(_COLUMNS, loaded, strict=True):
                        builder.store(load(k, builder.add(strip, index(column))), register)
        return list(map(builder.load, loaded))

    def load_packed(k: Any, column: Any, stride: Any = None) -> Any:
        word = place(builder.add(at, column), k, stride or index(LANES))
        return builder.load(word_pointer(builder, panel, word, _FLOATS), align=4)

    def load_unpacked(k: Any, column: Any) -> Any:
        if panel.type.pointee != I16:
            return load_packed(k, column, unpacked_stride)
        first = builder.add(at, builder.ashr(column, index(1)))
        first = place(first, builder.shl(k, index(1)), unpacked_stride)
        rows = [
            builder.load(word_pointer(builder, panel, word, ir.VectorType(I16, REGISTER)), align=2)
            for word in (first, builder.add(first, unpacked_stride))
        ]
        order = [i // 2 + i % 2 * REGISTER for i in range(2 * REGISTER)]
        pairs = builder.shuffle_vector(*rows, ir.VectorType(I32, len(order))(order))
        return builder.bitcast(pairs, _FLOATS)

    def fetch(k: Any, strip: Any) -> None:
        passed = place(builder.mul(k, index(STRIP)), strip, depth)
        word = builder.add(ahead, builder.udiv(builder.mul(passed, pace), index(LANES)))
        prefetch(builder, upcoming, word)
        with builder.if_then(builder.icmp_signed(">", pace, index(LINE))):
            for line in range(LINE, STRIP, LINE):
                prefetch(builder, upcoming, builder.add(word, index(line)))

    def real_rows(rows: int) -> Any:
        return count if rows == FEWEST else index(rows)

    def multiply_strip(rows: int, strip: Any) -> None:
        homes = {}
        for row in range(rows):
            start = place(builder.add(sums_at, strip), index(row), sums_stride)
            for column in _COLUMNS:
                home = word_pointer(builder, sums, builder.add(start, index(column)), _FLOATS)
                homes[row, column] = home, cgutils.alloca_once_value(builder, _FLOATS(0.0))
        with builder.if_then(adding):
            for (row, _), (home, register) in homes.items():
                with builder.if_then(builder.icmp_signed("<", index(row), real_rows(rows))):
                    builder.store(builder.load(home, align=4), register)
        with cgutils.for_range(builder, depth) as loop:
            fetch(loop.index, strip)
            words = [
                word_pointer(builder, x, builder.add(s, loop.index), I32) for s in firsts[:rows]
            ]
            registers = [register for _, register in homes.values()]
            _add_products(
                builder, x.type.pointee, words, load_columns(loop.index, strip), registers
            )
            body = builder.block
        _keep_rolled(builder.module, body.terminator)
        for (row, _), (home, register) in homes.items():
            with builder.if_then(builder.icmp_signed("<", index(row), real_rows(rows))):
                builder.store(builder.load(register), home, align=4)

    height = builder.select(builder.icmp_signed("<", count, index(FEWEST)), index(FEWEST), count)
    for rows in range(FEWEST, ROWS + 1):
        with (
            builder.if_then(builder.icmp_signed("==", height, index(rows))),
            cgutils.for_range_slice(builder, index(0), index(LANES), index(STRIP)) as (strip, _),
        ):
            multiply_strip(rows, strip)


def _keep_rolled(module: Any, back_edge: Any) -> None:
    """Unrolled, the loop spills its sums."""
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    loop = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    loop.operands = (loop, hint)
    back_edge.set_metadata("llvm.loop", loop)


def _add_products(
    builder: Any, element: Any, words: list[Any], columns: list[Any], sums: list[Any]
) -> None:
    """Add each row's word times each column's: all the products of what the words hold."""
    parts = [lambda v: v]
    if element == I16 and not compiles_for("avx512bf16"):
        parts = [lambda v: builder.and_(v, _INTS(-(2**16))), lambda v: builder.shl(v, _INTS(16))]
        element = ir.FloatType()
    for part in parts:
        factors = [part(builder.bitcast(column, _INTS)) for column in columns]
        for row, word in enumerate(words):
            single = builder.insert_element(_INTS(None), builder.load(word), I32(0))
            ours = part(builder.shuffle_vector(single, single, _INTS(None)))
            for theirs, home in zip(factors, sums[row * len(columns) :], strict=False):
                builder.store(
                    _multiply_add(builder, element, builder.load(home), theirs, ours), home
                )


def _multiply_add(builder: Any, element: Any, sums: Any, *factors: Any) -> Any:
    if element == I16:
        pairs = [builder.bitcast(factor, BFLOATS) for factor in factors]
        return call(builder, "x86.avx512bf16.dpbf16ps.512", _FLOATS, sums, *pairs)
    if element == ir.IntType(8):  # The first factor's bytes are unsigned, and the sums integers.
        name, sums = f"x86.avx512.vpdpbusd.{32 * REGISTER}", builder.bitcast(sums, _INTS)
        return builder.bitcast(call(builder, name, _INTS, sums, *factors), _FLOATS)
    floats = [builder.bitcast(factor, _FLOATS) for factor in factors]
    return call(builder, f"fmuladd.v{REGISTER}f32", _FLOATS, *floats, sums)
