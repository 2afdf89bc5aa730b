"""Which paths a glob matches, now or once they are written."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from pyarrow import fs

from tensorops_server.jobs.locations import Location

_WILDCARD = re.compile(r"[*?\[]")


def is_hidden(path: str) -> bool:
    """Spark's rule, by which `_key=1/` is still a partition."""
    return any(
        name.startswith(".") or (name.startswith("_") and "=" not in name)
        for name in path.split("/")
    )


def is_glob(source: Location) -> bool:
    return bool(_WILDCARD.search(source.path)) and not source.exists


def matches(pattern: Location) -> Iterator[Location]:
    if pattern.exists:
        yield pattern
    elif _WILDCARD.search(pattern.path):
        yield from _walk(*_split(pattern))


def _split(glob: Location) -> tuple[Location, list[str]]:
    """The folder before the first wildcard, and the pattern of each name below it."""
    cut = _WILDCARD.split(glob.path)[0].rfind("/")
    return glob.at(glob.path[:cut] or "/"), glob.path[cut + 1 :].split("/")


def would_read(glob: Location, file: Location) -> bool:
    """Whether a file that is yet to be written would be part of this data set."""
    folder, patterns = _split(glob)
    path = file.resolved().under(folder.resolved())
    return path is not None and _reaches(path.split("/"), patterns)


def _reaches(names: list[str], patterns: list[str]) -> bool:
    if not (names and patterns):
        return not patterns and not is_hidden("/".join(names))
    pattern, *rest = patterns
    is_deep = pattern == "**" and bool(rest)
    if is_deep and _reaches(names, rest):
        return True
    return _fits(names[0], pattern) and _reaches(names[1:], patterns if is_deep else rest)


def _fits(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) and (not is_hidden(name) or name[0] == pattern[0])


def _walk(folder: Location, patterns: list[str]) -> Iterator[Location]:
    pattern, *rest = patterns
    if pattern == "**" and rest:
        yield from _walk(folder, rest)
    for info in folder.entries():
        name = info.base_name
        if not _fits(name, pattern):
            continue
        # A dangling link may have been a folder of matches, so it is given for its refusal.
        if not rest or info.type == fs.FileType.NotFound:
            yield folder / name
        elif info.type == fs.FileType.Directory:
            yield from _walk(folder / name, patterns if pattern == "**" else rest)
