"""The SDK of tensorops: unique, unstack, unfold and hash as a service.

The names below are public, and so is `tensorops.v1`. All other modules may change.
"""

from tensorops.client import AsyncClient, Client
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
from tensorops.ops import Fold, Hash, HashBucket, Stack, Unfold, Unique, Unstack
from tensorops.results import Ragged, UniqueResult

__version__ = "0.1.0"

__all__ = [
    "AsyncClient",
    "Client",
    "DeadlineExceededError",
    "Fold",
    "Hash",
    "HashBucket",
    "InternalError",
    "InvalidArgumentError",
    "InvalidTypeError",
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
