"""Each op is declared once, here. Routes, RPCs, flags and the OpenAPI document follow from it."""

from tensorops.core.ops.base import INPUT, Op, Step
from tensorops.core.ops.hashing import Cross, Hash, HashBucket
from tensorops.core.ops.layout import Fold, Stack, Unfold, Unstack
from tensorops.core.ops.lookup import Lookup
from tensorops.core.ops.padding import Pad
from tensorops.core.ops.pipeline import Pipeline
from tensorops.core.ops.steps import STEPS
from tensorops.core.ops.transform import Feature, Transform
from tensorops.core.ops.unique import Unique

__all__ = [
    "INPUT",
    "OPS",
    "STEPS",
    "Cross",
    "Feature",
    "Fold",
    "Hash",
    "HashBucket",
    "Lookup",
    "Op",
    "Pad",
    "Pipeline",
    "Stack",
    "Step",
    "Transform",
    "Unfold",
    "Unique",
    "Unstack",
]

OPS: dict[str, type[Op]] = {**STEPS, Pipeline.name: Pipeline, Transform.name: Transform}
