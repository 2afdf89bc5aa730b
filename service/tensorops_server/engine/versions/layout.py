"""Which versions a folder of feature sets has, as `<set>/<number>/feature-set.json`."""

import os
from pathlib import Path, PurePath
from typing import NamedTuple

from tensorops.errors import InvalidArgumentError
from tensorops.features import stored


class Survey(NamedTuple):
    stamps: dict[str, object]
    """For each version, such as ranker/1, a value that changes with its files and permissions."""
    faults: dict[str, OSError]
    """The versions and sets whose folders cannot be listed. The whole folder is "."."""

    def lacks(self, version: str) -> bool:
        """Whether it is known to be gone. It may still be there behind a mount that is away."""
        if version in self.stamps or "." in self.faults:
            return False
        fault = self.faults.get(version) or self.faults.get(str(PurePath(version).parent))
        return fault is None or isinstance(fault, FileNotFoundError)


def survey(root: Path) -> Survey:
    found = Survey({}, {})

    def names_in(folder: str) -> list[str]:
        try:
            return os.listdir(root / folder)
        except NotADirectoryError:
            pass
        except OSError as error:
            was_removed = isinstance(error, FileNotFoundError) and not os.path.islink(root / folder)
            if folder == "." or not was_removed:
                found.faults[folder] = error
        return []

    versions = [
        f"{name}/{number}"
        for name in filter(stored.NAME.fullmatch, names_in("."))
        for number in filter(stored.VERSION.fullmatch, names_in(name))
    ]
    for version in sorted(versions, key=order):
        if stored.FILE in (files := names_in(version)):
            found.stamps[version] = {file: _stamp(root / version / file) for file in files}
    return found


def order(version: str) -> tuple[str, int]:
    name, _, number = version.partition("/")
    return name, int(number)


def check_level(root: Path) -> None:
    """Refuse the folder of one set or of one version, in which no set would be found."""
    if not os.path.isdir(root):
        raise InvalidArgumentError(f"feature sets: {root} is not a folder")
    if survey(root).stamps:
        return
    whole = Path(os.path.abspath(root))
    if any(each.parent.name.isdigit() for each in whole.glob(f"*/{stored.FILE}")):
        kind, right = "one set", whole.parent
    elif whole.name.isdigit() and os.path.exists(whole / stored.FILE):
        kind, right = "one version", whole.parent.parent
    else:
        return
    raise InvalidArgumentError(
        f"feature sets: {root} is the folder of {kind}; give the folder of all sets, {right}"
    )


def _stamp(file: Path) -> object:
    try:
        about = file.stat()
    except OSError as error:  # Loading the version will tell whether it needs this file.
        return error.errno
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns
