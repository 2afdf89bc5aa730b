"""Memory and functions by their addresses, so that one compiled loop serves any program.

Whoever hands over an address keeps its object alive, and has checked its size.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from tensorops.data.dtypes import Array
from tensorops_server.engine.cpu.jit import I64, Routine

_WORD = ir.IntType(64)
_SIX_WORDS = ir.FunctionType(_WORD, [_WORD] * 6).as_pointer()


def address_of(array: Array) -> int:
    """Of a contiguous array. `array.ctypes.data` takes three times as long."""
    return int(pa.py_buffer(array.view("u2") if array.itemsize == 2 else array).address)


def record(integers: str, floats: str = "", words: str = "") -> np.dtype[Any]:
    """A struct with fields of int64, then float64, then uint64."""
    kinds = (integers, "i8"), (floats, "f8"), (words, "u8")
    return np.dtype([(name, kind) for names, kind in kinds for name in names.split()], align=True)


def filled(kind: np.dtype[Any], /, **fields: float) -> Array:
    """One such struct. The other fields are 0."""
    return np.array([tuple([fields.get(name, 0) for name in kind.names or ()])], kind)


def routine(*structs: np.dtype[Any]) -> Callable[[Callable[..., Any]], Routine]:
    """A function for `call`. Its six arguments are these structs, by address, and then int64."""
    arguments = (*map(from_dtype, structs), *[I64] * (6 - len(structs)))
    return lambda function: Routine(function, arguments)


@intrinsic  # type: ignore[untyped-decorator]
def call(context: Any, function: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [v if v.type == _WORD else builder.ptrtoint(v, _WORD) for v in values]
        return builder.call(builder.inttoptr(words[0], _SIX_WORDS), words[1:])

    kinds = [kind if isinstance(kind, types.Record) else I64 for kind in (a, b, c, d, e, f)]
    return I64(I64, *kinds), generate


@intrinsic  # type: ignore[untyped-decorator]
def array_at(context: Any, address: Any, count: Any, dtype: Any) -> Any:
    kind = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        width = _WORD(context.get_abi_sizeof(context.get_data_type(kind.dtype)))
        data = builder.inttoptr(values[0], array.data.type)
        layout = {"shape": [values[1]], "strides": [width], "itemsize": width}
        context.populate_array(array, data=data, meminfo=None, **layout)
        return array._getvalue()

    return kind(I64, I64, dtype), generate


@intrinsic  # type: ignore[untyped-decorator]
def beside(context: Any, struct: Any, places: Any) -> Any:
    """The struct that lies so many places later in the same array."""
    return struct(struct, I64), lambda _, builder, __, values: builder.gep(values[0], [values[1]])


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(context: Any, target: Any, source: Any, count: Any) -> Any:
    """The two may overlap."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target, source = (builder.inttoptr(each, cgutils.voidptr_t) for each in values[:2])
        cgutils.raw_memmove(builder, target, source, values[2], 1)

    return types.none(I64, I64, I64), generate


@intrinsic  # type: ignore[untyped-decorator]
def add_atomically(context: Any, address: Any, amount: Any) -> Any:
    """Add to the int64 there, and give what it was."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        place = builder.inttoptr(values[0], _WORD.as_pointer())
        return builder.atomic_rmw("add", place, values[1], "acq_rel")

    return I64(I64, I64), generate
