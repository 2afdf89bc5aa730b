"""What reading a table comes to in any format: the columns that the op names, and no others."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from tensorops.data.tensor import Inputs, Tensor, is_level, join_lod
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.ops.base import INPUT, MAX_COLUMNS, Op
from tensorops.wire.tables.paths import absent

T = TypeVar("T")


def each_column(op: Op, names: Collection[str], use: Callable[[str], T]) -> dict[str, T]:
    """`use` of each column that `op` reads of a table's `names`. An error names its feature."""
    if (wanted := op.columns) is None:
        if len(names) > MAX_COLUMNS:
            raise InvalidArgumentError(f"the table has {len(names)} columns, past {MAX_COLUMNS}")
        wanted = [name for name in names if not is_row_label(name)] or list(names)
    found = {}
    for name in wanted:
        try:
            found[name] = use(name)
        except TensorOpsError as error:
            raise blamed(error, op, names, name) from None
    return found


def blamed(error: TensorOpsError, op: Op, names: Collection[str], name: str) -> TensorOpsError:
    """With the column's name, and that of the first feature that reads it."""
    error.within(f"column {quoted(name)}")
    readers = (chain for chain in op.chains(names) if name in chain.inputs)
    return chain.blame_feature(error) if (chain := next(readers, None)) else error


def is_row_label(name: str) -> bool:
    """pandas stores its index under such a name, which then stays through Parquet and Polars."""
    return name.startswith("__index_level_")


def column_of(name: str) -> str:
    """The column that a named array belongs to."""
    return name.rpartition(".")[0] if is_level(name) else name


def read_flat(op: Op, parts: Mapping[str, T], read: Callable[[str, T], Tensor]) -> Inputs:
    """A table from named arrays, among which `<column>.lod0`, ... belong to their column."""
    columns: dict[str, dict[str, T]] = {}
    for name, part in parts.items():
        column = column_of(name)
        columns.setdefault(column, {})[INPUT + name[len(column) :]] = part

    def read_column(name: str) -> Tensor:
        if INPUT not in columns.get(name, ()):
            raise absent([each for each, column_parts in columns.items() if INPUT in column_parts])
        return join_lod({key: read(key, part) for key, part in columns[name].items()})[INPUT]

    return each_column(op, columns, read_column)


def have_equal_rows(tensors: Inputs) -> bool:
    """Whether they can stand side by side as columns."""
    return len({x.rows for x in tensors.values()}) == 1
