"""The models of the steps for text: lower, strip_punctuation and split."""

import math
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import Field

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Spec, check_levels
from tensorops.errors import TooLargeError
from tensorops.ops.base import Elementwise, require_dtype

_MOST_EMPTY_ROWS = 1 << 24


def _as_text(x: Spec) -> Spec:
    if x.is_untyped:
        return replace(x, dtype=dtypes.STRING)
    require_dtype(x, (dtypes.STRING, dtypes.BYTES))
    return x


class Lower(Elementwise):
    """A to Z in lower case, as in Keras. Others stay, so no Unicode release changes an id."""

    name = "lower"
    outputs = ("output",)
    example = {"input": ["Toy Story"]}

    def plan(self, x: Spec) -> dict[str, Spec]:
        return {"output": _as_text(x)}


class StripPunctuation(Elementwise):
    """Drop the 32 ASCII punctuation characters."""

    name = "strip_punctuation"
    outputs = ("output",)
    example = {"input": ["It's A-OK!"]}

    def plan(self, x: Spec) -> dict[str, Spec]:
        return {"output": _as_text(x)}


class Split(Elementwise):
    """Each string as a sequence of its pieces. Empty pieces are dropped, and a null has none."""

    name = "split"
    outputs = ("output",)
    example = {"input": ["Comedy|Drama"], "separator": "|"}

    separator: Annotated[str | None, Field(max_length=256)] = None
    """The text between two pieces: by default ASCII white space. With "", each character is one."""

    @property
    def passes_nulls(self) -> bool:
        return False

    def plan(self, x: Spec) -> dict[str, Spec]:
        most = x.text_bytes if self.separator == "" else (x.text_bytes + x.size) // 2
        pieces = np.zeros(x.size, np.int64)
        pieces[:1] = most
        return {"output": replace(self.with_pieces(x, pieces, x.text_bytes), exact=False)}

    def with_pieces(self, x: Spec, pieces: Array, text_bytes: int) -> Spec:
        """The output, given how many pieces each string has. Further axes become levels too."""
        dtype, axes = _as_text(x).dtype, range(1, len(x.shape))
        check_levels(len(x.lod) + len(axes) + 1)
        if not x.size and math.prod(filter(None, x.shape)) > _MOST_EMPTY_ROWS:
            raise TooLargeError(f"shape {x.shape} is too many empty rows")
        rows = [np.full(math.prod(x.shape[:axis]), x.shape[axis], np.int64) for axis in axes]
        return Spec(dtype, (int(pieces.sum()),), (*x.lod, *rows, pieces), text_bytes)
