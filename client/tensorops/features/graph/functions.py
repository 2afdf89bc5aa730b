"""The table of all functions that a graph can have.

The engine has a kernel of the same name for each. A scalar function needs nothing more than its row
here and that kernel, since the executor has the loops, the conversions and the nulls.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from tensorops.features.graph.types import Part, Type

Measure: TypeAlias = Literal["count", "text_bytes", "sequences"]

VALUES: tuple[Part, ...] = ("numbers", "offsets", "text")
NULLABLE: tuple[Part, ...] = (*VALUES, "nulls")


MOST_REPLACED_GROWTH = 16
"""Where the new text of `replace` is a column, the result is at most this many times as long as
the text and the new one together. A size rule cannot say their product."""

ConstantBytes: TypeAlias = tuple[int | None, ...]
"""The detail of SQL's functions of text and lists: each operand's bytes, or None for a column."""


class Cast(NamedTuple):
    """The detail of a `convert` node."""

    dtype: str
    or_null: bool


class Term(NamedTuple):
    """Adds `factor` times a measure of an operand to a measure of the result."""

    result: Measure
    factor: float
    measure: Measure
    operand: int | None = None
    """By default the first that is a column."""
    times_count_of: int | None = None
    """An operand whose count is a further factor."""


SizeRule: TypeAlias = Callable[[Any, Sequence[Type], Type], list[Term]]
"""Bounds a result, given the node's detail. The kernel gets this much room, and no more."""


