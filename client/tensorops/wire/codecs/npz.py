"""NumPy's .npz: a zip of .npy files."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Inputs, Tensor, is_level, join_lod, split_lod
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.ops import Op
from tensorops.wire.codecs import npy
from tensorops.wire.codecs.body import CHUNK_BYTES, Body, Chunk, Sink
from tensorops.wire.codecs.reading import Allowance, ReadOptions
from tensorops.wire.tables import selection

MAGIC = b"PK"
_END_RECORD = b"PK\5\6"
_END_RECORD_BYTES = 22
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


class _Reader(io.RawIOBase):
    """A file over the body. Members are read in chunks, so one large read is the directory."""

    def __init__(self, body: Bytes) -> None:
        self._body = body
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = (0, self._position, self._body.size)[whence] + offset
        if position < 0:
            raise OSError("a position before the start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._body[self._position :][: None if size < 0 else size]
        if data.size > 2 * CHUNK_BYTES:
            raise InvalidArgumentError("the .npz has too many members")
        self._position += data.size
        return data.tobytes()


def decode(body: Bytes, options: ReadOptions, allowance: Allowance) -> Tensor:
    options.refuse_arrow_only()
    with _opened(body) as archive:
        members = _wanted(_members(archive))
        allowance.expand(sum(m.file_size for m in members.values()), "the unpacked .npz")
        files = {name: _unpack(archive, member) for name, member in members.items()}
    tensors = {name: _read(name, data, options, allowance) for name, data in files.items()}
    return next(iter(join_lod(tensors).values()))


def decode_table(body: Bytes, op: Op, options: ReadOptions, allowance: Allowance) -> Inputs:
    options.refuse_arrow_only()
    with _opened(body) as archive:
        members = _members(archive)
        wanted = set(op.columns or members)
        sizes = [m.file_size for name, m in members.items() if selection.column_of(name) in wanted]
        allowance.expand(sum(sizes), "the unpacked .npz")

        def read(name: str, member: zipfile.ZipInfo) -> Tensor:
            return _read(name, _unpack(archive, member), options, allowance)

        return selection.read_flat(op, members, read)


@contextmanager
def _opened(body: Bytes) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(_Reader(body)) as archive:
            if body[-_END_RECORD_BYTES - len(archive.comment) :][:4].tobytes() != _END_RECORD:
                raise InvalidArgumentError("the .npz is padded: bytes follow its end")
            yield archive
    except TensorOpsError:
        raise
    except (*_ZIP_FAULTS, OSError):
        raise InvalidArgumentError("the .npz is truncated, damaged or encrypted") from None


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if len(members) != len(archive.infolist()):
        raise InvalidArgumentError("the .npz has two members of the same name")
    return members


def _wanted(members: dict[str, zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """The member `input`, or else the only array, with the levels of its lod."""
    arrays = [name for name in members if not is_level(name)]
    if "input" not in arrays and len(arrays) != 1:
        raise InvalidArgumentError(
            f"the .npz must hold one array, or one named 'input', but has {quoted(arrays)}"
        )
    others = set(arrays) - {"input" if "input" in arrays else arrays[0]}
    return {name: each for name, each in members.items() if selection.column_of(name) not in others}


def _read(name: str, data: Bytes, options: ReadOptions, allowance: Allowance) -> Tensor:
    return npy.decode(data, ReadOptions() if is_level(name) else options, allowance)


def _unpack(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Bytes:
    # zipfile bounds the output of one read only for these two.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidArgumentError("the .npz must be stored or deflated, as NumPy writes it")
    data = np.empty(member.file_size, np.uint8)
    with archive.open(member) as stream:
        for start in range(0, data.size, CHUNK_BYTES):
            block = stream.read(CHUNK_BYTES)
            if len(block) != min(CHUNK_BYTES, data.size - start):
                raise EOFError
            data[start : start + CHUNK_BYTES] = np.frombuffer(block, np.uint8)
    return data


def encode(outputs: Mapping[str, Tensor]) -> Body:
    files = {name: npy.file(tensor) for name, tensor in split_lod(outputs).items()}
    at_least = sum(file.nbytes or 0 for file in files.values())
    return Body(_zipped(files), None, computed=True, at_least=at_least)


def _zipped(files: Mapping[str, Body]) -> Iterator[Chunk]:
    sink = Sink()
    with zipfile.ZipFile(sink, "w") as archive:
        for name, file in files.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            member.file_size = file.nbytes or 0  # It decides whether zip64 is needed.
            with archive.open(member, "w") as stream:
                for chunk in file:
                    stream.write(chunk)
                    yield from sink.take()
    yield from sink.take()
