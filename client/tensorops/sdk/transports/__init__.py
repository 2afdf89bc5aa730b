"""Choosing a transport from a URL. Each is imported when it is used, since they are large."""

import os
import re
from dataclasses import replace
from urllib.parse import urlsplit

from tensorops.core.calls import AsyncTransport, Transport
from tensorops.core.errors import InvalidArgumentError, InvalidTypeError, quoted
from tensorops.sdk.transports.base import Endpoint


def connect(endpoint: Endpoint) -> Transport:
    if (endpoint := _checked(endpoint)).is_grpc:
        from tensorops.sdk.transports.grpc import GrpcTransport

        return GrpcTransport(endpoint)
    from tensorops.sdk.transports.http import HttpTransport

    return HttpTransport(endpoint)


def connect_async(endpoint: Endpoint) -> AsyncTransport:
    if (endpoint := _checked(endpoint)).is_grpc:
        from tensorops.sdk.transports.grpc import AsyncGrpcTransport

        return AsyncGrpcTransport(endpoint)
    from tensorops.sdk.transports.http import AsyncHttpTransport

    return AsyncHttpTransport(endpoint)


def _checked(endpoint: Endpoint) -> Endpoint:
    """With absolute paths, since a copy of the client may run in another folder."""
    if not isinstance(endpoint.url, str) or not isinstance(endpoint.token, str | None):
        raise InvalidTypeError("url and token must be strings")
    if not _is_usable(endpoint.url):
        raise InvalidArgumentError(
            f"url={quoted(endpoint.url)} must be http://, https://, grpc:// or grpcs://, "
            "then host:port; or http+unix:// or grpc+unix://, then an absolute path"
        )
    if endpoint.token and not re.fullmatch(r"[!-~]+", endpoint.token):
        raise InvalidArgumentError("token must be printable ASCII, without spaces or line breaks")
    for name in ("ca_file", "cert_file", "key_file"):
        if (path := getattr(endpoint, name)) is None:
            continue
        if not isinstance(path, str | os.PathLike):
            raise InvalidTypeError(f"{name}={quoted(path)} must be a path")
        if not endpoint.is_secure:
            raise InvalidArgumentError(f"{name} needs an https:// or grpcs:// url")
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise InvalidArgumentError(f"{name}={os.fspath(path)!r} is not a readable file")
    if endpoint.key_file and not endpoint.cert_file:
        raise InvalidArgumentError("key_file needs cert_file")
    files = (endpoint.ca_file, endpoint.cert_file, endpoint.key_file)
    ca, cert, key = (os.path.abspath(file) if file else None for file in files)
    return replace(endpoint, ca_file=ca, cert_file=cert, key_file=key)


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http+unix", "grpc+unix"):
            return parts.path.startswith("/") and not parts.netloc and "%00" not in parts.path
        host = (parts.hostname or "").encode("idna")
        known = parts.scheme in ("http", "https", "grpc", "grpcs")
        return known and bool(re.fullmatch(rb"[!-~]+", host)) and parts.port != 0
    except ValueError:
        return False
