"""Outputs are written under hidden names, and take their own only when all are complete."""

import fcntl
import os
import re
import secrets
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias

from tensorops.errors import InvalidArgumentError
from tensorops.features import stored
from tensorops.wire.calls import FilePath
from tensorops_server.jobs.locations import Location
from tensorops_server.jobs.running.runners import Advance, Phase, Runner
from tensorops_server.jobs.threads import in_order

_MARK = "job"
_AT_ONCE = 16
_MOST_COPIED_BY_S3 = 5 << 30
_PIECE_BYTES = 8 << 20
_TAKEN = re.compile(rf"(?:\.claim-)?({stored.VERSION.pattern})(?:-[0-9a-f]{{16}})?")
"""A version's folder, or the mark that claimed its number."""


Check: TypeAlias = Callable[[Location, Mapping[str, Location]], None]
"""Given the output folder and the staged files by name, it raises if they must not go there."""


def fresh(folder: Location, suffix: str = "") -> Location:
    """A name of its own for each attempt of a task, since two may run at once."""
    return folder / f"{secrets.token_hex(8)}{suffix}"


class Staging:
    def __init__(self, output: Location, folder: Location) -> None:
        self._output = output
        self.folder = folder

    def publish(
        self,
        files: Mapping[str, Location],
        check: Check | None,
        first: Callable[[], object] | None = None,
    ) -> None:
        """Give staged files their names in the output folder, which another run may have filled.

        `first` publishes what belongs with them.
        """
        if self._output.is_local:
            for _ in in_order(_sync, files.values(), _AT_ONCE):
                pass

        def without_a_break() -> None:
            if first:
                if check:
                    check(self._output, files)
                first()
            (self._rename if self._output.is_local else self._copy)(files, check)

        # On a thread, which a signal does not interrupt halfway.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(without_a_break).result()

    def publish_version(self, files: Mapping[str, Location]) -> Location:
        """As the output's next numbered folder. In S3, the last file is what makes it count."""
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._new_version, files).result()

    def _new_version(self, files: Mapping[str, Location]) -> Location:
        whole = self.folder / "whole"
        if self._output.is_local:
            for _ in in_order(_sync, files.values(), _AT_ONCE):
                pass
            _move(files, whole)
            os.makedirs(self._output.path, exist_ok=True)
            version = self._output / str(_claim_number(self._output))
            os.rename(whole.path, version.path)
            return version
        version = self._output / str(_claim_number(self._output))
        *others, last = files
        Staging(version, self.folder)._copy({name: files[name] for name in others}, None)
        Staging(version, self.folder)._copy({last: files[last]}, None)
        return version

    def _rename(self, files: Mapping[str, Location], check: Check | None) -> None:
        whole = self.folder / "whole"
        _move(files, whole)
        os.makedirs(self._output.parent.path, exist_ok=True)
        if not self._output.exists:
            with suppress(OSError):  # Another run has just made it.
                return os.rename(whole.path, self._output.path)
        files = {name: whole / name for name in files}
        with _locked(self._output):
            if check:
                check(self._output, files)
            return _move(files, self._output)

    def _copy(self, files: Mapping[str, Location], check: Check | None) -> None:
        if check:
            check(self._output, files)
        system = self._output.system

        def copy(name: str, staged: Location) -> None:
            target = self._output / name
            if system.get_file_info(staged.path).size <= _MOST_COPIED_BY_S3:
                system.copy_file(staged.path, target.path)
            else:
                _upload_again(staged, target)

        with ThreadPoolExecutor(_AT_ONCE) as threads:
            list(threads.map(copy, files, files.values()))


def _upload_again(staged: Location, target: Location) -> None:
    """Within one file system, all of pyarrow's copying is a single CopyObject request."""
    with staged.open() as source:
        try:
            with target.create() as sink:
                shutil.copyfileobj(source, sink, _PIECE_BYTES)
        except OSError:  # Closing the stream has made an object of what was sent so far.
            if target.exists and target.version().size != source.size():
                target.system.delete_file(target.path)
            raise


def _claim_number(versions: Location) -> int:
    """A number past all that were ever given. Its mark stays when the version is deleted."""
    while True:
        taken = [int(found[1]) for name in versions.names() if (found := _TAKEN.fullmatch(name))]
        number = max(taken, default=0) + 1
        if _claimed(versions, number):
            return number


