"""The inner loop of every product: up to six rows times a panel of 64 columns, in registers.

Each sum takes its words one by one, in order. So its bits depend on its own row and column alone,
and never on the tile that they fall in.
"""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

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
_INDEX = cgutils.intp_t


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


class _Tile(NamedTuple):
    """The arguments of `multiply_tile`. Offsets and strides count words."""

    x: Any
    starts: Any  # of its rows
    rows: Any  # that are real
    depth: Any
    panel: Any
    at: Any
    stride: Any
    upcoming: Any  # memory to fetch meanwhile
    ahead: Any
    pace: Any  # its words for each of ours, at most LANES
    sums: Any  # float32
    sums_at: Any
    sums_stride: Any
    adding: Any  # to what `sums` holds


def _define(load_columns: Callable[..., Any]) -> Any:
    def emit(builder: Any, *arguments: Any) -> None:
        # A function of its own, so that its loops have every register to themselves.
        kinds = [argument.type for argument in arguments]
        name = f"tile{load_columns.__name__}.{zlib.crc32(' '.join(map(str, kinds)).encode())}"
        kind = ir.FunctionType(ir.VoidType(), kinds)
        function = cgutils.get_or_insert_function(builder.module, kind, name)
        if function.is_declaration:
            function.linkage = "internal"
            function.attributes.add("noinline")
            body = ir.IRBuilder(function.append_basic_block())
            _multiply(body, _Tile(*function.args), load_columns)
        builder.call(function, arguments)

    x = None, types.UniTuple(types.intp, ROWS), types.intp, types.intp
    panel = upcoming = sums = None, types.intp, types.intp
    return primitive(types.none, *x, *panel, *upcoming, *sums, types.boolean)(emit)


def _multiply(builder: Any, tile: _Tile, load_columns: Callable[..., Any]) -> None:
    starts = cgutils.unpack_tuple(builder, tile.starts)
    for row in range(1, FEWEST):
        starts[row] = builder.select(_is_real(builder, tile, row), starts[row], starts[0])
    height = builder.select(_is_real(builder, tile, FEWEST), tile.rows, _INDEX(FEWEST))
    strips = _INDEX(0), _INDEX(LANES), _INDEX(STRIP)
    for rows in range(FEWEST, ROWS + 1):
        with (
            builder.if_then(builder.icmp_signed("==", height, _INDEX(rows))),
            cgutils.for_range_slice(builder, *strips) as (strip, _),
        ):
            _multiply_strip(builder, tile, starts[:rows], strip, load_columns)
    builder.ret_void()


def _multiply_strip(
    builder: Any, tile: _Tile, starts: list[Any], strip: Any, load_columns: Callable[..., Any]
) -> None:
    columns = [builder.add(strip, _INDEX(column)) for column in range(0, STRIP, REGISTER)]
    sums = [[cgutils.alloca_once_value(builder, _FLOATS(0.0)) for _ in columns] for _ in starts]

    def each_sum() -> Iterator[tuple[Any, Any]]:
        """Its register, and its home in memory."""
        for row, registers in enumerate(sums):
            first = _place(builder, tile.sums_at, _INDEX(row), tile.sums_stride)
            with builder.if_then(_is_real(builder, tile, row)):
                for column, register in zip(columns, registers, strict=True):
                    word = builder.add(first, column)
                    yield register, word_pointer(builder, tile.sums, word, _FLOATS)

    with builder.if_then(tile.adding):
        for register, home in each_sum():
            builder.store(builder.load(home, align=4), register)
    with builder.if_else(builder.icmp_signed(">", tile.pace, _INDEX(LINE))) as branches:
        for branch, fetched in zip(branches, (STRIP, LINE), strict=True):
            with branch, _rolled_loop(builder, tile.depth) as k:
                _fetch(builder, tile, k, strip, fetched)
                words = [word_pointer(builder, tile.x, builder.add(s, k), I32) for s in starts]
                loaded = [load_columns(builder, tile, k, column) for column in columns]
                _add_products(builder, tile.x.type.pointee, words, loaded, sums)
    for register, home in each_sum():
        builder.store(builder.load(register), home, align=4)


