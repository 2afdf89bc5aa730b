"""The one kernel of hash_bucket and cross: it takes a column from its elements to their buckets.

It works through blocks that stay in the first cache, in short loops, most of which vectorise.
"""

import numpy as np

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.buckets import spelling
from tensorops_server.engine.cpu.hash_functions import (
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
from tensorops_server.engine.cpu.jit import (
    helper,
    inline,
    load64,
    prefer_wide_vectors,
    select,
    u64,
)
from tensorops_server.engine.cpu.native.addresses import array_at, beside, call, record
from tensorops_server.engine.cpu.native.registers import Given, Register, instruction, span
from tensorops_server.engine.hash_constants import CROSS_SEED, SPARK_SEED

# Forms: which bytes stand for an element. The last three are spelt out from 8-byte integers.
TEXT, FOUR_BYTES, EIGHT_BYTES, SIGNED_DIGITS, UNSIGNED_DIGITS, SHORTEST = range(6)
# Functions. Those from HASHING_TF on give a signed hash, which takes a floored remainder.
FARM, SIP, CAT_FARM, CAT_WORD, SKLEARN, ICEBERG, HASHING_TF, SPARK_HASH, SPARK_XXH64 = range(9)
# Flags: the column starts the hashes; it ends them; a null gives 0; there is an output of signs.
FIRST, LAST, MASKED, SIGNS = 1, 2, 4, 8
GIVEN = record(
    "form function flags divisor widen kind rescale months factor rounds is_date",
    words="key0 key1 infinity nan",
)

_BLOCK = 256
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
                text_size = u64(ends[i] - starts[i])
                h = fingerprint_to_32(
                    outer[i], inner[i], inner[i + block], outer[i + block], text_size
                )
                out[i] = select(text_size > u64(16), h, out[i])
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
        h = _seeded(data, np.int64(i) * 8, width, function, hashes[i])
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


@inline
def _words(x: Register, given: Given, base: int, count: int, nulls: Array, space: int) -> int:
    """The address of a block of numbers as the scheme has them, or 0 if it cannot have one."""
    at, wrong = call(given.widen, x.values, given.kind, base, count, space, 0), False
    words = array_at(at, count, np.uint64)
    if given.rescale:
        at = call(given.rescale, at, count, given.months, given.factor, space, space + 8 * count)
        inexact = array_at(space + 8 * count, 0 if given.rounds else count, np.uint8)
        for i in range(inexact.size):
            wrong |= inexact[i] > nulls[i]
    elif given.infinity:  # Spark has one zero and one NaN.
        canonical, at = array_at(space, count, np.uint64), space
        unsigned = ~u64(0) >> u64(65 - 8 * given.kind)
        for i in range(count):
            size = words[i] & unsigned
            canonical[i] = select(
                size > given.infinity, given.nan, select(size == u64(0), 0, words[i])
            )
    elif given.is_date:
        for i in range(count):
            wrong |= (words[i] + u64(1 << 31) > LOW_32) > nulls[i]
    return 0 if wrong else at


@instruction(GIVEN)
def hash_column(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    """`out` carries the hashes from a row's first column to its last, which leaves the buckets."""
    form, function, flags = given.form, given.function, given.flags
    starts = array_at(space, _BLOCK, np.int64)
    ends = array_at(space + 8 * _BLOCK, _BLOCK, np.int64)
    spare = array_at(space + 16 * _BLOCK, 5 * _BLOCK, np.uint64)
    no_nulls, numbers, cells_at = space + 56 * _BLOCK, space + 64 * _BLOCK, space + 80 * _BLOCK
    cells = array_at(cells_at, spelling.CELL_WORDS * _BLOCK, np.uint64)
    start, stop = span(x.count, part, parts)
    for i in range(min(_BLOCK, stop - start)):
        ends[i], array_at(no_nulls, _BLOCK, np.uint8)[i] = (i + 1) * spelling.CELL_BYTES, 0
    seed = SPARK_SEED if function >= HASHING_TF else CROSS_SEED if function <= CAT_WORD else 0
    for base in range(start, stop, _BLOCK):
        count = min(_BLOCK, stop - base)
        hashes = array_at(out.values + 8 * base, count, np.uint64)
        absent = array_at(x.nulls + base if x.nulls else no_nulls, count, np.uint8)
        for i in range(count if flags & FIRST and function != FARM else 0):
            hashes[i] = seed
        at = x.values + 8 * base if form == TEXT else _words(x, given, base, count, absent, numbers)
        if not at:
            return 1 + base
        words = array_at(at, 8 * count, np.uint8)
        if form in (FOUR_BYTES, EIGHT_BYTES):
            _hash_words(words, form, function, absent, hashes)
        elif form != TEXT and function == FARM:
            spelling.decimal_fingerprints(words, form == SIGNED_DIGITS, absent, hashes, spare)
        else:
            text = array_at(x.text, x.text_bytes, np.uint8)
            text_starts, text_ends = (
                array_at(at, count, np.int64),
                array_at(at + 8, count, np.int64),
            )
            if form == SHORTEST:
                spelling.shortest(words, cells, starts[:count])
            elif form != TEXT:
                spelling.decimal(words, form == SIGNED_DIGITS, cells, starts[:count])
            if form != TEXT:
                text = array_at(cells_at, 8 * cells.size, np.uint8)
                text_starts, text_ends = starts, ends
            key = given.key0, given.key1
            _hash_text(text, text_starts, text_ends, function, key, absent, hashes, spare)
        if flags & LAST:
            signs = array_at(0, 0, np.int8)
            if flags & SIGNS:
                signs = array_at(beside(out, 1).values + base, count, np.int8)
            _to_buckets(hashes, function, u64(given.divisor), flags & MASKED != 0, absent, signs)
    return 0
