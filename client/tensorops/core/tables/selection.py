"""What reading a table comes to in any format: the columns that the op names, and no others."""

from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from tensorops.core.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.core.ops.base import INPUT, MAX_COLUMNS, Op
from tensorops.core.tensor import Inputs, Tensor, is_level, join_lod

T = TypeVar("T")


def each_column(op: Op, names: Collection[str], use: Callable[[str], T]) -> dict[str, T]:
    """`use` of each column that `op` reads of a table's `names`. An error names its feature."""
    wanted = op.columns
    if wanted is None and len(names) > MAX_COLUMNS:
        raise InvalidArgumentError(f"the table has {len(names)} columns, past {MAX_COLUMNS}")
    found = {}
    for name in names if wanted is None else wanted:
        try:
            found[name] = use(name)
        except TensorOpsError as error:
            chain = next(chain for chain in op.chains(names) if name in chain.inputs)
            raise chain.blame_feature(error.within(f"column {quoted(name)}")) from None
    return found


def absent(names: Collection[str]) -> InvalidArgumentError:
    return InvalidArgumentError(f"the table has no such column, only {quoted(list(names))}")


def ambiguous() -> InvalidArgumentError:
    return InvalidArgumentError("the table has several columns of that name")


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
            raise absent([each for each, own in columns.items() if INPUT in own])
        return join_lod({key: read(key, part) for key, part in columns[name].items()})[INPUT]

    return each_column(op, columns, read_column)


def splits(name: str, names: Collection[str]) -> list[tuple[str, str]]:
    """The ways to read `name` as `<struct>.<field>` with one of `names`, the longest first."""
    structs = [each for each in names if name.startswith(f"{each}.")]
    return [(each, name[len(each) + 1 :]) for each in sorted(structs, key=len, reverse=True)]


def have_equal_rows(tensors: Inputs) -> bool:
    """Whether they can stand side by side as columns. A ragged one has a row per sequence."""
    rows = {x.lod[0].size if x.lod else (x.shape or (1,))[0] for x in tensors.values()}
    return len(rows) == 1