def _is_real(builder: Any, tile: _Tile, row: int) -> Any:
    return builder.icmp_signed("<", _INDEX(row), tile.rows)


def _place(builder: Any, start: Any, steps: Any, stride: Any) -> Any:
    return builder.add(start, builder.mul(steps, stride))


def _load_words(builder: Any, tile: _Tile, k: Any, column: Any) -> Any:
    word = _place(builder, builder.add(tile.at, column), k, tile.stride)
    return builder.load(word_pointer(builder, tile.panel, word, _INTS), align=4)


def _load_pairing(builder: Any, tile: _Tile, k: Any, column: Any) -> Any:
    """From a plain matrix, where a word's two bfloat16s lie in two rows."""
    if tile.panel.type.pointee != I16:
        return _load_words(builder, tile, k, column)
    first = builder.add(tile.at, builder.ashr(column, _INDEX(1)))
    first = _place(builder, first, builder.shl(k, _INDEX(1)), tile.stride)
    rows = [
        builder.load(word_pointer(builder, tile.panel, word, ir.VectorType(I16, REGISTER)), align=2)
        for word in (first, builder.add(first, tile.stride))
    ]
    order = [i // 2 + i % 2 * REGISTER for i in range(2 * REGISTER)]
    pairs = builder.shuffle_vector(*rows, ir.VectorType(I32, len(order))(order))
    return builder.bitcast(pairs, _INTS)


def _fetch(builder: Any, tile: _Tile, k: Any, strip: Any, words: int) -> None:
    steps = _place(builder, k, builder.udiv(strip, _INDEX(STRIP)), tile.depth)
    step_bytes = builder.mul(tile.pace, _INDEX(4 * STRIP // LANES))
    start = word_pointer(builder, tile.upcoming, tile.ahead, ir.IntType(8))
    address = builder.gep(start, [builder.mul(steps, step_bytes)])
    for line in range(0, words, LINE):
        prefetch(builder, address, _INDEX(line))


@contextmanager
def _rolled_loop(builder: Any, count: Any) -> Iterator[Any]:
    """Unrolled, it would spill its sums."""
    with cgutils.for_range(builder, count) as loop:
        yield loop.index
        body = builder.block
    module = builder.module
    hint = module.add_metadata(["llvm.loop.unroll.disable"])
    hints = ir.MDValue(module, [hint], name=str(len(module.metadata)))
    hints.operands = hints, hint
    body.terminator.set_metadata("llvm.loop", hints)


def _add_products(
    builder: Any, element: Any, words: list[Any], columns: list[Any], sums: list[Any]
) -> None:
    """Add each row's word times each column's: all the products of what the words hold."""
    parts = [lambda v: v]
    if element == I16 and not compiles_for("avx512bf16"):
        parts = [lambda v: builder.and_(v, _INTS(-(2**16))), lambda v: builder.shl(v, _INTS(16))]
        element = ir.FloatType()
    for part in parts:
        factors = [part(column) for column in columns]
        for word, registers in zip(words, sums, strict=True):
            single = builder.insert_element(_INTS(None), builder.load(word), I32(0))
            ours = part(builder.shuffle_vector(single, single, _INTS(None)))
            for theirs, register in zip(factors, registers, strict=True):
                added = _multiply_add(builder, element, builder.load(register), theirs, ours)
                builder.store(added, register)


def _multiply_add(builder: Any, element: Any, sums: Any, *factors: Any) -> Any:
    if element == I16:
        pairs = [builder.bitcast(factor, BFLOATS) for factor in factors]
        return call(builder, "x86.avx512bf16.dpbf16ps.512", _FLOATS, sums, *pairs)
    if element == ir.IntType(8):  # The first factor's bytes are unsigned, and the sums integers.
        name, sums = f"x86.avx512.vpdpbusd.{32 * REGISTER}", builder.bitcast(sums, _INTS)
        return builder.bitcast(call(builder, name, _INTS, sums, *factors), _FLOATS)
    floats = [builder.bitcast(factor, _FLOATS) for factor in factors]
    return call(builder, f"fmuladd.v{REGISTER}f32", _FLOATS, *floats, sums)


multiply_tile = _define(_load_words)
multiply_unpacked_tile = _define(_load_pairing)
