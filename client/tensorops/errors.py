"""Every way in which a call can fail. The server raises the same classes that the SDK does."""

import reprlib
from typing import ClassVar, Self


class TensorOpsError(Exception):
    """Base of all errors. `code` is stable; the message is for people."""

    code: ClassVar[str] = "internal"
    request_id: str | None = None
    """Finds the call in the server's log. None if the call was refused before it was sent."""

    def within(self, context: str) -> Self:
        """Put `context` before the message, unless it is already there."""
        if not str(self).startswith(f"{context}: "):
            self.args = (f"{context}: {self}",)
        return self


class InvalidArgumentError(TensorOpsError, ValueError):
    """A value breaks a rule of the op, or the request is malformed."""

    code = "invalid_argument"


class InvalidTypeError(TensorOpsError, TypeError):
    """A dtype, a parameter's type or the input's type is wrong."""

    code = "invalid_type"


class UnsupportedFormatError(TensorOpsError):
    """The request's format is unknown, or the reply's cannot hold the result."""

    code = "unsupported_format"


class TooLargeError(TensorOpsError):
    """The call is past one of the server's limits. Repeating it will not help."""

    code = "too_large"


class UnauthenticatedError(TensorOpsError):
    """The token is missing or wrong, or a TLS certificate was not accepted."""

    code = "unauthenticated"


class UnavailableError(TensorOpsError):
    """The server is overloaded, draining or unreachable. Safe to retry."""

    code = "unavailable"
    retry_after: float = 0.0
    """Seconds that the server asked the caller to wait."""


class DeadlineExceededError(TensorOpsError, TimeoutError):
    """The call ran out of time."""

    code = "deadline_exceeded"


class InternalError(TensorOpsError):
    """A fault in the server. Its log has the details, under the request id."""

    code = "internal"


BY_CODE = {kind.code: kind for kind in TensorOpsError.__subclasses__()}

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60


def quoted(value: object) -> str:
    """A caller's value as it may stand in a message: escaped, and cut short."""
    return _short.repr(value)
