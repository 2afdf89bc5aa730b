"""CAST and TRY_CAST, which follow the table of conversions: exact or refused."""

from tensorops.data import dtypes
from tensorops.errors import InvalidTypeError
from tensorops.features.conversion import arrow_types, table
from tensorops.features.graph.functions import Cast
from tensorops.features.graph.nodes import Node
from tensorops.features.graph.types import Type
from tensorops.features.sql import numbers, text, times
from tensorops.features.sql.scope import Scope

_TIMES = (dtypes.DATE, dtypes.TIMESTAMP)


def cast(scope: Scope, x: Node, dtype: str, *, or_null: bool) -> Node:
    """With `or_null`, a value that would be refused becomes null."""
    source = x.type.dtype
    if x.type.is_list:
        raise InvalidTypeError("CAST takes single values; take an element of the list, as in x[1]")
    if source == dtype:
        return x
    if source in dtypes.REAL and dtype in dtypes.REAL:
        return numbers.cast(scope, x, dtype, or_null=or_null)
    if dtypes.kind(source) in _TIMES and dtypes.kind(dtype) in _TIMES:
        return times.cast(scope, x, dtype, or_null=or_null)
    if dtype == dtypes.STRING and source in (*dtypes.INTEGERS, *dtypes.FLOATS):
        is_signed = source != "uint64"
        whole = numbers.cast(scope, x, "int64", or_null=or_null) if is_signed else x
        return text.call("integer_to_text", Type(dtype), scope, whole, scope.constant(is_signed))
    types = (arrow_types.read_type("CAST", each) for each in (source, dtype))
    if dtypes.is_strings(dtype) or not table.can_convert(*types):
        raise InvalidTypeError(f"there is no cast from {source} to {dtype}{_advice(source)}")
    operands = [scope.column(x), *([scope.mask] if scope.mask and not or_null else [])]
    return scope.graph.call("convert", operands, [Type(dtype)], Cast(dtype, or_null))


def _advice(source: str) -> str:
    if source == "bool":
        return "; choose the two values yourself, as in if(x, 'yes', 'no')"
    if dtypes.kind(source) in _TIMES:
        return "; take a number from it first, as in year(x) or epoch(x)"
    return ""
