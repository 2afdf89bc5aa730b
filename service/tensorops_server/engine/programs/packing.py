"""JSON rows as MessagePack, with a cell for each input, which a kernel can walk.

msgspec does all the parsing. Helper processes run this, so it imports no kernel.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

_ABSENT = b""  # JSON has no bytes.
_REFUSALS = (msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError)


class Packed(NamedTuple):
    cells: bytes
    """A list of the context and then the rows, each of which is a list of cells."""
    other_keys: int
    """How many keys of the body have been read outside its rows."""


class _Named(msgspec.Struct):
    feature_set: Any = None


def named_set(text: bytes) -> object:
    """The body's `feature_set`, or None."""
    try:
        names_one = b'"feature_set"' in text
        return msgspec.json.decode(text, type=_Named).feature_set if names_one else None
    except _REFUSALS:
        return None


def bytes_a_row(inputs: int) -> int:
    """What `pack` takes for a row even if it has no keys: a struct, a tuple and packed cells."""
    return 128 + 24 * inputs


def pack(text: bytes, names: tuple[str, ...], in_query: Mapping[str, Any]) -> Packed | None:
    """None for a body that is not plainly rows, which `json_calls` then reads or refuses."""
    try:
        body = _decoder(names, tuple(in_query)).decode(text)
        in_body = getattr(body, "context", msgspec.UNSET)
        context = in_query.get("context", in_body or None)
        shared = (_ABSENT,) * len(names)
        if context is not None:
            if not (isinstance(context, dict) and context.keys() <= set(names)):
                return None
            shared = tuple([context.get(name, _ABSENT) for name in names])
        cells = msgspec.msgpack.encode([shared, *map(msgspec.structs.astuple, body.rows)])
    except _REFUSALS:
        return None
    context_keys = 0 if in_body is msgspec.UNSET else 1 + len(in_body or ())
    return Packed(cells, 1 + ("feature_set" not in in_query) + context_keys)


@lru_cache(maxsize=1024)
def _decoder(names: tuple[str, ...], in_query: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """It refuses a parameter that the query has too."""
    keys = {f"input_{number}": name for number, name in enumerate(names)}
    row = msgspec.defstruct("Row", [(each, Any, _ABSENT) for each in keys], rename=keys, gc=False)
    fields: list[Any] = [
        ("rows", list[row]),  # type: ignore[valid-type]
        ("feature_set", str),
        ("context", dict[str, Any] | None, msgspec.UNSET),
    ]
    allowed = [field for field in fields if field[0] not in in_query]
    return msgspec.json.Decoder(msgspec.defstruct("Body", allowed, forbid_unknown_fields=True))
