"""Each op is declared once, here. Routes, RPCs, flags and the OpenAPI document follow from it."""

from tensorops.core.ops.base import INPUT, Op, Step
from tensorops.core.ops.hashing import Cross, Hash, HashBucket
from tensorops.core.ops.keep import Keep
from tensorops.core.ops.layout import Fold, Stack, Unfold, Unstack
from tensorops.core.ops.lookup import Lookup
from tensorops.core.ops.minhash import MinHash
from tensorops.core.ops.numbers import Bucketize, Clip, FillNull, Log, Standardize
from tensorops.core.ops.padding import Pad
from tensorops.core.ops.pipeline import Pipeline
from tensorops.core.ops.steps import STEPS
from tensorops.core.ops.text import Lower, Split, StripPunctuation
from tensorops.core.ops.transform import Feature, Transform
from tensorops.core.ops.unique import Unique

__all__ = [
    "INPUT",
    "OPS",
    "STEPS",
    "Bucketize",
    "Clip",
    "Cross",
    "Feature",
    "FillNull",
    "Fold",
    "Hash",
    "HashBucket",
    "Keep",
    "Log",
    "Lookup",
    "Lower",
    "MinHash",
    "Op",
    "Pad",
    "Pipeline",
    "Split",
    "Stack",
    "Standardize",
    "Step",
    "StripPunctuation",
    "Transform",
    "Unfold",
    "Unique",
    "Unstack",
]

OPS: dict[str, type[Op]] = {**STEPS, Pipeline.name: Pipeline, Transform.name: Transform}