def _claimed(versions: Location, number: int) -> bool:
    """False if another run wants this number too."""
    if versions.is_local:
        try:
            Path(versions.path, f".claim-{number}").touch(exist_ok=False)
        except FileExistsError:
            return False
        return True
    # pyarrow cannot create an object exclusively. So whoever leaves a mark and then sees no other
    # has the number. Two that see each other both try the next one.
    prefix = f".claim-{number}-"
    (versions / f"{prefix}{secrets.token_hex(8)}").create().close()
    if sum(name.startswith(prefix) for name in versions.names()) == 1:
        return True
    time.sleep(secrets.randbelow(500) / 1000)
    return False


def _sync(staged: Location) -> None:
    with open(staged.path, "rb") as file:
        os.fsync(file.fileno())


def _move(files: Mapping[str, Location], folder: Location) -> None:
    for parent in {(folder / name).parent.path for name in files}:
        os.makedirs(parent, exist_ok=True)
    for name, staged in files.items():
        os.replace(staged.path, (folder / name).path)


@contextmanager
def _locked(folder: Location) -> Iterator[None]:
    descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def stage(output: Location, runner: Runner, *, outside: bool = False) -> Iterator[Staging]:
    """For files of the folder `output`, which is not made before they are published.

    With `outside` they wait beside that folder, if they may. Polars reads hidden folders too, and
    would take what a killed run has left there for a part of the output.
    """
    home = output
    while output.is_local and not home.exists:
        if os.path.islink(home.path):
            raise InvalidArgumentError(f"{home} is a link to nothing; mend it or remove it")
        home = home.parent
    if home.exists and not home.is_folder:
        raise InvalidArgumentError(f"{home} is a file, where a folder is needed")
    with _hidden_folder(home, runner, _beside(output) if outside else None) as folder:
        yield Staging(output, folder)


def _beside(output: Location) -> Location | None:
    """The folder above the data set, of which `output` may be a partition such as day=2."""
    root = output.resolved()
    while "=" in root.name:
        root = root.parent
    is_new = root.is_local and not root.exists  # Then its files wait above it anyway.
    return None if is_new or not root.parent.path else root.parent


@contextmanager
def scratch(given: FilePath | None, staged: Staging, runner: Runner) -> Iterator[Location]:
    """A folder for what tasks hand each other. /tmp comes last, since it may be memory."""
    if given is None and (staged.folder.is_local or runner.is_remote):
        yield staged.folder
        return
    home = Location.of(tempfile.gettempdir() if given is None else given)
    if home.is_local and not home.is_folder:
        raise InvalidArgumentError(f"--scratch {home} is not a folder")
    with _hidden_folder(home, runner) as folder:
        yield folder


@contextmanager
def _hidden_folder(
    home: Location, runner: Runner, better_home: Location | None = None
) -> Iterator[Location]:
    folder = home / f".tensorops-{secrets.token_hex(8)}"
    try:
        try:
            if folder.is_local:
                os.mkdir(folder.path)
            if better_home:
                with suppress(OSError):  # It is not writable, or is on another mount.
                    folder = _moved(folder, better_home)
            (folder / _MARK).create().close()
        except OSError as error:
            raise InvalidArgumentError(
                f"cannot write in {home}: {error.strerror or error}"
            ) from None
        if runner.is_remote:
            check = partial(_check_shared, folder)
            runner.run(Phase("check", runner.slots, " tasks"), [check] * runner.slots)
        yield folder
    finally:
        _remove(folder)


def _moved(folder: Location, home: Location) -> Location:
    """An empty folder keeps the group and the permissions of the place where it was made."""
    moved = home / folder.name
    if folder.is_local:
        shutil.copymode(folder.parent.path, folder.path)
        os.rename(folder.path, moved.path)
    else:
        (moved / _MARK).create().close()
    return moved


def _remove(folder: Location) -> None:
    try:
        folder.system.delete_dir(folder.path)
    except OSError as error:
        with suppress(OSError):
            if not folder.exists:
                return
        reason = " ".join(str(error).split())[:200]
        warnings.warn(
            f"{folder} holds copies of your data and could not be removed ({reason}); delete it",
            stacklevel=1,
        )


def _check_shared(folder: Location, advance: Advance) -> None:
    if not (folder / _MARK).exists:
        raise InvalidArgumentError(
            f"a worker does not see {folder.parent}: on a cluster, the data set and the output "
            "must be in S3, or mounted everywhere at the same path"
        )
    advance(1)
