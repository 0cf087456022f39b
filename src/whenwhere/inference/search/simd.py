"""The innermost loop of the search for the best products, in LLVM's portable vector types.

Written as plain loops, its sums go through memory at every step, and it takes 1.6 times as long.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config
from numba.core import cgutils, types
from numba.core.types.containers import UniTuple
from numba.extending import intrinsic

LANES = 128


@intrinsic  # type: ignore[untyped-decorator]
def _scan(_: Any, weights: Any, codes: Any, bar: Any) -> Any:
    """Which lanes of weights[0::2] @ codes + weights[1::2] @ (codes >> 8) + weights[-1] reach
    `bar`.

    All are int16, and sums wrap round. codes (rows, LANES) and weights (2 rows + 1,) are
    contiguous. The answer is two words of 64 bits, lane 0 lowest.
    """
    words = UniTuple(types.uint64, 2)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factors, table = (
            context.make_array(signature.args[n])(context, builder, arguments[n]) for n in (0, 1)
        )
        vector, rows = ir.VectorType(ir.IntType(16), LANES), builder.extract_value(table.shape, 0)

        def everywhere(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

        def weight(row: Any, half: int) -> Any:
            index = builder.add(builder.add(row, row), row.type(half))
            return everywhere(builder.load(builder.gep(factors.data, [index])))

        total = cgutils.alloca_once_value(builder, weight(rows, 0))
        with cgutils.for_range(builder, rows) as loop:
            address = builder.gep(builder.bitcast(table.data, vector.as_pointer()), [loop.index])
            whole = builder.load(address, align=2)
            high = builder.ashr(whole, vector([8] * LANES))
            terms = (builder.mul(weight(loop.index, n), x) for n, x in enumerate((whole, high)))
            builder.store(builder.add(builder.load(total), builder.add(*terms)), total)
        reached = builder.icmp_signed(">=", builder.load(total), everywhere(arguments[2]))
        bits = builder.bitcast(reached, ir.VectorType(ir.IntType(64), 2))
        halves = [builder.extract_element(bits, ir.IntType(32)(n)) for n in (0, 1)]
        return context.make_tuple(builder, words, halves)

    return words(weights, codes, types.int16), emit


@intrinsic  # type: ignore[untyped-decorator]
def _lowest_bit(_: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.uint64), emit


def plain_scan(weights: Any, codes: Any, bar: Any) -> Any:
    """`_scan` in NumPy."""
    sums = weights[0:-1:2] @ codes + weights[1::2] @ (codes >> 8) + weights[-1]
    return np.packbits(sums >= bar, bitorder="little").view("<u8")


def plain_lowest_bit(word: Any) -> int:
    return (int(word) & -int(word)).bit_length() - 1


# Intrinsics exist only in compiled code, which NUMBA_DISABLE_JIT=1 turns off.
scan, lowest_bit = (plain_scan, plain_lowest_bit) if config.DISABLE_JIT else (_scan, _lowest_bit)
