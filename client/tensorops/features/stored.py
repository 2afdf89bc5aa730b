"""A fitted feature set as a folder. docs/stored-formats.md describes the format."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from tensorops.errors import InvalidArgumentError, quoted
from tensorops.features import table_files

FILE = "feature-set.json"
FORMATS = (1, 2)
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}")
"""Of a set, or of one of its vocabularies."""
VERSION = re.compile(r"[1-9][0-9]{0,8}")
_KEYS_OF_FORMAT_1 = {"inputs", "features", "vocabularies", "groups", "null_values"}
TABLE_PREFIX = "table:"
"""It marks a side table among a version's fitted files. No vocabulary's name has a colon."""


def table_entry(table: str) -> str:
    return TABLE_PREFIX + table


def file_name(entry: str) -> str:
    """That of a vocabulary or a side table, by its name under "fitted"."""
    if entry.startswith(TABLE_PREFIX):
        return entry.removeprefix(TABLE_PREFIX) + table_files.SUFFIX
    return f"{entry}.parquet"


def digest(document: Mapping[str, Any]) -> str:
    """Of all else in the file. The order of keys counts, since that of the features does."""
    rest = {key: value for key, value in document.items() if key != "digest"}
    return hashlib.sha256(json.dumps(rest, separators=(",", ":")).encode()).hexdigest()[:16]


def sealed(description: Mapping[str, Any], fitted: Mapping[str, Any]) -> dict[str, Any]:
    """It has the oldest format that can hold it, so that more releases can read it."""
    document = {"format": 1 if _fits_format_1(description) else 2, **description, "fitted": fitted}
    return {**document, "digest": digest(document)}


def _fits_format_1(description: Mapping[str, Any]) -> bool:
    steps = {step["op"] for each in description["features"].values() for step in each["steps"]}
    return (
        description.keys() <= _KEYS_OF_FORMAT_1
        and all(isinstance(each, str) for each in description["inputs"].values())
        and not any("dtype" in each for each in description["groups"].values())
        and "one_hot" not in steps
    )


def opened(document: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any], str]:
    """The description, its vocabularies' sizes and digests, and the digest of the whole."""
    if document.get("format") not in FORMATS:
        raise InvalidArgumentError(
            f"it is of format {quoted(document.get('format'))}, and this release reads only "
            f"formats up to {FORMATS[-1]}; upgrade tensorops"
        )
    if document.get("digest") != digest(document) or "fitted" not in document:
        raise InvalidArgumentError("it is damaged or was edited: its digest does not match")
    stamps = ("format", "fitted", "digest")
    description = {key: value for key, value in document.items() if key not in stamps}
    return description, document["fitted"], document["digest"]
