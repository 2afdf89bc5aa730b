"""Reading some columns of a table when there is no op yet to name them."""

from collections.abc import Iterable, Sequence

from tensorops.ops.base import Chain, Op


class NeededColumns(Op):
    """The columns that a call needs, in the form of an op, which is what readers of tables take."""

    name = "columns"
    takes_table = True

    names: Sequence[str] | None

    @property
    def columns(self) -> Sequence[str] | None:
        return self.names

    def chains(self, inputs: Iterable[str]) -> Sequence[Chain]:
        return [Chain((), tuple(self.names or inputs))]
