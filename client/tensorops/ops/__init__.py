"""Each op is declared once, here. Routes, RPCs, flags and the OpenAPI document follow from it."""

from typing import Any

from tensorops.ops.base import Op
from tensorops.ops.hashing import Hash, HashBucket
from tensorops.ops.layout import Fold, Stack, Unfold, Unstack
from tensorops.ops.pipeline import STEPS, Pipeline
from tensorops.ops.unique import Unique

__all__ = [
    "OPS",
    "STEPS",
    "Fold",
    "Hash",
    "HashBucket",
    "Op",
    "Pipeline",
    "Stack",
    "Unfold",
    "Unique",
    "Unstack",
]

OPS: dict[str, type[Op[Any]]] = {**STEPS, Pipeline.name: Pipeline}
