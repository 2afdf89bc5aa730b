"""The runs of equal keys in a sorted array, read eight keys at a time and without a branch."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.jit import U64, helper, prefer_wide_vectors, u64

_LANES = 8
_BYTE, _INDEX, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_WORDS, _MASK = ir.VectorType(_WORD, _LANES), ir.VectorType(ir.IntType(1), _LANES)


@helper
def read_runs(ordered: Array, flip: np.uint64, distinct: Array, counts: Array) -> Any:
    """Gives the number of runs. `distinct` may be `ordered`, and `counts` may be empty."""
    prefer_wide_vectors()
    size, one, lanes = u64(ordered.size), u64(1), u64(_LANES)
    found = start = at = u64(0)
    while at + lanes < size and found + lanes <= u64(distinct.size):
        ends = _find_ends(ordered, at)
        kept = _keep_keys(ordered, at, ends, flip, distinct, found)
        if counts.size:
            start = _keep_counts(at, ends, start, counts, found)
        found, at = found + kept, at + lanes
    for i in range(at, size):
        if i + one == size or ordered[i] != ordered[i + one]:
            distinct[found] = ordered[i] ^ flip
            if counts.size:
                counts[found] = i + one - start
            found, start = found + one, i + one
    return found


def _place(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    """A pointer to the eight elements from `array[at]` on."""
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), _LANES)
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


def _shuffled(builder: Any, word: Any, others: Any, lanes: list[int]) -> Any:
    """Lane 0 stands for `word`, and those from 8 on for `others`."""
    first = builder.insert_element(_WORDS(None), word, _INDEX(0))
    return builder.shuffle_vector(first, others, ir.VectorType(_INDEX, _LANES)(lanes))


def _repeated(builder: Any, word: Any) -> Any:
    return _shuffled(builder, word, _WORDS(None), [0] * _LANES)


def _compressed(builder: Any, words: Any, bits: Any) -> Any:
    """The lanes whose bits are set, moved to the front. LLVM has a way for every processor."""
    kind = ir.FunctionType(_WORDS, [_WORDS, _MASK, _WORDS])
    name = "llvm.experimental.vector.compress.v8i64"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    mask = builder.bitcast(builder.trunc(bits, _BYTE), _MASK)
    return builder.call(function, [words, mask, _WORDS(ir.Undefined)])


@intrinsic  # type: ignore[untyped-decorator]
def _find_ends(context: Any, ordered: Any, at: Any) -> Any:
    """A bit for each of eight keys, set if the next key differs."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        keys, following = (
            builder.load(_place(context, builder, ordered, values[0], place), align=8)
            for place in (values[1], builder.add(values[1], _WORD(1)))
        )
        differ = builder.icmp_unsigned("!=", keys, following)
        return builder.zext(builder.bitcast(differ, _BYTE), _WORD)

    return U64(ordered, U64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _keep_keys(
    context: Any, ordered: Any, at: Any, ends: Any, flip: Any, distinct: Any, found: Any
) -> Any:
    """Writes eight places from `distinct[found]` on, and gives how many of them count."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        ends, flip = values[2:4]
        keys = builder.load(_place(context, builder, ordered, *values[:2]), align=8)
        kept = _compressed(builder, builder.xor(keys, _repeated(builder, flip)), ends)
        builder.store(kept, _place(context, builder, distinct, *values[4:]), align=8)
        return builder.ctpop(ends)

    return U64(ordered, U64, U64, U64, distinct, U64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _keep_counts(context: Any, at: Any, ends: Any, start: Any, counts: Any, found: Any) -> Any:
    """Writes the lengths of the runs that end here, and gives where the next one starts."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        at, ends, start = values[:3]
        stops = _compressed(builder, _WORDS(list(range(1, _LANES + 1))), ends)
        starts = _shuffled(builder, builder.sub(start, at), stops, [0, *range(8, 15)])
        lengths = builder.sub(stops, starts)
        if counts.dtype.bitwidth == 32:
            lengths = builder.trunc(lengths, ir.VectorType(_INDEX, _LANES))
        builder.store(lengths, _place(context, builder, counts, *values[3:]), align=4)
        last_stop = builder.sub(_WORD(64), builder.ctlz(ends, cgutils.false_bit))
        has_end = builder.icmp_unsigned("!=", ends, _WORD(0))
        return builder.select(has_end, builder.add(at, last_stop), start)

    return U64(U64, U64, U64, counts, U64), generate
