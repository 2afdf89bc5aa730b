"""SQL's functions of lists. A null list is an empty one, as everywhere in a feature set."""

from dataclasses import replace

from tensorops.data import dtypes
from tensorops.errors import InvalidTypeError
from tensorops.features.graph.nodes import Node
from tensorops.features.graph.types import Type
from tensorops.features.sql import numbers
from tensorops.features.sql.scope import Overload, Scope
from tensorops.features.sql.text import as_int64, call


def _len(scope: Scope, x: Node) -> Node:
    return scope.graph.call("row_lengths", [x], [Type("int64")])


def _index(scope: Scope, x: Node, position: Node) -> Node:
    return call("list_element", Type(x.type.dtype), scope, x, as_int64(scope, position))


def _slice(scope: Scope, x: Node, first: Node, last: Node) -> Node:
    result = Type(x.type.dtype, is_list=True)
    return call("list_slice", result, scope, x, as_int64(scope, first), as_int64(scope, last))


def _contains(scope: Scope, x: Node, wanted: Node) -> Node:
    both = {x.type.dtype, wanted.type.dtype}
    has_floats = not both.isdisjoint(dtypes.FLOATS)
    if both <= {*dtypes.INTEGERS, *dtypes.FLOATS} and (has_floats or len(both) > 1):
        dtype = "float64" if has_floats else "int64"
        # A mask is of rows, and not of elements.
        x = numbers.cast(replace(scope, mask=None), x, dtype, or_null=False)
        wanted = numbers.cast(scope, wanted, dtype, or_null=False)
    elif len(both) > 1:
        raise InvalidTypeError(
            f"list_contains cannot look for {wanted.type.dtype} in a list of {x.type.dtype}; "
            "CAST the value to that type"
        )
    return call("list_contains", Type("bool"), scope, x, wanted)


OVERLOADS = (
    Overload("len", "list", _len),
    Overload("length", "list", _len),
    Overload("index", "list, integer", _index),
    Overload("slice", "list, integer, integer", _slice),
    Overload("list_contains", "list, any", _contains),
)
