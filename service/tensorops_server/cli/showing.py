"""`tensorops show`: what a version is, at a glance."""

import json
import re
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from tensorops.features.records import percent
from tensorops.features.summary import summary
from tensorops_server.cli.terminal import (
    bar,
    brief,
    call_text,
    on_one_line,
    print_table,
    printable,
)
from tensorops_server.jobs import set_files

Entry = Mapping[str, Any]
"""A part of a version's summary."""


def show(given: Namespace) -> None:
    fitted, _ = set_files.fitted(given.version)
    about = summary(fitted)
    if given.json:
        print(json.dumps(about, indent=2))
        return
    print(printable(f"{given.version}, digest {fitted.digest}"))
    if record := fitted.record:
        plural = "s" * (record.rows != 1)
        print(f"fitted {record.time:%Y-%m-%d %H:%M %Z} on {record.rows:,} row{plural}")
        if record.parent:
            print(printable(f"extends {record.parent}"))
    else:
        print("it has no record of its fit")
    print(printable(f"null values: {brief(about['null_values'])}"), end="\n\n")
    seen = about["record"]["inputs"] if record else {}
    print_table(
        ["input", "type", "nulls", "", "least", "most"],
        [[name, _type(each), *_seen(seen.get(name))] for name, each in about["inputs"].items()],
    )
    for header, section in (("derived", "derived"), ("feature", "features"), ("label", "labels")):
        rows = [
            [name, _form(each), _count(each.get("num_embeddings")), _definition(each)]
            for name, each in about[section].items()
        ]
        print_table([header, "type", "ids", "made by"], rows)
    print_table(
        ["constant of", "aggregate", "value"],
        [
            [name, constant["aggregate"], brief(constant["value"])]
            for name, each in about["derived"].items()
            for constant in each.get("constants", ())
        ],
    )
    print_table(
        ["output", "type", "group of"],
        [
            [name, _form(each), ", ".join(each.get("features", ()))]
            for name, each in about["outputs"].items()
        ],
    )
    print_table(
        ["vocabulary", "values", "min_count", "top_k"],
        [
            [name, *(_count(each[key]) for key in ("size", "min_count", "top_k"))]
            for name, each in about["vocabularies"].items()
        ],
    )
    print_table(
        ["table", "rows", "key", "columns"],
        [
            [name, _count(each["size"]), each["key"], ", ".join(each["columns"])]
            for name, each in about["tables"].items()
        ],
    )


def _type(declared: Entry) -> str:
    return call_text(declared["type"], {key: declared[key] for key in declared if key != "type"})


def _seen(record: Entry | None) -> list[str]:
    if record is None:
        return [""] * 4
    ends = map(_end_of_range, (record["least"], record["most"]))
    return [percent(record["nulls"]), bar(record["nulls"]), *ends]


def _end_of_range(end: float | str | None) -> str:
    """A time is cut to its minute, and may be wrapped after its day."""
    if isinstance(end, str):
        return re.sub(r"T(\d\d:\d\d):[\d.]+", r" \1", end)
    return "" if end is None else brief(end)


def _count(number: int | None) -> str:
    return "" if number is None else f"{number:,}"


def _form(entry: Entry) -> str:
    return f"{entry['dtype']}[{','.join(map(str, entry['shape'] or ['...']))}]"


def _definition(entry: Entry) -> str:
    if "sql" in entry:
        return on_one_line(entry["sql"])
    steps = (
        call_text(step["op"], {key: step[key] for key in step if key != "op"})
        for step in entry["steps"]
    )
    return " -> ".join([", ".join(entry["columns"]), *steps])
