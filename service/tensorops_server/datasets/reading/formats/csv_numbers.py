"""Numbers as a country writes them, such as 1.234,5, respelled as the conversions take them."""

import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core.errors import InvalidArgumentError, quoted

_SPACES = " \u00a0\u202f"  # Also the no-break ones, which spreadsheets put between thousands.


def respelled(texts: pa.Array, kind: pa.DataType, decimal: str | None, delimiter: str) -> pa.Array:
    """The fields of a column that is to become `kind`. What is no number stays as it is."""
    is_integer = pa.types.is_integer(kind)
    if decimal and (is_integer or pa.types.is_floating(kind) or pa.types.is_decimal(kind)):
        return _with_decimal_point(texts, decimal)
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    if is_integer and delimiter == ";" and (value := _first(texts, r"[1-9]\d{0,2}(\.\d{3})+")):
        raise InvalidArgumentError(
            f"{quoted(value)} is ambiguous in a file with semicolons; give --decimal , if its "
            "point marks thousands, or --decimal . if it marks a fraction"
        )
    return texts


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
