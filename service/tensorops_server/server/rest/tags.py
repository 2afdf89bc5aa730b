"""Giving a request's tag back, so that its caller can tell that the reply is its own.

`X-Request-Id` cannot do this, since proxies replace it.
"""

import re
from collections.abc import Mapping

_TAG = re.compile(r"[A-Za-z0-9._:=-]{1,128}")


def echoed(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    tag = headers.get("tensorops-tag")
    return [("tensorops-tag", tag)] if tag and _TAG.fullmatch(tag) else []
