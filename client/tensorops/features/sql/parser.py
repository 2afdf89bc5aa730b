"""From an expression's text to its tree. Only `parse` imports this module, and with it sqlglot."""

import math
from contextlib import suppress

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from tensorops.data import dtypes
from tensorops.errors import InvalidArgumentError, TensorOpsError, quoted
from tensorops.features.sql.table import OVERLOADS
from tensorops.features.sql.tree import (
    AGGREGATES,
    NAIVE_TIME,
    UTC_TIME,
    Call,
    Column,
    Literal,
    Tree,
    columns_of,
    located,
    suggestion,
    time_literal,
    walk,
)

MAX_LENGTH = 10_000
MAX_NESTING = 24
"""Of brackets and CASE, for each of which sqlglot takes some 25 of Python's 1,000 frames."""
MAX_DEPTH = 100

_DUCKDB = Dialect.get_or_raise("duckdb")
_COMPARISONS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
}
_OPERATORS: dict[type, str] = {
    exp.Add: "+",
    exp.Sub: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.IntDiv: "//",
    exp.Mod: "%",
    exp.DPipe: "||",
    exp.And: "and",
    exp.Or: "or",
    **_COMPARISONS,
}
_TESTS = (*_COMPARISONS, exp.Is, exp.In, exp.Between, exp.Not)
_TYPES = {
    "BOOLEAN": "bool",
    "TINYINT": "int8",
    "SMALLINT": "int16",
    "INT": "int32",
    "BIGINT": "int64",
    "UTINYINT": "uint8",
    "USMALLINT": "uint16",
    "UINTEGER": "uint32",
    "UBIGINT": "uint64",
    "REAL": "float32",
    "DOUBLE": "float64",
    "TEXT": dtypes.STRING,
    "DATE": dtypes.DATE,
    "TIMESTAMP": NAIVE_TIME,
    "TIMESTAMPTZ": UTC_TIME,
}
"""By the name that sqlglot writes for each."""
_ARGUMENTS = {
    "if": (3, 3),
    "nullif": (2, 2),
    "coalesce": (1, MAX_LENGTH),
    "least": (1, MAX_LENGTH),
    "greatest": (1, MAX_LENGTH),
    **dict.fromkeys(AGGREGATES, (1, 1)),
    "quantile_disc": (2, 2),
}
"""The fewest and the most, for the functions that the table of overloads does not check."""
_INTERNAL = {"and", "or", "not", "negate", "index", "slice"}
FUNCTIONS = {each.name for each in OVERLOADS if each.name.isidentifier()} - _INTERNAL | {
    *_ARGUMENTS
}

_SYNTAX = {"and", "or", "not", "in", "between", "case", "when", "then", "else", "over", "zone"}
_SYNTAX |= {"cast", "try_cast", "by", "filter", "distinct", "select"}
"""The words that a parenthesis may follow, though they are no function's name."""
_SPLIT_IT = "make a part of it a derived column"
_MARK = "function "
_NESTING = {
    **dict.fromkeys((TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.L_BRACE, TokenType.CASE), 1),
    **dict.fromkeys((TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.R_BRACE, TokenType.END), -1),
}


