"""The one kernel of hash_bucket and cross: it takes a column from its elements to their buckets.

It works through blocks that stay in the first cache, in short loops, most of which vectorise.
It is one call, since threads that hash a batch's columns would otherwise queue for the GIL.
"""

import numpy as np

from tensorops.core.dtypes import Array
from tensorops_server.backends.cpu.buckets import spelling
from tensorops_server.backends.cpu.hash_functions import (
    K2,
    LOW_32,
    Word,
    fingerprint64,
    fingerprint_cat,
    fingerprint_to_16,
    fingerprint_to_32,
    modulo,
    murmur3,
    siphash24,
    xxh64,
)
from tensorops_server.backends.cpu.jit import (
    I8,
    I32,
    I64,
    U8,
    U64,
    helper,
    inline,
    kernel,
    load64,
    prefer_wide_vectors,
    read,
    select,
    u64,
    write,
)
from tensorops_server.backends.hash_constants import CROSS_SEED, SPARK_SEED

# Forms: which bytes stand for an element. The last three are spelt out from 8-byte integers.
TEXT, FOUR_BYTES, EIGHT_BYTES, SIGNED_DIGITS, UNSIGNED_DIGITS, SHORTEST = range(6)
# Functions. Those from HASHING_TF on give a signed hash, which takes a floored remainder.
FARM, SIP, CAT_FARM, CAT_WORD, SKLEARN, ICEBERG, HASHING_TF, SPARK_HASH, SPARK_XXH64 = range(9)
# Flags: whether the column starts the hashes, whether it ends them, and whether a null gives 0.
FIRST, LAST, MASKED = 1, 2, 4

_BLOCK = 256
SCRATCH_WORDS = _BLOCK * (8 + spelling.CELL_WORDS)
_SIGN = u64(1 << 63)


@inline
def _load_edges(
    text: Array, starts: Array, ends: Array, depth: int, count: Word, out: Array
) -> None:
    """The words that lie `depth` bytes inside each element's start and end, a block of each.

    A word that would leave the text is some other one instead.
    """
    limit = u64(text.size - 8)
    for i in range(count):
        out[i] = load64(text, min(u64(starts[i] + depth), limit))
        out[i + u64(_BLOCK)] = load64(text, min(u64(ends[i] - 8 - depth), limit))


@helper
def _fingerprints(text: Array, starts: Array, ends: Array, out: Array, spare: Array) -> None:
    """Each range of lengths has a formula, and so a loop, of its own."""
    prefer_wide_vectors()
    count, least, most, partial = u64(out.size), 1 << 62, 0, u64(0)
    for i in range(count):
        size = ends[i] - starts[i]
        least, most = min(least, size), max(most, size)
        partial += u64((size > 0) & (size < 8))
    outer, inner, block = spare, spare[2 * _BLOCK :], u64(_BLOCK)
    if least <= 32 and text.size >= 8:
        _load_edges(text, starts, ends, 0, count, outer)
        if partial:
            for i in range(count):
                out[i] = fingerprint_to_16(outer[i], outer[i + block], u64(ends[i] - starts[i]))
        elif least <= 16:  # The formulas for less than a word fold away.
            for i in range(count):
                whole = max(u64(ends[i] - starts[i]), u64(8))
                h = fingerprint_to_16(outer[i], outer[i + block], whole)
                out[i] = select(ends[i] == starts[i], K2, h)
        if most > 16:
            _load_edges(text, starts, ends, 8, count, inner)
            for i in range(count):
                own = u64(ends[i] - starts[i])
                h = fingerprint_to_32(outer[i], inner[i], inner[i + block], outer[i + block], own)
                out[i] = select(own > u64(16), h, out[i])
    if most > 32 or ends[0] < 8 or starts[out.size - 1] > text.size - 8:
        for i in range(count):
            if (ends[i] - starts[i] > 32) | (ends[i] < 8) | (starts[i] > text.size - 8):
                out[i] = fingerprint64(text, starts[i], ends[i] - starts[i])


@inline
def _seeded(text: Array, at: int, size: int, function: int, h: Word) -> Word:
    if function == SPARK_XXH64:
        return xxh64(text, at, size, h)
    return u64(murmur3(text, at, size, h & LOW_32, function == SPARK_HASH))


@inline
def _absorb_words(data: Array, width: int, function: int, nulls: Array, hashes: Array) -> None:
    for i in range(u64(hashes.size)):
        h = _seeded(data, np.int64(i) * width, width, function, hashes[i])
        hashes[i] = select(nulls[i] != 0, hashes[i], h)


@helper
def _hash_words(data: Array, form: int, function: int, nulls: Array, hashes: Array) -> None:
    """With a constant width and function, each loop is straight-line code, and vectorises."""
    prefer_wide_vectors()
    if function == CAT_WORD:
        for i in range(u64(hashes.size)):
            hashes[i] = fingerprint_cat(hashes[i], load64(data, i * u64(8)))
    elif function == SPARK_XXH64 and form == FOUR_BYTES:
        _absorb_words(data, np.int64(4), np.int64(SPARK_XXH64), nulls, hashes)
    elif function == SPARK_XXH64:
        _absorb_words(data, np.int64(8), np.int64(SPARK_XXH64), nulls, hashes)
    elif form == FOUR_BYTES:
        _absorb_words(data, np.int64(4), np.int64(SPARK_HASH), nulls, hashes)
    else:  # On whole words, Spark's Murmur3 is the standard one.
        _absorb_words(data, np.int64(8), np.int64(SPARK_HASH), nulls, hashes)


