"""The SDK of tensorops: unique, unstack, unfold and hash as a service.

The names below are public, and so is `tensorops.v1`. All other modules may change.
"""

from tensorops.core.errors import (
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
from tensorops.core.ops import (
    Cross,
    Feature,
    Fold,
    Hash,
    HashBucket,
    Lookup,
    Pad,
    Stack,
    Unfold,
    Unique,
    Unstack,
)
from tensorops.sdk.client import AsyncClient, Client
from tensorops.sdk.ragged import Ragged
from tensorops.sdk.results import UniqueResult

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "Client",
    "Cross",
    "DeadlineExceededError",
    "Feature",
    "Fold",
    "Hash",
    "HashBucket",
    "InternalError",
    "InvalidArgumentError",
    "InvalidTypeError",
    "Lookup",
    "Pad",
    "Ragged",
    "Stack",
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
