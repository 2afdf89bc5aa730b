"""Reading JSON strictly: every digit of an integer and every bit of a finite float survive."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable
from itertools import chain, islice
from typing import Any, TypeVar

from tensorops.data import dtypes, lists
from tensorops.data.tensor import Tensor, check_shape
from tensorops.errors import (
    InvalidArgumentError,
    InvalidTypeError,
    TensorOpsError,
    quoted,
)
from tensorops.wire.codecs.reading import Allowance, ReadOptions, named
from tensorops.wire.tables import cells

T = TypeVar("T")

# Memory per byte of text while it is parsed. `[[0],[0],...]` is the worst case.
EXPANSION = 32
_MAX_PARAMETERS = 1 << 15
_MAX_PARAMETER_DEPTH = 8
_FIELDS = ("dtype", "shape", "data", "lod")
_MINUS_ZERO = re.compile(rb"-0(?![.0-9eE])")


class _MinusZero(int):
    """Go writes the float -0.0 as `-0`, which is 0 as an integer and signed as a float."""

    def __float__(self) -> float:
        return -0.0


def parse(text: bytes | str, parse_float: Callable[[str], object] | None = None) -> Any:
    """`json.loads`, refusing what it would let through or guess at."""
    signed = isinstance(text, bytes) and _MINUS_ZERO.search(text)
    try:
        return json.loads(
            text,
            parse_int=(lambda word: _MinusZero() if word == "-0" else int(word))
            if signed
            else None,
            parse_float=parse_float or _finite,
            parse_constant=_refuse_constant,
            object_pairs_hook=without_repeats,
        )
    except TensorOpsError:
        raise
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise InvalidArgumentError(f"malformed JSON at {where}: {error.msg}") from None
    except UnicodeError:
        raise InvalidArgumentError("the JSON is not valid UTF-8") from None
    except ValueError:
        raise InvalidArgumentError("a JSON integer is out of range") from None
    except RecursionError:
        raise InvalidArgumentError("the JSON is nested too deeply") from None


def _finite(word: str) -> float:
    if math.isinf(value := float(word)):
        raise InvalidArgumentError("a JSON number is out of range for float64")
    return value


def _refuse_constant(word: str) -> None:
    raise InvalidArgumentError(f'a bare {word} is not JSON; send the string "{word}"')


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidArgumentError(f"the JSON key {quoted(key)} is given twice")
    return members


def decode(text: bytes, options: ReadOptions) -> tuple[Tensor, dict[str, Any]]:
    """The input, and the parameters that stand beside it."""
    document = parse(text)
    if not isinstance(document, dict) or "input" not in document:
        raise InvalidArgumentError('the JSON must be an object with the tensor under "input"')
    return to_tensor(document.pop("input"), options), small(document, "the parameters")


def small(value: T, what: str) -> T:
    """`value`, if it is no larger or deeper than any op's parameters could be."""
    level: list[Any] = [value]
    for _ in range(_MAX_PARAMETER_DEPTH):
        nested = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        level = list(islice(chain.from_iterable(nested), _MAX_PARAMETERS + 1))
        if not level:
            return value
        if len(level) > _MAX_PARAMETERS:
            break
    raise InvalidArgumentError(f"{what} are too many, or nested too deeply")


def to_tensor(value: object, options: ReadOptions, *, is_column: bool = False) -> Tensor:
    """Read nested lists, or an object of `data` with `dtype`, `shape` and `lod` if it likes.

    In a table's column, nested lists are sequences unless a `shape` or a `lod` says what they are.
    """
    options.refuse_arrow_only()
    if isinstance(value, list):
        value = {"data": value}
    if not isinstance(value, dict):
        raise InvalidTypeError('input is no tensor: give a list, or an object with "data"')
    if unknown := value.keys() - _FIELDS:
        raise InvalidArgumentError(
            f"input has the unknown field {quoted(min(unknown))}; it takes {', '.join(_FIELDS)}"
        )
    if "data" not in value:
        raise InvalidArgumentError('input lacks "data"')
    dtype = options.dtype if value.get("dtype") is None else dtypes.checked(value["dtype"])
    if options.dtype not in (None, dtype):
        raise InvalidTypeError(f"dtype={options.dtype} contradicts the input's dtype, {dtype}")
    is_bare = value.get("shape") is None and value.get("lod") is None
    if is_column and is_bare and isinstance(value["data"], list) and dtype not in dtypes.COMPLEX:
        return cells.to_tensor(value["data"], dtype, json=True)
    tensor = _elements(value["data"], dtype)
    if value.get("shape") is not None:
        tensor = _reshaped(tensor, value["shape"])
    return tensor if value.get("lod") is None else tensor.with_lod(lists.to_lod(value["lod"]))


def _elements(data: object, dtype: str | None) -> Tensor:
    if dtype is None or dtype not in dtypes.COMPLEX:
        return lists.to_tensor(data, dtype, json=True)
    pairs = lists.to_tensor(data, f"float{dtypes.NUMPY[dtype].itemsize * 4}")
    if pairs.shape[-1:] == (0,):
        return Tensor(pairs.data.astype(dtype), dtype)
    return named(pairs, dtype, Allowance())


def _reshaped(tensor: Tensor, declared: object) -> Tensor:
    if not isinstance(declared, list):
        raise InvalidTypeError(f"shape={quoted(declared)} must be a list of lengths")
    shape, found = check_shape(declared), tensor.shape
    flat = len(found) <= 1 and math.prod(found) == math.prod(shape)
    # Empty lists show the shape only as far as its first zero.
    empty = found[-1:] == (0,) and shape[: len(found)] == found
    if not (flat or empty or found == shape):
        raise InvalidArgumentError(f"shape {shape} disagrees with the data, of shape {found}")
    return tensor.reshape(shape)
