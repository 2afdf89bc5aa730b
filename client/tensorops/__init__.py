"""The SDK of tensorops, which turns raw rows into a model's input: clients, steps, feature sets.

The names below are public, and so is `tensorops.v1`. All other modules may change.
"""

from tensorops.errors import (
    DeadlineExceededError,
    InternalError,
    InvalidArgumentError,
    InvalidTypeError,
    TensorOpsError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    UnsupportedFormatError,
)
from tensorops.features.conversion.input import Input
from tensorops.features.feature_set import FeatureSet
from tensorops.features.side_tables import SideTable
from tensorops.ops import (
    Bucketize,
    Clip,
    Cross,
    Feature,
    FillNull,
    Fold,
    Hash,
    HashBucket,
    Join,
    Log,
    Lookup,
    Lower,
    MinHash,
    OneHot,
    Pad,
    Split,
    Stack,
    Standardize,
    StripPunctuation,
    Unfold,
    Unique,
    Unstack,
)
from tensorops.sdk.client import AsyncClient, Client
from tensorops.sdk.ragged import Ragged
from tensorops.sdk.results import UniqueResult

__version__ = "0.3.0"

__all__ = [
    "AsyncClient",
    "Bucketize",
    "Client",
    "Clip",
    "Cross",
    "DeadlineExceededError",
    "Feature",
    "FeatureSet",
    "FillNull",
    "Fold",
    "Hash",
    "HashBucket",
    "Input",
    "InternalError",
    "InvalidArgumentError",
    "InvalidTypeError",
    "Join",
    "Log",
    "Lookup",
    "Lower",
    "MinHash",
    "OneHot",
    "Pad",
    "Ragged",
    "SideTable",
    "Split",
    "Stack",
    "Standardize",
    "StripPunctuation",
    "TensorOpsError",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "Unfold",
    "Unique",
    "UniqueResult",
    "Unstack",
    "UnsupportedFormatError",
]
