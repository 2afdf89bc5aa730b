"""Binding a call's JSON rows to the registers of a feature set's inputs.

A kernel writes each column whose cells are all of one natural kind: integers, numbers, booleans or
text. If that is not yet what the input means, as for a date, the whole column is then converted.
A column with any other cell is converted from its cells. So one table of conversions decides all.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tensorops.data import buffers, dtypes
from tensorops.data.dtypes import Array, Bytes
from tensorops.errors import TensorOpsError
from tensorops.features.calls import Version
from tensorops.features.conversion import arrow_types
from tensorops.features.conversion.converter import Converted, Converter
from tensorops.wire.codecs.reading import Allowance
from tensorops_server.engine.cpu.native import packed_rows
from tensorops_server.engine.cpu.native.addresses import address_of
from tensorops_server.engine.cpu.native.registers import REGISTER, WORDS
from tensorops_server.engine.programs.bound import Bound

CellReader = Callable[[Sequence[str]], Mapping[str, Converted]]
"""It checks every key of the body, and converts the named inputs from their cells."""

_IS_LEFT, _IN_CONTEXT = map((packed_rows.COLUMN.names or ()).index, ("is_left", "in_context"))


class JsonBounds(NamedTuple):
    """Upper bounds on what JSON text holds. They show what msgspec passes over in silence."""

    objects: int
    keys: int
    minus_zeros: int

    @classmethod
    def of(cls, text: Bytes) -> "JsonBounds":
        return cls(*packed_rows.survey(text))


class Binder:
    def __init__(self, version: Version) -> None:
        self._typed = version.typed
        converters = version.typed.converters
        self.names = tuple(converters)
        self._forms = {name: _form(each.type) for name, each in converters.items()}
        self._natural_forms = {name: _natural_form(each) for name, each in converters.items()}
        self._columns = np.array(list(map(_column, converters.values())), np.int64)
        self._floats = np.array([each[0] in dtypes.FLOATS for each in self._natural_forms.values()])
        self._nested = np.array(["." in name for name in self.names])
        self._to_convert = [
            (number, name)
            for number, (name, each) in enumerate(converters.items())
            if not each.keeps_declared or self._natural_forms[name] != self._forms[name]
        ]

    def bind(
        self,
        cells: bytes,
        text: JsonBounds,
        other_keys: int,
        read: CellReader,
        allowance: Allowance,
    ) -> Bound:
        """`cells` and `other_keys` are what `packing.pack` made of the text."""
        packed, columns = np.frombuffer(cells, np.uint8), self._columns.copy()
        registers = np.zeros((len(columns), WORDS), np.int64)
        rows, keys, nbytes, any_left = packed_rows.measure(packed, columns, registers)
        allowance.expand(nbytes, "the rows")
        converted: dict[str, Converted] = {}
        # A key that was not bound may be a repeat, a misspelling, or an object that holds an input.
        has_other_keys = text.keys > keys + other_keys
        if any_left or has_other_keys or text.minus_zeros:
            columns[:, _IS_LEFT] |= self._nested & has_other_keys
            columns[:, _IS_LEFT] |= self._floats & bool(text.minus_zeros)
            converted |= read([self.names[each] for each in columns[:, _IS_LEFT].nonzero()[0]])
        memory = buffers.empty(nbytes, "uint8")
        packed_rows.fill(packed, columns, registers, memory)
        if self._to_convert:
            natural = Bound(self._natural_forms, registers, memory, rows)
            converted |= self._convert(natural, columns, allowance)
        bound = Bound(self._forms, registers, memory, rows)
        shared = set(compress(self.names, columns[:, _IN_CONTEXT].tolist())) if rows else set()
        for name, (values, invalid) in converted.items():
            if isinstance(values, pa.RunEndEncodedArray):
                values = values.values
                shared.add(name)
            bound.tensors[name] = arrow_types.to_tensor(values)
            if invalid:
                bound.invalid[name] = invalid
        bound.shared = tuple(sorted(shared))
        return bound

    def no_rows(self) -> Bound:
        """Inputs with the forms that `bind` usually gives, for which to compile a program."""
        memory, registers = np.zeros(8, np.uint8), np.zeros((len(self.names), WORDS), np.int64)
        registers.view(REGISTER)["values"] = address_of(memory)  # The one offset of no strings.
        empty = {name: pa.nulls(0, self._typed.types[name]) for _, name in self._to_convert}
        tensors = {name: arrow_types.to_tensor(column) for name, column in empty.items()}
        return Bound(self._forms, registers, memory, 0, tensors)

    def _convert(
        self, natural: Bound, columns: Array, allowance: Allowance
    ) -> dict[str, Converted]:
        converted = {}
        for number, name in self._to_convert:
            if columns[number, _IS_LEFT]:
                continue
            in_context = columns[number, _IN_CONTEXT]
            try:
                converted[name] = self._typed.convert(name, natural[name], allowance)
            except TensorOpsError as error:
                raise (error.within("context") if in_context else error) from None
        return converted


def _form(kind: pa.DataType) -> tuple[str, bool]:
    return arrow_types.type_name(arrow_types.element(kind)), bool(arrow_types.depth(kind))


def _natural_form(converter: Converter) -> tuple[str, bool]:
    """The form in which JSON usually has this input's values."""
    dtype, is_list = _form(converter.type)
    if dtype in dtypes.FLOATS:
        return dtype if dtype == "float32" and converter.keeps_declared else "float64", is_list
    if dtype in dtypes.REAL:
        return dtype, is_list
    return "int64" if (converter.format or "").startswith("epoch") else dtypes.STRING, is_list


def _column(converter: Converter) -> tuple[int, ...]:
    """The fields of its `packed_rows.COLUMN`."""
    dtype, is_list = _natural_form(converter)
    takes, lowest, highest = packed_rows.TEXT, 0, 0
    if dtype in dtypes.INTEGERS:
        limits = np.iinfo(dtype)
        takes, lowest, highest = packed_rows.INTEGER, limits.min, min(limits.max, 2**63 - 1)
    elif dtype in dtypes.REAL:
        takes = packed_rows.BOOLEAN if dtype == "bool" else packed_rows.FLOAT
    is_left = arrow_types.depth(converter.type) > 1 or hasattr(converter.type, "list_size")
    return takes, dtypes.width(dtype), is_list, lowest, highest, is_left, 0, 0
