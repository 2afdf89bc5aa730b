"""Parameters as text, the way that a query string or a command line carries them."""

import json
import math
from collections.abc import Mapping
from typing import Any

from tensorops.data.lists import NON_FINITE
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.ops.base import Op
from tensorops.wire.codecs.json import parse

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_WORDS_OF_FLOATS = {"nan": math.nan, "inf": math.inf, "infinity": math.inf}


def read(kind: type[Op], name: str, text: str) -> Any:
    """The value that `text` spells. What spells nothing stays text, for the model to refuse."""
    word = text.strip().lower()
    field = kind.model_fields.get(name)
    if field is not None and field.annotation in (str, str | None) and not word.startswith('"'):
        return text
    if field is not None and field.annotation is bool and word in ("0", "1"):
        return word == "1"
    if word in _WORDS:
        return _WORDS[word]
    if (magnitude := _WORDS_OF_FLOATS.get(word.removeprefix("-"))) is not None:
        return -magnitude if word.startswith("-") else magnitude
    try:
        return parse(text)
    except TensorOpsError as error:
        if word.startswith(("[", "{")):
            raise error.within(name if field else "a parameter") from None
        return text


def read_bytes(kind: type[Op], name: str, text: bytes) -> Any:
    try:
        return read(kind, name, text.decode("utf-8-sig"))
    except UnicodeError:
        raise InvalidArgumentError(f"{name} is not valid UTF-8") from None


def merged(kind: type[Op], in_query: Mapping[str, object], in_body: Mapping[str, object]) -> Op:
    if twice := in_query.keys() & in_body.keys():
        raise InvalidArgumentError(f"{quoted(min(twice))} is in both the query and the body")
    return kind(**in_query, **in_body)


def write(op: Op) -> dict[str, str]:
    """The parameters that differ from their defaults, as `read` takes them."""
    return {
        name: value if _is_plain_text(op, name, value) else _text(value)
        for name, value in op.given().items()
    }


def _text(value: object) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except ValueError:  # Going through a table's features for a NaN takes longer than this.
        named = strict(value)
        return named if isinstance(named, str) else json.dumps(named)


def _is_plain_text(op: Op, name: str, value: object) -> bool:
    """Text such as "0" or "null" needs quotes."""
    return isinstance(value, str) and value.isidentifier() and read(type(op), name, value) == value


def strict(value: Any) -> Any:
    """With the names of any floats that JSON has no number for."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [strict(item) for item in value]
    if isinstance(value, float) and (name := json.dumps(value)) in NON_FINITE:
        return name
    return value
