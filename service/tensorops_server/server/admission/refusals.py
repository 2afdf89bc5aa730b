"""What the server says of a refusal beyond its code. The SDK sees only the base classes."""

from tensorops.errors import InvalidArgumentError, UnsupportedFormatError

RETRY_AFTER_SECONDS = 1


class NotFoundError(InvalidArgumentError):
    """The call names something that is not served. Each protocol has a status for that."""


class NotAcceptableError(UnsupportedFormatError):
    """It is the reply's format that will not do, not the request's."""
