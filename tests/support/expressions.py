"""Runs SQL expressions straight on the executor, with no feature set around them."""

import numpy as np

from tensorops.data import dtypes
from tensorops.data.tensor import Tensor
from tensorops.features.sql import lowering
from tensorops.features.sql.expression import parse
from tensorops.features.sql.scope import Scope
from tests.engine.test_executor import compiled


def column(values, dtype):
    """None is a null, and a time is the count of its units."""
    data = np.array([0 if each is None else each for each in values], dtypes.storage(dtype))
    return Tensor(data, dtype).with_nulls(np.array([each is None for each in values]))


def compile_expressions(expressions, columns, zones=None):
    def graph_of(graph, wanted, *inputs):
        scope = Scope(graph, inputs[0], {} if zones is None else zones)
        for sql in expressions:
            nodes = dict(zip(columns, inputs, strict=True))
            wanted.add(sql, lowering.lower(scope, sql, parse(sql), nodes), with_nulls=True)

    return compiled(graph_of, **columns)


def evaluate(sql, zones=None, **columns):
    """A value for each row, as `column` takes them."""
    code, batch = compile_expressions([sql], columns, zones)
    (result,) = code.run(batch).values()
    nulls = np.zeros(result.data.size, bool) if result.nulls is None else result.nulls
    return [None if null else x for x, null in zip(result.data.tolist(), nulls, strict=True)]
