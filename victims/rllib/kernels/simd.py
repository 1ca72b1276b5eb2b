"""Vector operations for numba, whose own vectoriser cannot keep a whole row in registers.

A `row` is 64 floats as one LLVM vector, which LLVM splits into whatever registers the CPU has. Addresses
are flat offsets into C-contiguous float32 arrays, and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 64
TILE = 8

_INT = ir.IntType(32)
_ROW = ir.VectorType(ir.FloatType(), WIDTH)


class _Row(types.Type):
    pass


row = _Row("row")
register_model(_Row)(lambda manager, kind: models.PrimitiveModel(manager, kind, _ROW))


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, vector: Any = _ROW) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, len(order)), order))


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return row(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)

    return types.void(array, types.intp, row), emit


@intrinsic
def add_scaled(typing: Any, total: Any, array: Any, offset: Any, value: Any) -> Any:
    """`total + array.flat[offset] * value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        factor = builder.load(_address(context, builder, array, args[1], args[2], ir.FloatType()))
        factors = builder.insert_element(ir.Constant(_ROW, None), factor, _INT(0))
        kind = ir.FunctionType(_ROW, [_ROW] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{WIDTH}f32")
        return builder.call(fused, [_shuffle(builder, factors, factors, [0] * WIDTH), args[3], args[0]])

    return row(row, array, types.intp, row), emit


@intrinsic
def where_positive(typing: Any, gate: Any, value: Any) -> Any:
    """`value` where `gate` is positive or NaN, and 0 elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zero = ir.Constant(_ROW, None)
        return builder.select(builder.fcmp_unordered(">", args[0], zero), args[1], zero)

    return row(row, row), emit


@intrinsic
def nonzero_bits(typing: Any, value: Any) -> Any:
    """Bit i is set where entry i is not 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered("!=", args[0], ir.Constant(_ROW, None))
        return builder.bitcast(flags, ir.IntType(WIDTH))

    return types.int64(row), emit


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit. There must be one."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


# Three rounds of shuffles transpose 8 vectors of 8: they swap blocks of 4, then of 2, then single entries.
_SWAPS = {
    4: ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    2: ([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
    1: ([0, 8, 2, 10, 4, 12, 6, 14], [1, 9, 3, 11, 5, 13, 7, 15]),
}


@intrinsic
def transpose_tile(typing: Any, source: Any, start: Any, stride: Any, out: Any, to: Any, step: Any) -> Any:
    """Copies an 8 by 8 tile, transposed. Rows lie `stride` apart in `source` and `step` apart in `out`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def lines(kind: Any, array: Any, first: Any, gap: Any) -> list[Any]:
            offsets = (builder.add(first, builder.mul(gap, gap.type(i))) for i in range(TILE))
            line = ir.VectorType(ir.FloatType(), TILE)
            return [_address(context, builder, kind, array, offset, line) for offset in offsets]

        tile = [builder.load(address, align=4) for address in lines(source, *args[:3])]
        for gap, orders in _SWAPS.items():
            for i in (i for i in range(TILE) if not i & gap):
                tile[i], tile[i + gap] = [_shuffle(builder, tile[i], tile[i + gap], o) for o in orders]
        for line, address in zip(tile, lines(out, *args[3:]), strict=True):
            builder.store(line, address, align=4)

    return types.void(source, types.intp, types.intp, out, types.intp, types.intp), emit
