"""A call as an HTTP request, and its outputs out of the reply."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from tensorops.core import codecs, dtypes
from tensorops.core.calls import Request
from tensorops.core.codecs import arrow, npy, parameters, safetensors
from tensorops.core.codecs.body import Body
from tensorops.core.dtypes import Bytes
from tensorops.core.ops import INPUT, Op
from tensorops.core.tensor import Outputs, Tensor

_MOST_QUERY_BYTES = 4096
# The server takes the first that can hold the outputs.
_ACCEPT = f"{codecs.SAFETENSORS}, {codecs.ARROW_STREAM};q=0.5"


class Post(NamedTuple):
    path: str
    headers: dict[str, str]
    body: Body


def write_request(request: Request) -> Post:
    path, metadata = request.op.derived(_parameters)
    if request.op.takes_table:
        media_type, body = codecs.ARROW_STREAM, arrow.encode_table(request.inputs, metadata)
    elif not metadata and _is_plain(x := request.inputs[INPUT]):
        media_type, body = codecs.NPY, npy.file(x)
        if x.dtype == "bfloat16":
            path += f"{'&' * (not path.endswith('?'))}dtype={x.dtype}"
    else:
        media_type, body = codecs.ARROW_STREAM, arrow.encode(request.inputs, metadata=metadata)
    headers = {
        "accept": _ACCEPT,
        "content-type": media_type,
        "content-length": str(body.nbytes),
    }
    return Post(path, headers, body)


def _parameters(op: Op) -> tuple[str, Mapping[str, str]]:
    """The path with its query, and Arrow's metadata for parameters that may outgrow a URL."""
    texts, path = parameters.write(op), f"/v1/{op.name}?"
    if op.takes_table or len(urlencode(texts)) > _MOST_QUERY_BYTES:
        return path, {arrow.PARAMETER_PREFIX + name: text for name, text in texts.items()}
    return path + urlencode(texts), {}


def _is_plain(x: Tensor) -> bool:
    """Whether a .npy holds it as it lies in memory."""
    return x.dtype in dtypes.NUMPY and x.nulls is None and not x.lod


def read_outputs(request: Request, headers: Mapping[str, str], body: Bytes) -> Outputs:
    if headers["content-type"] == codecs.ARROW_STREAM:
        return arrow.decode_reply(body)
    if headers["content-type"] != codecs.SAFETENSORS:
        raise ValueError("the reply is in a format that was not asked for")
    try:
        return safetensors.decode_reply(body)
    except (TypeError, AttributeError) as error:
        raise ValueError("the reply is malformed") from error
