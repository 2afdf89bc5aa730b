"""Tables for a person to read. Nothing in a cell is taken for markup or an escape sequence."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console, JustifyMethod
from rich.table import Table
from rich.text import Text

_BAR_WIDTH = 10
_MOST_LISTED = 12
_NUMBER_HEADERS = {"nulls", "least", "most", "ids", "values", "rows", "min_count", "top_k"}


def printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print it without its empty columns. In a pipe no line is wrapped, so that grep finds it."""
    if not rows:
        return
    console = Console(width=None if sys.stdout.isatty() else 1 << 20)
    table = Table(box=None, padding=(0, 2, 0, 0), pad_edge=False)
    filled = [at for at in range(len(header)) if any(row[at] for row in rows)]
    for at in filled:
        # Columns that have spaces to be wrapped at give way first.
        longest = max(len(printable(row[at])) for row in rows)
        keeps_width = longest <= console.width // 4 and not any(" " in row[at] for row in rows)
        justify: JustifyMethod = "right" if header[at] in _NUMBER_HEADERS else "left"
        table.add_column(header[at], justify=justify, overflow="fold", no_wrap=keeps_width)
    for row in rows:
        # A column that has to shrink all the same must not cut a number short.
        table.add_row(*(Text(printable(row[at]), no_wrap=False) for at in filled))
    with console.capture() as captured:
        console.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), "", sep="\n")


def bar(share: float) -> str:
    """It is empty only for 0, and full only for 1."""
    full, empty = "█·" if sys.stdout.encoding.lower() == "utf-8" else "#."
    length = _BAR_WIDTH if share == 1 else min(math.ceil(share * _BAR_WIDTH), _BAR_WIDTH - 1)
    return (full * length).ljust(_BAR_WIDTH, empty)


def on_one_line(sql: str) -> str:
    return " ".join(map(str.strip, sql.strip().splitlines()))


def brief(value: Any) -> str:
    """As in JSON, but with floats of six digits, and with only the ends of a long list."""
    if isinstance(value, list | tuple):
        if len(value) > _MOST_LISTED:
            return f"[{brief(value[:3])[1:-1]}, ... {len(value) - 4} more, {brief(value[-1])}]"
        return f"[{', '.join(map(brief, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def call_text(name: str, parameters: Mapping[str, Any]) -> str:
    """Such as `clip(min=0)`."""
    listed = ", ".join(f"{key}={brief(value)}" for key, value in parameters.items())
    return f"{name}({listed})" if listed else name
