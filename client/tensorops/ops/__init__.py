"""Each op is declared once, here. Routes, RPCs, flags and the OpenAPI document follow from it."""

from tensorops.ops.base import INPUT, Op, Step
from tensorops.ops.hashing import Cross, Hash, HashBucket
from tensorops.ops.join import Join
from tensorops.ops.keep import Keep
from tensorops.ops.layout import Fold, Stack, Unfold, Unstack
from tensorops.ops.lookup import Lookup
from tensorops.ops.minhash import MinHash
from tensorops.ops.numbers import Bucketize, Clip, FillNull, Log, Standardize
from tensorops.ops.one_hot import OneHot
from tensorops.ops.padding import Pad
from tensorops.ops.pipeline import Pipeline
from tensorops.ops.steps import STEPS
from tensorops.ops.text import Lower, Split, StripPunctuation
from tensorops.ops.transform import Feature, Transform
from tensorops.ops.unique import Unique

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
    "Join",
    "Keep",
    "Log",
    "Lookup",
    "Lower",
    "MinHash",
    "OneHot",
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
