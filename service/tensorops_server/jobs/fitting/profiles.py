"""What fit notices of a raw input: its nulls, and texts that other programs take for numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data.dtypes import Array, Bytes
from tensorops.data.strings import Strings, arrow_numbers
from tensorops.features.conversion import arrays
from tensorops_server.engine.cpu.jit import I64, U8, kernel, read, write
from tensorops_server.jobs.transforming.unstated_types import WHOLE_FLOAT

_WORD, _PLAIN_INTEGER, _MAYBE_NUMBER = range(3)
_WHOLE_NUMBER = r"^ *[-+]?\d+(\.0*|(\.\d*)?[eE]\+?\d+)? *$"
_ZERO, _NINE, _MINUS, _PLUS, _POINT, _SPACE, _LOWER_E, _UPPER_E = b"09-+. eE"


@dataclass(frozen=True)
class Profile:
    """It starts with what is to be looked for, and a task gives it back with what was found."""

    null_values: Sequence[str] = ()
    counts_nulls: bool = False
    counts_numerals: bool = False
    """Whether all texts are looked at, and not only those up to the first odd numeral."""
    nulls: int = 0
    texts: int = 0
    integers: int = 0
    """The texts that are spelt as a program prints an integer."""
    whole_floats: int = 0
    """The texts such as 7.0."""
    has_odd_numerals: bool = False
    """Whether a text such as 02134 or 3.0 would not come back from the number that it spells."""

    def after(self, column: pa.Array) -> Self:
        """With what this batch adds."""
        if self.has_odd_numerals and not (self.counts_nulls or self.counts_numerals):
            return self
        values = arrays.decoded(column)
        while pa.types.is_nested(values.type):
            values = values.flatten()
        found = replace(self, nulls=0, texts=0, integers=0, whole_floats=0)
        if self.counts_nulls:
            is_null = arrays.without(values, self.null_values).is_null(nan_is_null=True)
            found = replace(found, nulls=is_null.true_count)
        return self.plus(found._of_texts(values) if values.type == pa.string() else found)

    def _of_texts(self, values: pa.Array) -> Self:
        strings = Strings.from_arrow(values := values.drop_null(), (len(values),))
        kinds = np.empty(len(values), np.uint8)
        _sort_out(strings.offsets, strings.text, kinds)
        others = values.take(arrow_numbers(np.flatnonzero(kinds == _MAYBE_NUMBER)))
        others = arrays.without(others, self.null_values)
        return replace(
            self,
            texts=len(values),
            integers=int(np.count_nonzero(kinds == _PLAIN_INTEGER)),
            whole_floats=pc.match_substring_regex(others, WHOLE_FLOAT).true_count,
            has_odd_numerals=pc.match_substring_regex(others, _WHOLE_NUMBER).true_count > 0,
        )

    def plus(self, other: Self) -> Self:
        return replace(
            self,
            nulls=self.nulls + other.nulls,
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


@kernel((read(I64), read(U8), write(U8)))
def _sort_out(offsets: Array, text: Bytes, kinds: Array) -> None:
    """Tell each text's kind, which leaves few of them for a regular expression to match."""
    for i in range(kinds.size):
        start, stop = offsets[i], offsets[i + 1]
        if stop - start > 1 and text[start] == _MINUS:
            start += 1
        is_padded = stop > start and text[start] == _ZERO and stop - offsets[i] > 1
        kind = _WORD if stop == start else _MAYBE_NUMBER if is_padded else _PLAIN_INTEGER
        for at in range(start, stop):
            byte = text[at]
            if byte in (_PLUS, _POINT, _SPACE, _LOWER_E, _UPPER_E):
                kind = _MAYBE_NUMBER
            elif not _ZERO <= byte <= _NINE:
                kind = _WORD
                break
        kinds[i] = kind