def _same(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    measures: tuple[Measure, ...] = ("count", "text_bytes", "sequences")
    return [Term(each, 1, each) for each in measures]


def _a_row_for_each_sequence(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    """Where the operand has no lists, each of its rows is a sequence."""
    x = operands[0]
    if x.is_list:
        return [Term("count", math.prod(result.row), "sequences")]
    return [Term("count", math.prod(result.row) / math.prod(x.row), "count")]


def _filled_text(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    return [
        *_same(detail, operands, result),
        Term("text_bytes", len(detail.value.encode()), "count"),
    ]


def _pieces(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    """At most every other byte is a piece, unless each character is one."""
    pieces = [Term("count", 0.5, "text_bytes"), Term("count", 0.5, "count")]
    if detail.separator == "":
        pieces = [Term("count", 1, "text_bytes")]
    return [*pieces, Term("text_bytes", 1, "text_bytes"), Term("sequences", 1, "count")]


def _repeated(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    (rows,) = _a_row_for_each_sequence(detail, operands, result)
    return [rows, Term("text_bytes", len(detail.value or b""), rows.measure)]


def _gathered(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    return [
        Term("count", detail.room.elements, "count"),
        Term("text_bytes", detail.room.text_bytes, "count"),
        Term("sequences", 1, "count" if detail.cell.is_list else "sequences"),
    ]


def _all_operands(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    return [Term("count", 1, "count", position) for position in range(len(operands))]


def _text_from(factors: Mapping[int, float]) -> SizeRule:
    """A text that is no longer than the operands at these positions, each times its factor."""

    def size(constant_bytes: ConstantBytes, operands: Sequence[Type], result: Type) -> list[Term]:
        terms = [Term("count", 1, "count")]
        for position, factor in factors.items():
            if (nbytes := constant_bytes[position]) is None:
                terms.append(Term("text_bytes", factor, "text_bytes", position))
            else:
                terms.append(Term("text_bytes", factor * nbytes, "count"))
        return terms

    return size


def _replaced(constant_bytes: ConstantBytes, operands: Sequence[Type], result: Type) -> list[Term]:
    """The new text is a constant. An old one that is a column may have just one byte."""
    _, old, new = constant_bytes
    return _text_from({0: max(1, (new or 0) / (old or 1))})(constant_bytes, operands, result)


def _digits(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    return [Term("count", 1, "count"), Term("text_bytes", len(str(-(2**63))), "count")]


def _one_of_each_list(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    return [Term("count", 1, "sequences"), Term("text_bytes", 1, "text_bytes")]


def _in_every_row(detail: Any, operands: Sequence[Type], result: Type) -> list[Term]:
    return [term._replace(times_count_of=1) for term in _same(detail, operands, result)]


class Function(NamedTuple):
    name: str
    signatures: tuple[str, ...] = ()
    """Those of a scalar function. The first is used that can take the operands without loss, and
    float64 takes any number. `[]` marks a constant list. A step's `plan` types the other functions.
    """
    size: SizeRule = _same
    fills: tuple[Part, ...] = NULLABLE
    """The buffers that the kernel writes. The result shares the others with its operand, except
    that it has no nulls unless it fills them."""
    is_exact: bool = True
    """False if the result can be smaller than `size` says."""
    most_elements: int = 1 << 40
    """A result that may have more, or 16 times that in text, is left to the way for tensors."""
    keeps_type: bool = False
    """Whether the result has the dtype of the last operand, though it is computed in a wider."""
    refusal: str | None = None
    """What is said of an element whose result is not finite, or for which the kernel fails."""
    for_sql: bool = False
    """Whether only expressions use it. Then a result that is not finite is null, a time counts as
    an int64, and the kernel is loaded when a set needs it."""
    takes_value_per_list: bool = False
    """Whether its further operands have a value for each list of the first."""

    @property
    def takes_sequences(self) -> bool:
        return self.size is _a_row_for_each_sequence


def _for_each_type(signature: str, *dtypes: str) -> tuple[str, ...]:
    every = dtypes or ("int32", "float32", "int64", "uint64", "float64")
    return tuple(signature.replace("T", dtype) for dtype in every)


def _for_sql(names: str, *signatures: str, refusal: str | None = None) -> list[Function]:
    return [Function(name, signatures, refusal=refusal, for_sql=True) for name in names.split()]


def _for_both_types(signature: str) -> tuple[str, ...]:
    return _for_each_type(signature, "int64", "float64")


_OVERFLOWS = "overflows int64; cast an integer to DOUBLE first, or give a time a coarser unit"
_CANNOT_BE_CAST = "cannot be cast, since it {}; in an expression, TRY_CAST gives null instead"


def _giving_text(name: str, size: SizeRule, refusal: str | None = None) -> Function:
    return Function(name, size=size, is_exact=False, refusal=refusal, for_sql=True)


def _of_lists(name: str, size: SizeRule, fills: tuple[Part, ...] = NULLABLE) -> Function:
    return Function(name, (), size, fills, is_exact=False, for_sql=True, takes_value_per_list=True)


_PUT_CLIP = "put clip before it"
_FITS_THE_CACHE = 1 << 18

_TABLE = (
    # Functions of single values.
    Function("clip", _for_each_type("T T T -> T"), keeps_type=True),
    Function("fill_null", _for_each_type("T T -> T"), fills=VALUES, keeps_type=True),
    Function(
        "log",
        ("float64 float64 -> float32",),
        refusal=f"plus the offset is not positive and finite; {_PUT_CLIP}",
    ),
    Function(
        "standardize",
        ("float64 float64 float64 -> float32",),
        refusal=f"is infinite, or would be as float32; {_PUT_CLIP}",
    ),
    Function("bucketize", _for_each_type("T T[] -> int64", "int64", "uint64", "float64")),
    Function(
        "finite",
        _for_each_type("T -> T", "float32", "float64"),
        keeps_type=True,
        refusal="is infinite, which no output may be; give clip a min and a max",
    ),
    # The functions of single values in expressions.
    *_for_sql("add subtract multiply divide remainder power", "float64 float64 -> float64"),
    *_for_sql("round_to_fraction round_to_multiple", "float64 float64 -> float64"),
    *_for_sql("absolute floor ceil sqrt ln log2 log10 exp", "float64 -> float64"),
    *_for_sql("sine", "float64 int64 -> float64"),
    *_for_sql("sign", "float64 -> int64"),
    *_for_sql(
        "add_integers subtract_integers multiply_integers divide_integers round_integer",
        "int64 int64 -> int64",
        refusal=_OVERFLOWS,
    ),
    *_for_sql("absolute_integer", "int64 -> int64", refusal=_OVERFLOWS),
    *_for_sql("unsigned_to_integer", "uint64 -> int64", refusal=_OVERFLOWS),
    *_for_sql("remainder_of_integers", "int64 int64 -> int64"),
    *_for_sql("null_if_zero", "int64 -> int64"),
    *_for_sql("equal less", *_for_both_types("T T -> bool")),
    *_for_sql("both either", "bool bool -> bool"),
    *_for_sql("opposite", "bool -> bool"),
    *_for_sql("choose", *_for_both_types("bool T T -> T")),
    *_for_sql("coalesce least greatest", *_for_both_types("T T -> T")),
    Function("repeat", size=_repeated, for_sql=True),
    Function("is_null", fills=VALUES, for_sql=True),
    *_for_sql("floor_divide", "int64 uint64 int64 -> int64"),
    *_for_sql("utc_offset", "int64 int64[] int64[] -> int64"),
    *_for_sql("year month day hour minute isodow dayofyear week", "int64 -> int64"),
    *_for_sql(
        "integer_within",
        "int64 int64 int64 -> int64",
        refusal=_CANNOT_BE_CAST.format("is out of the type's range"),
    ),
    *_for_sql(
        "float_to_integer",
        "float64 float64 -> int64",
        refusal=_CANNOT_BE_CAST.format("is not whole, or so large that it may have lost digits"),
    ),
    *_for_sql(
        "to_float32",
        "float64 -> float32",
        refusal=_CANNOT_BE_CAST.format("would be infinite as float32"),
    ),
    *_for_sql(
        "to_16_bits",
        "float64 float64 float64 -> float64",
        refusal=_CANNOT_BE_CAST.format("would be infinite in 16 bits"),
    ),
    *_for_sql(
        "midnight", "int64 int64 int64 -> int64", refusal=_CANNOT_BE_CAST.format("is no midnight")
    ),
    # Steps on whole columns.
    Function("lookup", fills=VALUES),
    Function("join", size=_gathered),
    Function("join_text", size=_gathered, is_exact=False, most_elements=_FITS_THE_CACHE),
    Function(
        "join_lists",
        size=_gathered,
        fills=(*NULLABLE, "lengths"),
        is_exact=False,
        most_elements=_FITS_THE_CACHE,
    ),
    Function("hash_bucket", fills=VALUES),
    Function("cross", fills=VALUES),
    Function("lower"),
    Function("strip_punctuation", is_exact=False),
    Function("fill_text", size=_filled_text, fills=VALUES, is_exact=False),
    Function(
        "split",
        size=_pieces,
        fills=(*VALUES, "lengths"),
        is_exact=False,
        most_elements=_FITS_THE_CACHE,
    ),
    Function("count_pieces", fills=VALUES),
    Function("pad", size=_a_row_for_each_sequence, fills=VALUES),
    Function("minhash", size=_a_row_for_each_sequence, fills=VALUES),
    Function("one_hot", size=_a_row_for_each_sequence, fills=VALUES),
    Function("unique", fills=VALUES, is_exact=False, most_elements=_FITS_THE_CACHE),
    # SQL's functions of text and lists.
    *(
        Function(name, for_sql=True)
        for name in ("compare_text", "length", "starts_with", "contains", "convert")
    ),
    *(
        _giving_text(name, _text_from({0: 1}))
        for name in ("substr", "left", "right", "trim", "split_part")
    ),
    _giving_text("if_text", _text_from({1: 1, 2: 1})),
    _giving_text("concat", _text_from({0: 1, 1: 1})),
    _giving_text("replace", _replaced),
    _giving_text(
        "replace_with_column",
        _text_from({0: MOST_REPLACED_GROWTH, 2: MOST_REPLACED_GROWTH}),
        f"of replace would be over {MOST_REPLACED_GROWTH} times as long as its text and the new "
        "one together, which is the limit where the new one is no literal",
    ),
    _giving_text("integer_to_text", _digits),
    _of_lists("list_element", _one_of_each_list),
    _of_lists("list_slice", _same, (*NULLABLE, "lengths")),
    _of_lists("list_contains", _one_of_each_list),
    # What takes columns in, checks them, and hands them out.
    Function("input", fills=()),
    Function("constant", fills=()),
    Function("row_count", fills=()),
    Function("in_every_row", size=_in_every_row, fills=(*NULLABLE, "lengths")),
    Function("load_arrow", fills=("offsets", "nulls", "lengths")),
    Function("mark_nulls", fills=("nulls",)),
    Function("refuse_nulls", fills=()),
    Function("count_values", fills=()),
    Function("count_ids", fills=()),
    Function("copy"),
    Function("row_lengths", size=_a_row_for_each_sequence, fills=VALUES),
    Function("matrix", size=_all_operands, fills=VALUES),
)
FUNCTIONS = {each.name: each for each in _TABLE}
