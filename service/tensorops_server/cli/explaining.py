"""`tensorops explain`: what becomes of one row."""

import json
import os
from argparse import Namespace
from itertools import groupby, islice
from typing import Any

import numpy as np

from tensorops.data import dtypes, objects
from tensorops.data.tensor import Tensor
from tensorops.errors import TensorOpsError
from tensorops.features.feature_set import FeatureSet
from tensorops.features.sql.compute import Compute
from tensorops_server.cli.terminal import call_text, on_one_line, print_table
from tensorops_server.engine.programs.explaining import Explainer, Point

_HEADERS = {
    "inputs": ["input", "type", "value"],
    "derived": ["derived", "step", "value"],
    "features": ["feature", "step", "value"],
    "labels": ["label", "step", "value"],
}


def explain(given: Namespace) -> None:
    fitted = FeatureSet.load(given.version)
    explainer = Explainer(fitted, os.fsencode(given.row))
    for section, points in groupby(explainer.points(), lambda point: point.section):
        rows, last_name = [], None
        for point in points:
            name = "" if point.name == last_name else point.name
            rows.append([name, _step(point, fitted), _result(point)])
            last_name = point.name
        print_table(_HEADERS[section], rows)
    try:
        outputs = explainer.call()
    except TensorOpsError as error:
        raise error.within("a call would be refused") from None
    print_table(["output", "value"], [[name, _text(x)] for name, x in outputs.items()])


def _step(point: Point, fitted: FeatureSet) -> str:
    if point.step is None:
        return fitted.inputs[point.name]
    if isinstance(point.step, Compute):
        return on_one_line(point.step.sql)
    return call_text(point.step.name, point.step.given())


def _result(point: Point) -> str:
    if point.result is None:
        return "not reached"
    if isinstance(point.result, TensorOpsError):
        return f"REFUSED: {point.result}"
    first, *others = point.result
    further = (f"{name} {_text(point.result[name])}" for name in others)
    return "; ".join([_text(point.result[first]), *further])


def _text(x: Tensor) -> str:
    """All of its values with all their digits, without the brackets around the one row."""
    if x.dtype in dtypes.REAL:
        elements = [str(each).lower() for each in x.data.flat]
    else:
        elements = objects.to_text(x, 0, x.data.size)
    if x.dtype in (dtypes.STRING, dtypes.BYTES):
        elements = [json.dumps(each, ensure_ascii=False) for each in elements]
    texts = np.array(elements, object).reshape(x.shape)
    if x.nulls is not None:
        texts[x.nulls] = "null"
    rows = np.atleast_1d(texts).tolist()
    for lengths in reversed(x.lod):
        remaining = iter(rows)
        rows = [list(islice(remaining, length)) for length in lengths]
    return _bracketed(rows[0] if len(rows) == 1 else rows)


def _bracketed(nested: str | list[Any]) -> str:
    return nested if isinstance(nested, str) else f"[{', '.join(map(_bracketed, nested))}]"
