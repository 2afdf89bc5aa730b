"""Numbers as a country writes them, such as 1.234,5, respelled as the conversions take them."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features.conversion import arrays
from tensorops.features.conversion.converter import Converter
from tensorops.features.conversion.table import NUMBERS, kind_of

_SPACES = " \u00a0\u202f"  # Also the no-break ones, which spreadsheets put between thousands.
# By a refused value, as its message quotes it. The first that fits is given.
_ADVICE_FOR_NUMBERS = {
    r"[-+]?[1-9]\d{0,2}(,\d{3})+\.\d+": "if its commas mark thousands, give --decimal .",
    r"[-+]?[1-9]\d{0,2}(,\d{3})+": "give --decimal , if its comma is a decimal point, "
    "or --decimal . if it marks thousands",
    r"[-+]?([0-9. ]|\\xa0|\\u202f)*,\d+([eE][-+]?\d+)?": "if its comma is a decimal point, "
    "give --decimal ,",
    r"[-+]?\d{1,3}(([. ]|\\xa0|\\u202f)\d{3})+": "if it has groups of thousands, give --decimal ,",
    r"[-+]?[0-9.]+([eE][-+]?\d+)?": "",  # It is plain, but does not fit the type.
    r".*\d.*": "if it is a number, save it plainly, as -1234.5, with no unit or other signs",
    r".*": "if its row is no data, such as totals or units, remove that row",
}


def respelled(
    texts: pa.Array, converter: Converter, decimal: str | None, delimiter: str
) -> pa.Array:
    """The fields of a column that `converter` is to read. What is no number stays as it is."""
    if decimal and kind_of(converter.type) in NUMBERS:
        _check_markers(converter, decimal)
        return _with_decimal_point(arrays.without(texts, converter.null_texts), decimal)
    is_integer = pa.types.is_integer(converter.type)
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    if is_integer and delimiter == ";" and (value := _first(texts, r"[1-9]\d{0,2}(\.\d{3})+")):
        raise InvalidArgumentError(
            f"{quoted(value)} is ambiguous in a file with semicolons; give --decimal , if its "
            "point marks thousands, or --decimal . if it marks a fraction"
        )
    return texts


def advice(reason: str, kind: pa.DataType) -> str:
    """What to add to the refusal of a field, whose `reason` starts with the value."""
    if pa.types.is_temporal(kind) and re.match(r"'[2-6]\d{4}(\.\d+)?'", reason):
        return "; if it is a spreadsheet's number of a day, save the column as dates"
    for value, remedy in _ADVICE_FOR_NUMBERS.items() if kind_of(kind) in NUMBERS else ():
        if re.match(f"' *{value} *' cannot", reason):
            return f"; {remedy}" if remedy else ""
    return ""


def _check_markers(converter: Converter, decimal: str) -> None:
    """A server matches numbers with a set's markers by value, and knows no comma."""
    for marker in converter.null_texts if converter.in_set else ():
        plain = marker.replace(",", "." if decimal == "," else "")
        if re.fullmatch(r"[-+]?\d+,\d+", marker) and plain not in converter.null_texts:
            raise InvalidArgumentError(
                f"the null marker {quoted(marker)} would match no number in a call; "
                f"give {quoted(plain)}, which matches in files too"
            )


def _with_decimal_point(texts: pa.Array, decimal: str) -> pa.Array:
    other = "." if decimal == "," else ","
    thousands = f"[{other}{_SPACES}]"
    whole = rf"(\d*|[1-9]\d{{0,2}}({thousands}\d{{3}})+)"
    is_number = _matches(texts, rf"{whole}([{decimal}]\d+)?([eE][-+]?\d+)?")
    others = texts.filter(pc.invert(is_number))
    if value := _first(others, r"[\d.,]*(\d[.,]|[.,]\d)[\d.,]*([eE][-+]?\d+)?"):
        raise InvalidArgumentError(
            f"{quoted(value)} is no number under --decimal {decimal} by which "
            f"{quoted(other)} stands only between thousands"
        )
    plain = pc.replace_substring(pc.replace_substring_regex(texts, thousands, ""), decimal, ".")
    return pc.if_else(is_number, plain, texts)


def _matches(texts: pa.Array, number: str) -> pa.Array:
    return pc.match_substring_regex(texts, rf"^\s*[-+]?{number}\s*$")


def _first(texts: pa.Array, number: str) -> str | None:
    found = texts.filter(_matches(texts, number))
    return found[0].as_py() if len(found) else None