class Parser:
    """For one expression."""

    def __init__(self, sql: str) -> None:
        self._sql = sql
        self._tokens: list[Token] = []

    def parse(self) -> Tree:
        if len(self._sql) > MAX_LENGTH:
            raise self._mistake(
                MAX_LENGTH, f"it is longer than the limit of {MAX_LENGTH} characters"
            )
        if self._sql.encode(errors="ignore").decode() != self._sql:
            raise self._mistake(0, "it is not valid Unicode")
        try:
            self._tokens = _DUCKDB.tokenize(self._sql)
            self._check_nesting()
            self._mark_functions()
            statements = _DUCKDB.parser().parse_into(exp.Condition, self._tokens, self._sql)
        except TokenError:
            raise self._mistake(len(self._sql) - 1, "a quote or a comment is not closed") from None
        except ParseError as failure:
            raise self._syntax_mistake(failure) from None
        if len(statements) != 1 or statements[0] is None:
            raise self._mistake(0, "it must be one expression, such as fare / miles")
        tree = self._tree(statements[0], 0)
        if not columns_of(tree):
            raise self._mistake(0, 'it reads no column; a text in "double quotes" would name one')
        return tree

    def _mistake(self, at: int, reason: str) -> TensorOpsError:
        return located(InvalidArgumentError(reason), self._sql, at)

    def _syntax_mistake(self, failure: ParseError) -> TensorOpsError:
        if isinstance(failure.__cause__, RecursionError):
            return self._mistake(0, f"it nests too deeply; {_SPLIT_IT}")
        at, found = 0, self._sql
        for error in failure.errors[:1]:
            for token in self._tokens:
                if (token.line, token.col) == (error["line"], error["col"]):
                    at, found = token.start, self._sql[token.start : token.end + 1]
        return self._mistake(at, f"the syntax is wrong near {quoted(found)}")

    def _check_nesting(self) -> None:
        nesting = 0
        for token in self._tokens:
            nesting += _NESTING.get(token.token_type, 0)
            if nesting > MAX_NESTING:
                raise self._mistake(
                    token.start,
                    f"brackets and CASE nest deeper than the limit of {MAX_NESTING}; {_SPLIT_IT}",
                )

    def _mark_functions(self) -> None:
        """sqlglot renames the functions that it knows, and reorders their arguments.

        With a mark before each name it knows none, and leaves every call as it is written.
        """
        tokens = self._tokens
        for before, token, after in zip([None, *tokens], tokens, tokens[1:], strict=False):
            name = token.text.lower()
            is_type = before and before.token_type in (TokenType.ALIAS, TokenType.DCOLON)
            is_name = name.isidentifier() and name not in _SYNTAX and not is_type
            is_call = after.token_type == TokenType.L_PAREN and token.token_type != TokenType.STRING
            if is_name and is_call:
                if name not in FUNCTIONS:
                    reason = f"there is no function {quoted(name)}{suggestion(name, FUNCTIONS)}"
                    raise self._mistake(token.start, reason)
                token.token_type, token.text = TokenType.VAR, _MARK + name

    def _tree(self, node: exp.Expr, depth: int) -> Tree:
        at = self._position(node)
        if depth > MAX_DEPTH:
            raise self._mistake(
                at, f"operations nest deeper than the limit of {MAX_DEPTH}; {_SPLIT_IT}"
            )

        def call(function: str, *operands: exp.Expr) -> Call:
            return Call(function, tuple(self._tree(each, depth + 1) for each in operands), at)

        if isinstance(node, _TESTS) and not isinstance(node, exp.Not):
            self._check_parentheses(node)
        match node:
            case exp.Paren():
                return self._tree(node.this, depth)
            case exp.Column() if _has_only(node, "this") and isinstance(node.this, exp.Identifier):
                return Column(node.name, at)
            case exp.Null():
                return Literal(None, None, at)
            case exp.Boolean():
                return Literal(node.this, "bool", at)
            case exp.Literal() if node.is_string:
                return Literal(node.this, dtypes.STRING, at)
            case exp.Literal():
                return self._number(node.this, at)
            case exp.Neg(this=exp.Literal(is_string=False) as number):
                return self._number(f"-{number.this}", at)
            case exp.Neg():
                return call("negate", node.this)
            case exp.Not():
                return call("not", node.this)
            case exp.Binary() if type(node) in _OPERATORS:
                return call(_OPERATORS[type(node)], node.this, node.expression)
            case exp.Is(expression=exp.Null()):
                is_null = call("is null", node.this)
                return Call("not", (is_null,), at) if node.args.get("negate") else is_null
            case exp.Between() if _has_only(node, "this", "low", "high"):
                return call("between", node.this, node.args["low"], node.args["high"])
            case exp.In() if node.expressions:
                return self._checked_in(call("in", node.this, *node.expressions))
            case exp.Case() if node.this:
                return call("case of", node.this, *_branches(node))
            case exp.Case():
                return call("case", *_branches(node))
            case exp.Cast() if _has_only(node, "this", "to", "safe", "requires_string"):
                return self._cast(node, self._tree(node.this, depth + 1), at)
            case exp.AtTimeZone():
                return call("at time zone", node.this, node.args["zone"])
            case exp.Bracket(expressions=[exp.Slice() as bounds]) if not bounds.args.get("step"):
                first = bounds.this or exp.Literal.number(1)
                return call("slice", node.this, first, bounds.expression or exp.Literal.number(-1))
            case exp.Bracket(expressions=[index]):
                return call("index", node.this, index)
            case exp.Anonymous() if node.name.startswith(_MARK):
                return self._checked_call(node, call(node.name[len(_MARK) :], *node.expressions))
            case exp.Window():
                return self._checked_window(node, self._tree(node.this, depth))
            case exp.Pow():
                raise self._mistake(at, "there is no operator for a power; write pow(x, y)")
        shown = node.sql(_DUCKDB, normalize_functions=False).replace(_MARK, "")
        raise self._mistake(at, f"{quoted(shown)} is outside the SQL that derived columns can use")

    def _position(self, node: exp.Expr) -> int:
        """That of an operator's symbol, or else of the first name or literal inside."""
        symbol = _OPERATORS.get(type(node))
        if symbol and (before := _starts(node.this)):
            last = max(before)
            for token in self._tokens:
                if token.start > last and token.text.lower() == symbol:
                    return token.start
        return min(_starts(node), default=0)

    def _check_parentheses(self, test: exp.Expr) -> None:
        """sqlglot and DuckDB do not agree on the order in `a = b IS NULL`."""
        for operand in test.iter_expressions():
            if isinstance(operand, _TESTS) and operand.arg_key != "expressions":
                reason = "one comparison is the operand of another; put it in parentheses"
                raise self._mistake(self._position(operand), reason)

    def _number(self, text: str, at: int) -> Literal:
        if text.lstrip("-").isdigit():
            if len(text) > 40 or not -(2**63) <= int(text) < 2**63:
                raise self._mistake(at, f"{quoted(text)} is past int64; add .0 to make it a float")
            return Literal(int(text), "int64", at)
        with suppress(ValueError):
            if math.isfinite(float(text)):
                return Literal(float(text), "float64", at)
        raise self._mistake(at, f"{quoted(text)} is not a number that float64 can hold")

    def _cast(self, node: exp.Cast, x: Tree, at: int) -> Tree:
        written = node.to.sql(_DUCKDB)
        if written not in _TYPES:
            raise self._mistake(at, f"there is no cast to {written}, only to {', '.join(_TYPES)}")
        dtype, function = _TYPES[written], "try_cast" if isinstance(node, exp.TryCast) else "cast"
        makes_time = function == "cast" and dtypes.kind(dtype) in dtypes.TEMPORAL
        if makes_time and isinstance(x, Literal) and isinstance(x.value, str):
            return self._time(x.value, dtype, at)
        return Call(function, (x, Literal(dtype, dtypes.STRING, at)), at)

    def _time(self, text: str, dtype: str, at: int) -> Literal:
        try:
            time = time_literal(text, at)
        except TensorOpsError as error:
            raise located(error, self._sql, at) from None
        if (time.dtype, dtype) == (dtypes.DATE, NAIVE_TIME):
            return time_literal(f"{text} 00:00", at)
        if time.dtype != dtype:
            raise self._mistake(
                at, "a DATE has no time of day, a TIMESTAMP no offset, and a TIMESTAMPTZ has both"
            )
        return time

    def _checked_in(self, call: Call) -> Call:
        for choice in call.operands[1:]:
            if not isinstance(choice, Literal):
                raise self._mistake(choice.at, "IN takes only literals; compare with = and OR")
        return call

    def _checked_call(self, node: exp.Anonymous, call: Call) -> Call:
        name, count = call.function, len(call.operands)
        fewest, most = _ARGUMENTS.get(name, (0, MAX_LENGTH))
        if not fewest <= count <= most:
            takes = fewest if fewest == most else f"{fewest} or more"
            raise self._mistake(call.at, f"{name} is given {count} arguments, but takes {takes}")
        if name in AGGREGATES and not isinstance(node.parent, exp.Window):
            hint = {"min": ", or least for one row", "max": ", or greatest for one row"}
            reason = f"write {name}(...) OVER () for a constant from the data of fit"
            raise self._mistake(call.at, reason + hint.get(name, ""))
        return call

    def _checked_window(self, node: exp.Window, call: Tree) -> Call:
        if node.args.get("partition_by"):
            raise self._mistake(
                call.at,
                "PARTITION BY is not supported. Compute the value for each key beforehand, "
                "and join it as one of the set's side tables",
            )
        if not (isinstance(call, Call) and call.function in AGGREGATES):
            raise self._mistake(call.at, f"OVER () goes only with {', '.join(AGGREGATES)}")
        if not _has_only(node, "this", "over"):
            raise self._mistake(call.at, "the window must be empty, as in OVER ()")
        argument, *fractions = call.operands
        if not columns_of(argument):
            raise self._mistake(call.at, f"{call.function} must read a column")
        for inner in walk(argument):
            if isinstance(inner, Call) and inner.function in AGGREGATES:
                raise self._mistake(
                    inner.at, "aggregates do not nest; make this one a derived column"
                )
        for fraction in fractions:
            is_number = isinstance(fraction, Literal) and fraction.dtype in ("int64", "float64")
            if not (is_number and 0 <= fraction.value <= 1):  # type: ignore[union-attr, operator]
                raise self._mistake(fraction.at, "the quantile must be a literal from 0 to 1")
        return call


def _starts(node: exp.Expr) -> list[int]:
    return [each.meta["start"] for each in node.walk() if "start" in each.meta]


def _has_only(node: exp.Expr, *parts: str) -> bool:
    return all(name in parts for name, value in node.args.items() if value)


def _branches(case: exp.Case) -> list[exp.Expr]:
    """Each condition and its result, and last the result for all other rows."""
    pairs = [part for each in case.args["ifs"] for part in (each.this, each.args["true"])]
    return [*pairs, case.args.get("default") or exp.Null()]