@helper
def _hash_text(
    text: Array,
    starts: Array,
    ends: Array,
    function: int,
    key: tuple[Word, Word],
    nulls: Array,
    hashes: Array,
    spare: Array,
) -> None:
    if function in (FARM, CAT_FARM):
        _fingerprints(
            text, starts, ends, hashes if function == FARM else spare[: hashes.size], spare[_BLOCK:]
        )
        for i in range(u64(hashes.size * (function == CAT_FARM))):
            hashes[i] = fingerprint_cat(hashes[i], spare[i])
        return
    count = u64(0)
    for i in range(u64(hashes.size)):
        spare[count] = i
        count += u64(nulls[i] == 0)
    for i in spare[:count]:
        at, size = starts[i], ends[i] - starts[i]
        if function == SIP:
            hashes[i] = siphash24(text, at, size, key[0], key[1])
        else:
            hashes[i] = _seeded(text, at, size, function, hashes[i])


@helper
def _to_buckets(
    hashes: Array, function: int, divisor: Word, masked: bool, nulls: Array, signs: Array
) -> None:
    prefer_wide_vectors()
    for i in range(u64(signs.size)):
        signs[i] = -1 if np.int64(hashes[i]) < 0 and not nulls[i] else 1
    for i in range(u64(hashes.size * (function == SKLEARN))):
        hashes[i] = abs(np.int64(hashes[i]))
    kept = u64(0x7FFF_FFFF) if function == ICEBERG else ~u64(0)
    # A signed hash is made unsigned by adding 2**63, whose remainder is then taken off again.
    bias, reciprocal = _SIGN if function >= HASHING_TF else u64(0), ~u64(0) // divisor
    excess = modulo(bias, divisor, reciprocal)
    for i in range(u64(hashes.size)):
        rest = modulo(hashes[i] & kept ^ bias, divisor, reciprocal) - excess
        hashes[i] = select(masked & (nulls[i] != 0), 0, min(rest, rest + divisor) + u64(masked))


@kernel(
    (
        *(read(U8), read(I64), read(I32), read(U8), I64),
        *(I64, U64, U64, I64, I64),
        *(write(I64), write(I8), write(I64)),
    )
)
def hash_column(
    data: Array,
    offsets: Array,
    narrow_offsets: Array,
    nulls: Array,
    form: int,
    function: int,
    key0: Word,
    key1: Word,
    flags: int,
    divisor: int,
    out: Array,
    signs: Array,
    scratch: Array,
) -> None:
    """`out` carries the hashes from a row's first column to its last, which leaves the buckets.

    The form TEXT has one kind of offsets or the other. `nulls` and `signs` may be empty.
    """
    starts, ends = scratch[:_BLOCK], scratch[_BLOCK : 2 * _BLOCK]
    spare = scratch[2 * _BLOCK : 7 * _BLOCK].view(np.uint64)
    no_nulls = scratch[7 * _BLOCK : 8 * _BLOCK].view(np.uint8)
    cells = scratch[8 * _BLOCK :].view(np.uint64)
    for i in range(_BLOCK):
        ends[i], no_nulls[i] = (i + 1) * spelling.CELL_BYTES, 0
    seed = SPARK_SEED if function >= HASHING_TF else CROSS_SEED if function <= CAT_WORD else 0
    for base in range(0, out.size, _BLOCK):
        stop = min(base + _BLOCK, out.size)
        hashes, absent = out[base:stop].view(np.uint64), nulls[base:] if nulls.size else no_nulls
        if flags & FIRST and function != FARM:
            hashes[:] = seed
        words = data[base * (4 if form == FOUR_BYTES else 8) :]
        if form in (FOUR_BYTES, EIGHT_BYTES):
            _hash_words(words, form, function, absent, hashes)
        elif form != TEXT and function == FARM:
            spelling.decimal_fingerprints(words, form == SIGNED_DIGITS, absent, hashes, spare)
        else:
            text, own_starts, own_ends = data, offsets[base:], offsets[base + 1 :]
            if narrow_offsets.size:
                for i in range(u64(hashes.size + 1)):
                    scratch[i] = narrow_offsets[u64(base) + i]
                own_starts, own_ends = scratch, scratch[1:]
            if form == SHORTEST:
                spelling.shortest(words, cells, starts[: hashes.size])
            elif form != TEXT:
                spelling.decimal(words, form == SIGNED_DIGITS, cells, starts[: hashes.size])
            if form != TEXT:
                text, own_starts, own_ends = cells.view(np.uint8), starts, ends
            _hash_text(text, own_starts, own_ends, function, (key0, key1), absent, hashes, spare)
        if flags & LAST:
            masked = flags & MASKED != 0
            _to_buckets(hashes, function, u64(divisor), masked, absent, signs[base:stop])
