"""Bearer tokens."""

import hashlib
import hmac
import logging
import re
import time

from tensorops.errors import InvalidArgumentError, UnauthenticatedError
from tensorops_server.settings import Settings

log = logging.getLogger(__name__)

_REREAD_SECONDS = 1.0


class Tokens:
    def __init__(self, settings: Settings) -> None:
        self._file = settings.token_file
        self._fixed = [] if settings.token is None else [settings.token.get_secret_value().strip()]
        self.required = bool(self._file or self._fixed)
        self._digests = self._read()
        self._read_at = time.monotonic()
        if self.required and not self._digests:
            raise InvalidArgumentError(f"the token file {self._file} holds no token")

    def check(self, authorization: str | None) -> None:
        if not self.required:
            return
        if self._file and time.monotonic() - self._read_at > _REREAD_SECONDS:
            self._read_at = time.monotonic()
            try:
                self._digests = self._read()
            except InvalidArgumentError as error:
                log.warning("keeping the earlier tokens", extra={"detail": str(error)})
        scheme, _, token = (authorization or "").partition(" ")
        if scheme.lower() != "bearer":
            raise UnauthenticatedError("a token is needed, as 'Authorization: Bearer <token>'")
        # Digests have one length, and all are compared, so the time taken tells nothing.
        offered = _digest(token.strip())
        if not sum(hmac.compare_digest(offered, known) for known in self._digests):
            raise UnauthenticatedError("the token is not accepted")

    def _read(self) -> list[bytes]:
        try:
            text = self._file.read_text(encoding="utf-8-sig") if self._file else ""
        except (OSError, UnicodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise InvalidArgumentError(f"cannot read {self._file}: {reason}") from None
        lines = [line.strip() for line in text.splitlines()]
        tokens = self._fixed + [line for line in lines if line and not line.startswith("#")]
        if not all(re.fullmatch(r"[!-~]+", token) for token in tokens):
            raise InvalidArgumentError("a token must be printable ASCII, without spaces")
        return [_digest(token) for token in tokens]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
