"""What fit notices of a raw input: what is recorded, and texts that others take for numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data.dtypes import Array, Bytes
from tensorops.data.strings import Strings, arrow_numbers
from tensorops.features.conversion import arrays, arrow_types
from tensorops_server.engine.cpu.jit import I64, U8, kernel, read, u64, write
from tensorops_server.jobs.fitting.recording import Seen
from tensorops_server.jobs.transforming.unstated_types import WHOLE_FLOAT

# The kind of a text is the bitwise or of its bytes' kinds.
_PLAIN_INTEGER, _MAYBE_NUMBER, _WORD = 0b00, 0b01, 0b11
_WHOLE_NUMBER = r"^ *[-+]?\d+(\.0*|(\.\d*)?[eE]\+?\d+)? *$"
_ZERO, _MINUS = b"0-"
_KIND_OF_BYTE = np.full(256, _WORD, np.uint8)
_KIND_OF_BYTE[list(b"0123456789")] = _PLAIN_INTEGER
_KIND_OF_BYTE[list(b"+. eE")] = _MAYBE_NUMBER
_MOST_NUMERAL_BYTES = 40


@dataclass(frozen=True)
class Profile:
    """It starts with what is to be looked for, and a task gives it back with what was found."""

    null_values: Sequence[str] = ()
    counts_numerals: bool = False
    """Whether all texts are looked at, and not only those up to the first odd numeral."""
    seen: Seen = field(default_factory=Seen)
    texts: int = 0
    integers: int = 0
    """The texts that are spelt as a program prints an integer."""
    whole_floats: int = 0
    """The texts such as 7.0."""
    has_odd_numerals: bool = False
    """Whether a text such as 02134 or 3.0 would not come back from the number that it spells."""

    def after(self, column: pa.Array) -> Self:
        """With what this batch adds."""
        found = Profile(self.null_values, seen=Seen.of(column, self.null_values))
        is_text = arrow_types.element(arrow_types.plain(column.type)) == pa.string()
        if is_text and (self.counts_numerals or not self.has_odd_numerals):
            values = arrays.decoded(column)
            while pa.types.is_nested(values.type):
                values = values.flatten()
            found = found._of_texts(values)
        return self.plus(found)

    def _of_texts(self, values: pa.Array) -> Self:
        strings, kinds = Strings.from_arrow(values, (len(values),)), np.empty(len(values), np.uint8)
        _sort_out(strings.offsets, strings.text, _KIND_OF_BYTE, kinds)
        if values.null_count:
            kinds[arrays.numbers(values.is_null())[0]] = _WORD
        others = values.take(arrow_numbers(np.flatnonzero(kinds == _MAYBE_NUMBER)))
        distinct, times = pc.value_counts(others).flatten()
        distinct = arrays.without(distinct, self.null_values)
        whole_floats = times.filter(pc.match_substring_regex(distinct, WHOLE_FLOAT))
        return replace(
            self,
            texts=len(values) - values.null_count,
            integers=int(np.count_nonzero(kinds == _PLAIN_INTEGER)),
            whole_floats=pc.sum(whole_floats, min_count=0).as_py(),
            has_odd_numerals=pc.match_substring_regex(distinct, _WHOLE_NUMBER).true_count > 0,
        )

    def plus(self, other: "Profile") -> Self:
        return replace(
            self,
            seen=self.seen.plus(other.seen),
            texts=self.texts + other.texts,
            integers=self.integers + other.integers,
            whole_floats=self.whole_floats + other.whole_floats,
            has_odd_numerals=self.has_odd_numerals or other.has_odd_numerals,
        )

    @property
    def has_two_spellings(self) -> bool:
        """Whether it is a column of ids, which are 7 in some places and 7.0 in others."""
        is_of_ids = 2 * (self.integers + self.whole_floats) > self.texts
        return is_of_ids and self.integers > 0 and self.whole_floats > 0


@kernel((read(I64), read(U8), read(U8), write(U8)))
def _sort_out(offsets: Array, text: Bytes, kind_of_byte: Array, kinds: Array) -> None:
    """Tell each text's kind, which leaves few of them for a regular expression to match."""
    for i in range(kinds.size):
        start, stop = offsets[i], offsets[i + 1]
        kind = _WORD
        if 0 < stop - start <= _MOST_NUMERAL_BYTES:
            is_negative = stop - start > 1 and text[start] == _MINUS
            is_padded = (stop - start > 1) & (text[start + is_negative] == _ZERO)
            kind = _MAYBE_NUMBER * is_padded
            # To stop at the first letter would take longer, since no processor foresees where.
            for at in range(u64(start + is_negative), u64(stop)):
                kind |= kind_of_byte[text[at]]
        kinds[i] = kind
