"""lookup."""

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Spec
from tensorops.ops import Lookup
from tensorops_server.engine.cpu import buckets, masks
from tensorops_server.engine.cpu.jit import inline, select, u64
from tensorops_server.engine.cpu.lookup import table
from tensorops_server.engine.cpu.native import widening
from tensorops_server.engine.cpu.native.addresses import address_of, array_at, call, filled, record
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)
from tensorops_server.engine.vocabularies import Vocabularies

_BLOCK = 2048
_GIVEN = record(
    "table table_bytes offsets text oov_buckets widen kind rescale months factor unsigned foreign",
    words="seed",
)


def lookup(vocabularies: Vocabularies, op: Lookup, x: Spec) -> list[Instruction]:
    vocabulary = vocabularies.find(op.vocabulary, x)
    memory = vocabulary.memory.bytes
    if x.dtype == "int64" and vocabulary.dtype not in dtypes.INTEGERS:  # There are only nulls.
        return [masks.of_nulls()]
    lines, first = memory[vocabulary.table], []
    if dtypes.is_strings(x.dtype):
        fields = {"offsets": address_of(memory[vocabulary.offsets])}
        fields["text"] = address_of(memory[vocabulary.text])
        first = [buckets.fingerprints(x, op.oov_buckets)] if op.oov_buckets > 1 else []
    else:
        fields = {"widen": widening.as_integers.address, "kind": widening.kind_of(x.dtype)}
        fields["unsigned"] = x.dtype == "uint64"
        fields["foreign"] = (x.dtype == "uint64") != (vocabulary.dtype == "uint64")
        if x.dtype != vocabulary.dtype and dtypes.kind(x.dtype) in dtypes.TEMPORAL:
            fields |= widening.scale_of(x.dtype, dtypes.describe(vocabulary.dtype).unit)
    fields |= {"table": address_of(lines), "table_bytes": lines.size, "seed": vocabulary.seed}
    given = filled(_GIVEN, oov_buckets=op.oov_buckets, **fields)
    masking = masks.of_value(op.mask_value, x) or [masks.of_nulls()]
    return [*first, Instruction(_look_up, given, memory, weight=8), *masking]


@inline
def _keys_of_numbers(x: Register, given: Given, base: int, ids: Array, space: int) -> int:
    """Gives their address, and leaves the bucket of each in `ids`."""
    count, divisor = ids.size, given.oov_buckets
    at = call(given.widen, x.values, given.kind, base, count, space, 0)
    if given.rescale:
        at = call(given.rescale, at, count, given.months, given.factor, space, space + 16 * _BLOCK)
    numbers = array_at(at, count, np.int64)
    for i in range(u64(count if divisor > 1 else 0)):
        ids[i] = u64(numbers[i]) % u64(divisor) if given.unsigned else u64(numbers[i] % divisor)
    return at  # type: ignore[no-any-return]


@instruction(_GIVEN)
def _look_up(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    """With several buckets for unknown strings, `out` comes with the bucket of each."""
    lines, seed = array_at(given.table, given.table_bytes, np.uint8), given.seed
    text, several = array_at(x.text, x.text_bytes, np.uint8), given.oov_buckets > 1
    start, stop = span(x.count, part, parts)
    for base in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - base)
        ids = array_at(out.values + 8 * base, count, np.uint64)
        rows, keys = (
            array_at(space + 8 * _BLOCK, count, np.uint64),
            array_at(space, count, np.uint64),
        )
        cuts = array_at(x.values + 8 * base, count + 1, np.int64)
        if given.widen:
            keys = array_at(_keys_of_numbers(x, given, base, ids, space), count, np.uint64)
        any_hashed = not given.widen and table.string_keys(text, cuts, seed, keys)
        table.find(lines, seed, keys, rows)
        if any_hashed:
            known = array_at(given.offsets, 1, np.int64), array_at(given.text, 1, np.uint8)
            table.verify(lines, seed, keys, known[0], known[1], text, cuts, rows)
        # Those whose bits mean another value in the vocabulary.
        inexact = array_at(space + 16 * _BLOCK, count, np.uint8)
        for i in range(u64(count if given.rescale or given.foreign else 0)):
            if inexact[i] if given.rescale else keys[i] >> u64(63):
                rows[i] = 0
        for i in range(u64(count)):
            unknown = select(several, ids[i], 0) + u64(1)
            ids[i] = select(rows[i] != 0, rows[i] + u64(given.oov_buckets), unknown)
    return 0
