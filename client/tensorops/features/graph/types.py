"""The type of a column, and the buffers that it has."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import NullForm, Shape, Spec

Part: TypeAlias = Literal["numbers", "offsets", "text", "nulls", "lengths"]
"""Strings have offsets and text in place of numbers. Only lists have lengths."""


class Type(NamedTuple):
    """All that is known of a column when it is compiled."""

    dtype: str
    is_list: bool = False
    row: Shape = ()
    """The shape of each value, such as the length that `pad` gives it."""
    is_untyped: bool = False
    """It has only nulls, or nothing at all, and so passes for any dtype."""
    null_form: NullForm = "column"

    @classmethod
    def of(cls, x: Spec, *, is_typed: bool = False) -> Type:
        """With `is_typed` its dtype was declared, and so holds even if it has only nulls."""
        return cls(x.dtype, bool(x.lod), x.shape[1:], x.is_untyped and not is_typed, x.null_form)

    def example(self) -> Spec:
        """One row of it, for a step's `plan` to check and to type."""
        return Spec(
            self.dtype,
            (1, *self.row),
            (np.ones(1, np.int64),) * self.is_list,
            text_bytes=int(dtypes.is_strings(self.dtype)),
            only_nulls=self.is_untyped,
            null_form=self.null_form,
        )

    @property
    def parts(self) -> tuple[Part, ...]:
        values: tuple[Part, ...] = ("numbers",)
        if dtypes.is_strings(self.dtype):
            values = ("offsets", "text")
        return (*values, "nulls", "lengths") if self.is_list else (*values, "nulls")
