"""Which format a request has, and which its reply gets."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from tensorops.errors import TensorOpsError, TooLargeError, UnsupportedFormatError, quoted
from tensorops.wire import codecs
from tensorops.wire.codecs.body import Body
from tensorops_server.server.admission.refusals import NotAcceptableError

CURL_DEFAULT = "application/x-www-form-urlencoded"
# What HTTP clients send when their user has named no type.
_UNNAMED = ("", CURL_DEFAULT, "application/octet-stream", "text/plain")
KNOWN = ", ".join(codecs.MEDIA_TYPES)

Choices = tuple[tuple[str, ...], ...]
"""The formats that a caller accepts, best first, with those it likes equally together."""


def of_request(content_type: str) -> str | None:
    """None where the body's leading bytes must tell."""
    media_type = content_type.partition(";")[0].strip().lower()
    if media_type in codecs.MEDIA_TYPES:
        return media_type
    if media_type in _UNNAMED:
        return None
    raise UnsupportedFormatError(f"Content-Type {quoted(media_type)} is not one of {KNOWN}")


def acceptable(accept: str) -> Choices:
    """By RFC 9110: a format has the weight of the most specific range that it falls in."""
    return _acceptable(accept[:1024])


@lru_cache(maxsize=256)
def _acceptable(accept: str) -> Choices:
    weights = dict(map(_weighted, (accept.strip(" ,") or "*/*").lower().split(",")))
    wildcard = weights.get("application/*", weights.get("*/*", 0.0))
    ranks = {kind: (weights.get(kind, wildcard), kind in weights) for kind in codecs.REPLY_TYPES}
    in_order = dict.fromkeys(kind for kind in (*weights, *ranks) if kind in ranks)
    choices = tuple(
        tuple(kind for kind in in_order if ranks[kind] == rank)
        for rank in sorted(set(ranks.values()), reverse=True)
        if rank[0] > 0
    )
    if not choices:
        raise NotAcceptableError(
            f"Accept {quoted(accept)} allows none of {', '.join(codecs.REPLY_TYPES)}"
        )
    return choices


def _weighted(item: str) -> tuple[str, float]:
    kind, *parameters = (part.strip() for part in item.split(";"))
    try:
        weight = next((float(each[2:]) for each in parameters if each.startswith("q=")), 1.0)
    except ValueError:
        weight = 1.0
    return kind, weight if weight > 0 else 0.0


@lru_cache(maxsize=256)
def of_reply(choices: Choices, request_format: str, several: bool) -> tuple[str, ...]:
    """The formats to try, in turn. Among equals, the request's own goes first."""
    default = codecs.NPZ if request_format == codecs.NPY and several else request_format
    return tuple(kind for equals in choices for kind in sorted(equals, key=default.__ne__))


def first_that_holds(candidates: Iterable[str], encode: Callable[[str], Body]) -> tuple[str, Body]:
    """The reply in the first format that can hold it, or else the first format's refusal."""
    refusals: list[tuple[type[TensorOpsError], str]] = []
    for media_type in candidates:
        try:
            return media_type, encode(media_type)
        except UnsupportedFormatError as error:
            refusals.append((NotAcceptableError, str(error)))
        except TooLargeError as error:
            refusals.append((TooLargeError, str(error)))
    kind, message = refusals[0]
    raise kind(message)
