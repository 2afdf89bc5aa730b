"""The kernels of SQL's functions of text. Each is named as its row in the table of functions.

Positions count characters from 1, and negative ones count from the end, as in DuckDB.
"""

import numpy as np

from tensorops.features.graph.functions import MOST_REPLACED_GROWTH
from tensorops_server.engine.cpu.jit import helper, inline, u64
from tensorops_server.engine.cpu.native.addresses import array_at
from tensorops_server.engine.cpu.sql.spans import (
    REFUSED,
    Span,
    append,
    characters,
    compare,
    count_characters,
    find,
    first_characters,
    last_characters,
    size,
)
from tensorops_server.engine.cpu.sql.text_loops import of_text, of_text_or_null, writes_text

_FAR = 1 << 61
"""A position beyond any text. Three of these can be added without an overflow."""


@of_text_or_null
def if_text(condition: bool, chosen: Span, other: Span) -> Span:
    return chosen if condition else other


@of_text
def compare_text(a: Span, b: Span, accepted: int) -> bool:
    """`accepted` has a bit for each of: less, equal and greater."""
    order = compare(a, b)
    return accepted & (1 if order < 0 else 2 if order == 0 else 4) != 0


@of_text
def length(x: Span) -> int:
    return count_characters(x)  # type: ignore[no-any-return]


@of_text
def starts_with(x: Span, start: Span) -> bool:
    return compare(Span(x.start, min(x.stop, x.start + size(start))), start) == 0  # type: ignore[no-any-return]


@of_text
def contains(x: Span, part: Span) -> bool:
    return size(part) == 0 or find(x, part) != 0  # type: ignore[no-any-return]


@of_text
def substr(x: Span, position: int, count: int) -> Span:
    """A negative count takes the characters before the position."""
    position, count = min(max(position, -_FAR), _FAR), min(max(count, -2 * _FAR), 2 * _FAR)
    first = position - 1 if position >= 0 else count_characters(x) + position
    return characters(x, first + min(count, 0), first + max(count, 0))  # type: ignore[no-any-return]


@of_text
def left(x: Span, count: int) -> Span:
    return first_characters(x, count if count >= 0 else count_characters(x) + count)  # type: ignore[no-any-return]


@of_text
def right(x: Span, count: int) -> Span:
    return last_characters(x, count if count >= 0 else count_characters(x) + count)  # type: ignore[no-any-return]


@of_text
def trim(x: Span, dropped: Span) -> Span:
    while size(x) and find(dropped, first_characters(x, 1)):
        x = Span(first_characters(x, 1).stop, x.stop)
    while size(x) and find(dropped, last_characters(x, 1)):
        x = Span(x.start, last_characters(x, 1).start)
    return x


@helper
def _after_separators(x: Span, separator: Span, most: int) -> tuple[Span, int]:
    """What follows that many separators, or all if there are fewer, and how many that is."""
    count = 0
    while count < most:
        found = find(x, separator)
        if not found:
            break
        x, count = Span(found + size(separator), x.stop), count + 1
    return x, count


@of_text
def split_part(x: Span, separator: Span, position: int) -> Span:
    """A part that does not exist is empty. With an empty separator, each character is a part."""
    if size(separator) == 0:
        first = position - 1 if position >= 0 else count_characters(x) + position
        return characters(x, first, first + 1)  # type: ignore[no-any-return]
    before = position - 1
    if position < 0:
        before = _after_separators(x, separator, _FAR)[1] + 1 + position
    rest, passed = _after_separators(x, separator, before)
    if passed != before:
        return Span(x.start, x.start)
    return Span(rest.start, find(rest, separator) or rest.stop)


@writes_text
def concat(target: int, a: Span, b: Span) -> Span:
    return Span(target, append(append(target, a), b))


@inline
def _replace(target: int, x: Span, old: Span, new: Span, room: int) -> Span:
    at, room = target, room - size(x)
    while size(old):
        found = find(x, old)
        if not found:
            break
        room -= size(new) - size(old)
        if room < 0:
            return REFUSED
        at = append(append(at, Span(x.start, found)), new)
        x = Span(found + size(old), x.stop)
    return Span(target, append(at, x))


@writes_text
def replace(target: int, x: Span, old: Span, new: Span) -> Span:
    return _replace(target, x, old, new, _FAR)  # type: ignore[no-any-return]


@writes_text
def replace_with_column(target: int, x: Span, old: Span, new: Span) -> Span:
    return _replace(target, x, old, new, MOST_REPLACED_GROWTH * (size(x) + size(new)))  # type: ignore[no-any-return]


@writes_text
def integer_to_text(target: int, number: int, is_signed: bool) -> Span:
    is_negative = is_signed and number < 0
    magnitude = u64(0) - u64(number) if is_negative else u64(number)
    digits, power = 1, u64(10)
    while digits < 20 and magnitude >= power:
        digits, power = digits + 1, power * u64(10)
    text = array_at(target, is_negative + digits, np.uint8)
    text[0] = 45  # A minus, which the first digit replaces where there is none.
    for place in range(digits):
        text[u64(text.size - 1 - place)] = u64(48) + magnitude % u64(10)
        magnitude //= u64(10)
    return Span(target, target + text.size)
