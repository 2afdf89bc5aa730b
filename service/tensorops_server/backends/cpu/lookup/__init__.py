"""lookup."""

import numpy as np

from tensorops.core import dtypes
from tensorops.core.dtypes import Array, Bytes
from tensorops.core.ops import Lookup
from tensorops.core.strings import Strings
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends.cpu import buckets, pool, times
from tensorops_server.backends.cpu.jit import I64, U8, kernel, read, select, u64, write
from tensorops_server.backends.cpu.lookup import table
from tensorops_server.backends.vocabularies import Vocabularies, Vocabulary

_BLOCK = 1 << 15
_NO_NULLS, _ONE_BUCKET = np.empty(0, bool), np.empty(0, np.int64)


def lookup(vocabularies: Vocabularies, op: Lookup, x: Tensor) -> Outputs:
    vocabulary, memory = vocabularies.find(op.vocabulary, x.spec), vocabularies.memory
    is_text = type(x.data) is Strings
    if x.dtype == "int64" and vocabulary.dtype not in dtypes.INTEGERS:  # There are only nulls.
        return {"ids": Tensor(np.zeros(x.shape, np.int64), "int64", x.lod)}
    ids = np.empty(x.data.size, np.int64)
    nulls = _NO_NULLS if x.nulls is None else x.nulls.reshape(-1)

    def fill(start: int, stop: int) -> None:
        for a in range(start, stop, _BLOCK):
            b = min(a + _BLOCK, stop)
            rows, unknown = ids[a:b].view(np.uint64), _ONE_BUCKET
            if is_text:
                text, cuts = x.data.text, x.data.offsets[a : b + 1]
                _find_strings(vocabulary, memory, text, cuts, rows)
                if op.oov_buckets > 1:
                    unknown = buckets.fingerprint_buckets(text, cuts, op.oov_buckets)
            else:
                numbers = _find_numbers(vocabulary, memory, x.data.reshape(-1)[a:b], x.dtype, rows)
                if op.oov_buckets > 1:
                    # NumPy divides by a scalar with a multiplication, but not for a remainder.
                    unknown = (numbers - numbers // op.oov_buckets * op.oov_buckets).view(np.int64)
            _number(ids[a:b], unknown, nulls[a:b].view(np.uint8), op.oov_buckets)

    pool.over(ids.size, fill, weight=8)
    return {"ids": Tensor(ids.reshape(x.shape), "int64", x.lod)}


def _find_strings(
    vocabulary: Vocabulary, memory: Bytes, text: Bytes, cuts: Array, rows: Array
) -> None:
    lines, seed, keys = memory[vocabulary.table], u64(vocabulary.seed), np.empty_like(rows)
    table.keys_of(text, cuts, seed, keys)
    table.find(lines, seed, keys, rows)
    known = memory[vocabulary.offsets].view(np.int64), memory[vocabulary.text]
    table.verify(lines, seed, keys, *known, text, cuts, rows)


def _find_numbers(
    vocabulary: Vocabulary, memory: Bytes, given: Array, dtype: str, rows: Array
) -> Array:
    """Fill `rows`, and return the numbers as 64-bit counts of the vocabulary's unit."""
    numbers = given if given.itemsize == 8 else given.astype(np.int64)
    foreign = None  # Those whose bits mean another value in the vocabulary.
    if (dtype == "uint64") != (vocabulary.dtype == "uint64"):
        foreign = numbers.view(np.int64) < 0
    elif dtype != vocabulary.dtype and dtypes.kind(dtype) in dtypes.TEMPORAL:
        numbers, exact = times.convert(given, dtype, dtypes.describe(vocabulary.dtype).unit)
        foreign = ~exact
    table.find(memory[vocabulary.table], u64(vocabulary.seed), numbers.view(np.uint64), rows)
    if foreign is not None:
        rows[foreign] = 0
    return numbers


@kernel((write(I64), read(I64), read(U8), I64))
def _number(ids: Array, unknown: Array, nulls: Array, oov_buckets: int) -> None:
    """From rows to ids. `unknown` has each element's bucket, unless there is only one."""
    for i in range(u64(ids.size)):
        bucket = unknown[i] if unknown.size else 0
        ids[i] = select(ids[i] != 0, ids[i] + oov_buckets, bucket + 1)
    for i in range(u64(nulls.size)):
        ids[i] = select(nulls[i] != 0, 0, ids[i])
