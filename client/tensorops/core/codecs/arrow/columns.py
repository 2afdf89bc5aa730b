"""An Arrow column as a tensor.

Everything goes through storage arrays: pyarrow's own conversion of tensor columns misreads
some permutations and turns nulls into zeros. Contents are checked level by level, as they are
read: its full validation would go over a shared dictionary again for every batch.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tensorops.core import dtypes
from tensorops.core.codecs.arrow.writing import DTYPE_KEY, SHAPE_KEY
from tensorops.core.codecs.reading import Allowance, ReadOptions, named
from tensorops.core.dtypes import Array
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.core.strings import Strings
from tensorops.core.tensor import Shape, Tensor, check_shape

_VIEWS = (pa.string_view(), pa.binary_view())
_TEXT = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary(), *_VIEWS)


@contextmanager
def refusing_malformed() -> Iterator[None]:
    try:
        yield
    except pa.ArrowMemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeError) as error:
        reason = quoted(str(error).partition(":")[0])  # What follows can be data.
        raise InvalidArgumentError(f"the Arrow data is malformed: {reason}") from None


def data_columns(names: Sequence[str]) -> list[int]:
    """The positions of all columns but those in which pandas stores its row labels."""
    return [i for i, name in enumerate(names) if not name.startswith("__index_level_")]


def pick(names: Sequence[str], wanted: str | None) -> int:
    """The position of the column to read."""
    if wanted is None:
        found = data_columns(names)
        rule = "pick one with column="
    else:
        found = [i for i, name in enumerate(names) if name == wanted]
        rule = f"column={quoted(wanted)} must name exactly one"
    if len(found) != 1:
        raise InvalidArgumentError(f"the table has the columns {quoted(list(names))}: {rule}")
    return found[0]


@refusing_malformed()
def read_column(
    column: pa.ChunkedArray,
    options: ReadOptions,
    allowance: Allowance,
    metadata: Mapping[bytes, bytes] | None = None,
) -> Tensor:
    column.validate()
    levels: list[Array] = []
    shape = [len(column)]
    order = [0]
    while True:
        _refuse_nulls(column)
        kind = column.type
        if isinstance(kind, pa.FixedShapeTensorType):
            order += [len(shape) + axis for axis in kind.permutation or range(len(kind.shape))]
            shape += kind.shape
            column = _children(_storage(column), allowance)
        elif isinstance(kind, pa.BaseExtensionType) and kind.extension_name == "arrow.bool8":
            column = _storage(column).cast(pa.bool_())
        elif isinstance(kind, pa.FixedSizeListType):
            order.append(len(shape))
            shape.append(kind.list_size)
            column = _children(column, allowance)
        elif isinstance(kind, pa.ListType | pa.LargeListType):
            allowance.spend(16 * len(column))
            lengths = _lengths(column)
            column = _children(column, allowance)
            if options.lists == "dense":
                order.append(len(shape))
                shape.append(_common_length(lengths))
            elif len(shape) == 1:
                levels.append(lengths)
                shape = [len(column)]
            else:
                raise InvalidTypeError("a List inside a fixed-size list needs lists=dense")
        elif isinstance(kind, pa.DictionaryType):
            column = _looked_up(column, allowance)
        else:
            break

    tensor = _leaves(column, check_shape(shape), order, allowance)
    metadata = metadata or {}
    stored = metadata.get(DTYPE_KEY)
    dtype = options.dtype or (stored and dtypes.checked(stored.decode(errors="replace")))
    tensor = named(tensor, dtype or None)
    if metadata.get(SHAPE_KEY) == b"[]" and tensor.shape == (1,):
        tensor = tensor.reshape(())
    return tensor.with_lod(levels)


def _refuse_nulls(column: pa.ChunkedArray) -> None:
    if column.null_count:
        untyped = column.type == pa.null()
        if isinstance(column.type, pa.DictionaryType):
            column = pa.chunked_array([chunk.indices for chunk in column.chunks])
        position = 0 if untyped else pc.index(column.is_null(), True).as_py()
        raise InvalidArgumentError(
            f"the column has a null at position {position}; fill or drop nulls first"
        )


def _storage(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)


def _children(column: pa.ChunkedArray, allowance: Allowance) -> pa.ChunkedArray:
    allowance.spend(256 * column.num_chunks)
    return pa.chunked_array([chunk.flatten() for chunk in column.chunks], column.type.value_type)


def _lengths(column: pa.ChunkedArray) -> Array:
    for chunk in filter(len, column.chunks):
        offsets = chunk.offsets.to_numpy()
        if (offsets[1:] < offsets[:-1]).any():
            raise InvalidArgumentError("the Arrow data is malformed: a list ends before it starts")
    return np.asarray(pc.list_value_length(column).to_numpy())


def _common_length(lengths: Array) -> int:
    if not lengths.size:
        return 0
    odd = int((lengths != lengths[0]).argmax())
    if odd:
        raise InvalidArgumentError(
            f"lists=dense needs equal lengths, but list 0 has {lengths[0]} elements "
            f"and list {odd} has {lengths[odd]}"
        )
    return int(lengths[0])


def _looked_up(column: pa.ChunkedArray, allowance: Allowance) -> pa.ChunkedArray:
    kind = column.type.value_type
    if kind not in _TEXT:
        _numpy_dtype(kind)
    allowance.expand(8 * len(column), "the decoded dictionary column")
    if kind not in _TEXT:
        return column.cast(kind)
    chunks, size, last = [], 0, None
    for chunk in column.chunks:
        stored = chunk.dictionary
        identity = (stored.offset, len(stored), [b.address for b in stored.buffers() if b])
        if identity != last:
            allowance.spend(16 * len(stored))
            words, last = _text(stored, allowance), identity
            lengths = pc.binary_length(words)
        chunks.append((words, chunk.indices))
        size += pc.sum(lengths.take(chunk.indices)).as_py() or 0
    allowance.expand(size, "the decoded dictionary column")
    return pa.chunked_array([words.take(at) for words, at in chunks], pa.large_string())


def _text(array: pa.Array, allowance: Allowance) -> pa.Array:
    """Any text array as `large_string`."""
    if array.type in _VIEWS and len(array):
        # Each view starts with its length, and any number of them may share their bytes.
        views = np.frombuffer(array.buffers()[1], np.uint32, 4 * len(array), 16 * array.offset)
        allowance.expand(int(views[::4].sum(dtype=np.int64)), "the text of the string views")
    array.validate(full=True)
    return array.cast(pa.large_string())


def _numpy_dtype(kind: pa.DataType) -> str:
    if kind == pa.null():  # What an empty list is given for a type.
        return "int64"
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
        raise InvalidTypeError(
            f"the Arrow type {quoted(str(kind))} holds no numbers, booleans or strings"
        )
    return dtypes.name_of(np.dtype(kind.to_pandas_dtype()))


def _leaves(
    column: pa.ChunkedArray, shape: Shape, order: list[int], allowance: Allowance
) -> Tensor:
    """The innermost values, which are stored in `shape` and meant with their axes in `order`."""
    permuted = order != sorted(order)
    if column.type in _TEXT:
        allowance.spend(8 * len(column) * (1 + 3 * permuted))
        chunks = [_text(chunk, allowance) for chunk in column.chunks]
        column = pa.chunked_array(chunks, pa.large_string())
        if permuted or len(chunks) != 1:
            allowance.spend(2 * column.nbytes)
        strings = Strings.from_arrow(
            chunks[0] if len(chunks) == 1 else column.combine_chunks(), shape
        )
        if permuted:
            strings = strings.take(np.arange(len(column)).reshape(shape).transpose(order))
        return Tensor(strings, dtypes.STRING)
    dtype = dtypes.NUMPY[_numpy_dtype(column.type)]
    if permuted or column.num_chunks != 1 or dtype.kind == "b":
        allowance.expand(len(column) * dtype.itemsize, "the column")
    flat = column.to_numpy() if len(column) else np.empty(0, dtype)
    return Tensor.from_numpy(flat.reshape(shape).transpose(order))
