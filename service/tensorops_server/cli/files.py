"""Reading a tensor from a file, and writing outputs to one."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Outputs, Spec, Tensor
from tensorops.errors import InvalidArgumentError, TensorOpsError, UnsupportedFormatError
from tensorops.ops import STEPS, Op
from tensorops.wire import codecs
from tensorops.wire.codecs import arrow, json
from tensorops.wire.codecs.arrow.fields import Reader
from tensorops.wire.codecs.reading import Allowance, ReadOptions

_PARQUET = "parquet"
_BY_EXTENSION = {
    ".npy": codecs.NPY,
    ".npz": codecs.NPZ,
    ".arrow": codecs.ARROW_FILE,
    ".feather": codecs.ARROW_FILE,
    ".arrows": codecs.ARROW_STREAM,
    ".parquet": _PARQUET,
    ".json": codecs.JSON,
}


def read_bytes(path: str) -> Bytes:
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    return np.frombuffer(data, np.uint8)


def read(path: str, options: ReadOptions) -> tuple[Tensor, dict[str, Any]]:
    """The tensor, and any parameters that a JSON file has beside it. The bytes tell the format."""
    data = read_bytes(path)
    try:
        if data[:4].tobytes() == b"PAR1":
            return _read_parquet(data, options), {}
        found = codecs.sniff(data)
        if found == codecs.JSON:
            return _read_json(json.parse(data.tobytes()), options)
        if found is None:
            raise UnsupportedFormatError(
                "this is not .npy, .npz, Arrow, Feather 2, Parquet or JSON"
            )
        return codecs.BINARY_DECODERS[found](data, options, Allowance()), {}
    except TensorOpsError as error:
        raise error.within(path) from None


def _read_json(document: Any, options: ReadOptions) -> tuple[Tensor, dict[str, Any]]:
    """A request body, a tensor by itself, or a reply with one output."""
    if isinstance(document, dict) and "input" in document:
        return json.to_tensor(document.pop("input"), options), document
    outputs = {name for step in STEPS.values() for name in step.outputs}
    if isinstance(document, dict) and len(document) == 1 and document.keys() <= outputs:
        (document,) = document.values()
    return json.to_tensor(document, options), {}


@contextmanager
def parquet_file(data: Bytes) -> Iterator["pa.parquet.ParquetFile"]:
    from pyarrow import parquet

    try:
        yield parquet.ParquetFile(pa.BufferReader(pa.py_buffer(data)))
    except (pa.ArrowException, OSError) as error:
        raise InvalidArgumentError(f"the Parquet file is damaged: {error}") from None


def _read_parquet(data: Bytes, options: ReadOptions) -> Tensor:
    with parquet_file(data) as file:
        schema = file.schema_arrow
        position, *below = arrow.locate(schema, options.column)
        # Parquet takes the name `a.b` for the field of a struct too, and then gives both.
        table = file.read([name := schema.names[position]])
    return Reader(table, options, Allowance()).read((table.schema.names.index(name), *below))


def _format(path: str) -> str:
    if (found := _BY_EXTENSION.get(Path(path).suffix.lower())) is None:
        raise UnsupportedFormatError(f"{path}: the name must end in {', '.join(_BY_EXTENSION)}")
    return found


def check_writable(path: str) -> None:
    """Fail before the work is done, not after."""
    _format(path)
    folder = Path(path).parent
    if Path(path).is_dir() or not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InvalidArgumentError(f"{path}: cannot write a file there")


def check_holds(path: str, planned: Mapping[str, Spec]) -> None:
    if _format(path) == codecs.NPY and sum(1 + len(spec.lod) for spec in planned.values()) > 1:
        raise UnsupportedFormatError(
            f"{path}: a .npy holds one array, and there are more; use .npz"
        )


def write(path: str, op: Op, outputs: Outputs) -> None:
    """The file appears whole or not at all."""
    target = Path(path).resolve()
    partial = target.with_name(f".tensorops-{os.getpid()}.partial")
    try:
        with partial.open("xb") as file:
            _write(file, _format(path), op, outputs)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        partial.unlink(missing_ok=True)


def _write(file: BinaryIO, kind: str, op: Op, outputs: Outputs) -> None:
    if kind != _PARQUET:
        file.writelines(codecs.encode(kind, op, outputs))
        return
    from pyarrow import parquet

    table = pa.ipc.open_stream(codecs.encode(codecs.ARROW_STREAM, op, outputs).read()).read_all()
    if any(0 in tensor.shape[1:] for tensor in outputs.values()):
        raise UnsupportedFormatError(
            "Parquet cannot hold rows without elements; use .npz or .arrow"
        )
    parquet.write_table(table, file)
