"""Each op is declared once, here. Routes, RPCs, flags and the OpenAPI document follow from it."""

from typing import Any

from tensorops.core.ops.base import Op
from tensorops.core.ops.hashing import Hash, HashBucket
from tensorops.core.ops.layout import Fold, Stack, Unfold, Unstack
from tensorops.core.ops.pipeline import STEPS, Pipeline
from tensorops.core.ops.unique import Unique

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
