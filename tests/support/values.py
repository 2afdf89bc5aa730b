"""A tensor as the tests see it, and comparing two bit for bit."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
STRING = np.dtypes.StringDType()
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
REAL = ["bool", *INTEGERS, *FLOATS]
NUMERIC = [*REAL, "complex64", "complex128"]


@dataclass
class Value:
    array: np.ndarray
    lod: list = field(default_factory=list)

    @property
    def dtype(self):
        return "string" if self.array.dtype.kind in "TU" else self.array.dtype.name


def numpy_dtype(name):
    return STRING if name == "string" else np.dtype(name)


def value(data, dtype="int64", lod=()):
    return Value(np.array(data, numpy_dtype(dtype)), list(lod))


def assert_same(actual, expected):
    """Outputs by name. Bits are compared, so -0.0 is not 0.0 and a NaN is itself."""
    assert list(actual) == list(expected)
    for name, want in expected.items():
        got = actual[name]
        assert (got.dtype, got.array.shape) == (want.dtype, want.array.shape), name
        assert got.lod == want.lod, name
        if want.dtype == "string":
            assert got.array.tolist() == want.array.tolist(), name
        else:
            same = got.array.tobytes() == want.array.tobytes()
            assert same, f"{name}: {got.array!r} is not {want.array!r}"
