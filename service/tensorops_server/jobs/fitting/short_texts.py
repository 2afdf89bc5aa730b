"""Packing texts of up to eight bytes into numbers, so that they are counted as numbers are."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tensorops.data.dtypes import Array
from tensorops.data.strings import Strings
from tensorops_server.engine.cpu.grouping.records import word_at
from tensorops_server.engine.cpu.jit import I64, U8, U64, kernel, read, u64, write
from tensorops_server.jobs.fitting import counted
from tensorops_server.jobs.fitting.counted import Keys
from tensorops_server.jobs.fitting.hash_tables import Counter, Numbers, Texts, zeros


class ShortTexts(Numbers):
    """Texts that `sorted_out` has packed into numbers, which count twice as fast."""

    def drain(self, salt: int, bins: int) -> tuple[pa.RecordBatch, Array]:
        batch, starts = super().drain(salt, bins)
        keys, times = counted.unpack(batch)
        offsets, text = zeros(self.size + 1, "int64"), zeros(8 * self.size, "uint8")
        _unpack_texts(keys, offsets, text)
        return counted.pack(Strings(offsets, text[: offsets[-1]], (self.size,)), times), starts


def sorted_out(keys: Keys, times: Array) -> Iterator[tuple[type[Counter], Keys, Array]]:
    """The keys, with their counts, for each kind of counter that they need."""
    if not isinstance(keys, Strings):
        yield Numbers, keys, times
        return
    packed, is_short = np.empty(keys.size, np.uint64), np.empty(keys.size, np.bool_)
    count = _pack_texts(keys.text, keys.offsets, packed, is_short.view(np.uint8))
    if count:
        yield ShortTexts, packed[:count], times[is_short] if times.size else times
    if count < keys.size:
        longer = keys.without(is_short) if count else keys
        yield Texts, longer, times[~is_short] if times.size else times


@kernel((read(U8), read(I64), write(U64), write(U8)))
def _pack_texts(text: Array, offsets: Array, packed: Array, is_short: Array) -> np.uint64:
    """The top byte of a number is its text's length, or else an eighth byte that is no length."""
    count: np.uint64 = u64(0)
    for i in range(u64(is_short.size)):
        start, stop = u64(offsets[i]), u64(offsets[i + u64(1)])
        size = stop - start
        word = word_at(text, start, stop) if size <= u64(8) else u64(0)
        is_short[i] = (size < u64(8)) | (word >= u64(8 << 56))
        packed[count] = word | (size & u64(7)) << u64(56)
        count += u64(is_short[i])
    return count


@kernel((read(U64), write(I64), write(U8)))
def _unpack_texts(packed: Array, offsets: Array, text: Array) -> None:
    end = u64(0)
    for i in range(packed.size):
        for byte in range(8):  # The next text overwrites those that are too many.
            text[end + u64(byte)] = packed[i] >> u64(8 * byte)
        end += min(packed[i] >> u64(56), u64(8))
        offsets[i + 1] = end
