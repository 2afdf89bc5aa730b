"""Inputs whose columns already lie in memory as registers."""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from tensorops.data import dtypes
from tensorops.data.dtypes import Array, Bytes
from tensorops.data.strings import Strings
from tensorops.data.tensor import Inputs, Tensor
from tensorops.wire.codecs.arrow import Batch


class Bound(Mapping[str, Tensor]):
    """A program takes its registers as they are. Only steps along axes ask for a tensor."""

    def __init__(
        self,
        forms: Mapping[str, tuple[str, bool]],
        registers: Array,
        held: Bytes,
        rows: int,
        tensors: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`forms` has each column's dtype and whether it holds lists, and is the same for all calls
        of an op. `registers` has a row of int64 for each, which points into `held`.

        `tensors` take the place of the registers of those names.
        """
        self.forms, self.registers, self.held, self.rows = forms, registers, held, rows
        self.tensors = dict(tensors or ())
        self.invalid: dict[str, int] = {}
        """By input, how many values `invalid="null"` turned into nulls."""
        self.shared: tuple[str, ...] = ()
        """The inputs of the context. Each has one row, which stands for all."""

    def __getitem__(self, name: str) -> Tensor:
        if name in self.tensors:
            return self.tensors[name]
        dtype, is_list = self.forms[name]
        register = self.registers[list(self.forms).index(name)].tolist()
        count, values, text, text_bytes, nulls, sequences, lengths = register[:7]
        data: Array | Strings
        if dtypes.is_strings(dtype):
            offsets = self._array(values, count + 1, "int64")
            data = Strings(offsets, self._array(text, text_bytes, "uint8"), (count,))
        else:
            data = self._array(values, count, dtypes.storage(dtype))
        x = Tensor(data, dtype, (self._array(lengths, sequences, "int64"),) if is_list else ())
        return x.with_nulls(self._array(nulls, count, "bool") if nulls else None)

    def _array(self, address: int, count: int, dtype: str) -> Array:
        nbytes = count * dtypes.width(dtype)
        return np.frombuffer(pa.foreign_buffer(address, nbytes, self.held), dtypes.NUMPY[dtype])

    def __contains__(self, name: object) -> bool:
        return name in self.forms

    def __iter__(self) -> Iterator[str]:
        return iter(self.forms)

    def __len__(self) -> int:
        return len(self.forms)


def shared_inputs(inputs: Inputs) -> tuple[str, ...]:
    """Those of a call's context, which have one row that stands for all."""
    return inputs.shared if type(inputs) is Batch or type(inputs) is Bound else ()


def row_count(inputs: Inputs) -> int:
    """Of a feature set's inputs."""
    assert isinstance(inputs, Batch | Bound)
    return inputs.rows
