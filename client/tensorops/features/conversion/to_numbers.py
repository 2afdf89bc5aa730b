"""The conversions that give an integer, a float, a decimal or a boolean.

Arrow reads a column whose values all have the usual spelling. Any other is read value by value.
"""

import decimal
import math
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.data import lists
from tensorops.data.strings import arrow_numbers
from tensorops.features.conversion import arrays

_INTEGER = re.compile(r"[-+]?[0-9]+")
_FINITE = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?(?:inf|infinity|nan(?:\(\w*\))?)", re.ASCII)
NUMBER = re.compile(rf"{_FINITE.pattern}|[-+]?(?i:inf|infinity)")
_SPACES = " \t\n\r\v\f"
_BOOLEAN_NUMERALS = {"true": "1", "false": "0"}
_BOOLEAN_WORDS = {"t": "1", "y": "1", "yes": "1", "f": "0", "n": "0", "no": "0"}
_DIGITS_OF_A_DOUBLE = 15


def text_to_integer(text: pa.Array, target: pa.DataType) -> pa.Array:
    characters = np.frombuffer(text.buffers()[2] or b"", np.uint8)
    with suppress(pa.ArrowInvalid):
        if ord(".") in characters:
            integers = float_to_integer(text.cast(pa.float64()), target)
            if integers.null_count == text.null_count:
                return integers
        elif characters.max(initial=0) <= ord("9"):  # Arrow would read 0x10 as 16.
            return text.cast(target)
    limits = _limits(target)
    return arrays.map_distinct(text, lambda each: _within(read_integer(each), limits), target)


def text_to_float(text: pa.Array, target: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        wide = text.cast(pa.float64())
        if not pc.is_inf(wide).true_count:  # Arrow reads 1e999 as infinity.
            return number_to_float(wide, target)
    return number_to_float(arrays.map_distinct(text, _read_float, pa.float64()), target)


def text_to_decimal(text: pa.Array, target: pa.DataType) -> pa.Array:
    longest = pc.max(pc.binary_length(text)).as_py() or 0
    # Arrow's digits wrap round in silence, if there are more than it can hold once it scales them.
    if longest + abs(target.scale) <= 38 and not pc.match_substring_regex(text, "[eE]").true_count:
        with suppress(pa.ArrowInvalid):
            return text.cast(target)
    exactly = decimal.Context(target.precision, traps=[decimal.Inexact, decimal.InvalidOperation])
    step = decimal.Decimal(1).scaleb(-target.scale)
    return arrays.map_distinct(
        text, lambda each: exactly.quantize(read_decimal(each), step), target
    )


def text_to_boolean(text: pa.Array, target: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return text.cast(target)
    return arrays.map_distinct(text, _read_boolean, target)


def integer_to_integer(values: pa.Array, target: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return values.cast(target)
    integers, nulls = arrays.numbers(values)
    limits = _limits(target)
    outside = (integers < limits.start) | (integers >= limits.stop)
    return arrow_numbers(integers, nulls | outside).cast(target)


def float_to_integer(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Only a whole float that is small enough to have kept all its digits is an integer."""
    floats, nulls = arrays.numbers(values)
    with np.errstate(invalid="ignore"):
        has_its_digits = np.abs(floats) < 2.0 ** (np.finfo(floats.dtype).nmant + 1)
        integers = floats.astype(np.int64)
        is_exact = has_its_digits & (integers == floats)
    return integer_to_integer(arrow_numbers(integers, nulls | ~is_exact), target)


def decimal_to_integer(values: pa.Array, target: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return values.cast(target)
    return text_to_integer(decimal_to_digits(values), target)


def decimal_to_digits(values: pa.Array) -> pa.Array:
    """The text of each decimal that is a whole number."""

    def digits(text: str) -> str | None:
        numerator, denominator = decimal.Decimal(text).as_integer_ratio()
        return str(numerator) if denominator == 1 else None

    with suppress(pa.ArrowInvalid):
        return values.cast(pa.decimal256(76, 0)).cast(pa.string())
    return arrays.map_distinct(values.cast(pa.string()), digits, pa.string())


def number_to_float(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Every number goes by way of float64, as it must in JSON."""
    wide = values.cast(pa.float64(), safe=False)
    if target == pa.float64():
        return wide
    floats, nulls = arrays.numbers(wide)
    narrow = lists.rounded(floats, f"float{target.bit_width}")
    return arrow_numbers(narrow, nulls | (np.isinf(narrow) & np.isfinite(floats)))


def float_to_decimal(values: pa.Array, target: pa.DataType) -> pa.Array:
    """A float stands for its shortest numeral, unless that is so long that it was rounded."""
    text = values.cast(pa.string())
    digits = pc.ascii_trim(pc.replace_substring_regex(text, r"e.*|\D", ""), "0")
    lengths, nulls = arrays.numbers(pc.binary_length(digits))
    is_short = arrow_numbers(lengths, nulls | (lengths > _DIGITS_OF_A_DOUBLE)).is_valid()
    return text_to_decimal(arrays.only(text, is_short), target)


def read_integer(text: str) -> int:
    """Read `104`, or `104.0` as pandas writes the integers of a column that has gaps."""
    if _INTEGER.fullmatch(text := _numeral(text)):
        return int(text)
    number = _read_float(text)
    if not (number.is_integer() and abs(number) < 2**53):
        raise ValueError("it is not whole, or may have lost digits")
    return int(number)


def read_decimal(text: str) -> decimal.Decimal:
    if not _FINITE.fullmatch(text := _numeral(text)):
        raise ValueError("it is no number")
    return decimal.Decimal(text)


def _read_float(text: str) -> float:
    if _NOT_FINITE.fullmatch(text := _numeral(text)):
        return float(text.partition("(")[0])  # C may write a NaN as -nan(ind).
    if not _FINITE.fullmatch(text) or math.isinf(number := float(text)):
        raise ValueError("it is no number, or too large")
    return number


def _read_boolean(text: str) -> bool:
    text = _numeral(text)
    return bool(_within(read_integer(_BOOLEAN_WORDS.get(text, text)), range(2)))


def _numeral(text: str) -> str:
    text = text.strip(_SPACES).lower()
    return _BOOLEAN_NUMERALS.get(text, text)


def _limits(target: pa.DataType) -> range:
    limits = np.iinfo(str(target))
    return range(limits.min, limits.max + 1)


def _within(number: int, limits: range) -> int:
    if number not in limits:
        raise ValueError("it is out of range")
    return number
