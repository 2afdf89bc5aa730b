"""Which format a request has, and which its reply gets."""

from functools import lru_cache

from tensorops.core import codecs
from tensorops.core.errors import UnsupportedFormatError, quoted
from tensorops_server.engine.refusals import NotAcceptableError

CURL_DEFAULT = "application/x-www-form-urlencoded"
# What HTTP clients send when their user has named no type.
_UNNAMED = ("", CURL_DEFAULT, "application/octet-stream", "text/plain")
KNOWN = ", ".join(codecs.MEDIA_TYPES)


def of_request(content_type: str) -> str | None:
    """None where the body's leading bytes must tell."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in codecs.MEDIA_TYPES:
        return media_type
    if media_type in _UNNAMED:
        return None
    raise UnsupportedFormatError(f"Content-Type {quoted(media_type)} is not one of {KNOWN}")


def acceptable(accept: str) -> tuple[str, ...]:
    """The formats that the caller likes best, by RFC 9110: the most specific range counts."""
    return _acceptable(accept[:1024])


@lru_cache(maxsize=256)
def _acceptable(accept: str) -> tuple[str, ...]:
    weights = dict(map(_weighted, (accept.strip() or "*/*").lower().split(",")))
    wildcard = weights.get("application/*", weights.get("*/*", 0.0))
    ranks = {kind: (weights.get(kind, wildcard), kind in weights) for kind in codecs.MEDIA_TYPES}
    best = max(ranks.values())
    if best[0] <= 0:
        raise NotAcceptableError(f"Accept {quoted(accept)} allows none of {KNOWN}")
    listed = [kind for kind in weights if kind in ranks]
    return tuple(kind for kind in dict.fromkeys([*listed, *ranks]) if ranks[kind] == best)


def _weighted(item: str) -> tuple[str, float]:
    kind, *parameters = (part.strip() for part in item.split(";"))
    try:
        weight = next((float(each[2:]) for each in parameters if each.startswith("q=")), 1.0)
    except ValueError:
        weight = 1.0
    return kind, weight if weight > 0 else 0.0


def of_reply(choices: tuple[str, ...], request_format: str, arrays: int) -> str:
    default = codecs.NPZ if request_format == codecs.NPY and arrays > 1 else request_format
    return default if default in choices else choices[0]
