"""A call as an HTTP request, and its outputs out of the reply."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from tensorops.core import codecs, dtypes
from tensorops.core.codecs import arrow, npy, parameters
from tensorops.core.codecs.body import Body
from tensorops.core.dtypes import Bytes
from tensorops.core.ops import INPUT
from tensorops.core.tensor import Outputs
from tensorops.sdk.transports.base import Request


class Post(NamedTuple):
    path: str
    headers: dict[str, str]
    body: Body


def write_request(request: Request) -> Post:
    op, x = request.op, request.inputs[INPUT]
    query = parameters.write(op)
    if x.lod or x.dtype == dtypes.STRING:
        media_type, body = codecs.ARROW_STREAM, arrow.encode({"input": x})
    else:
        media_type, body = codecs.NPY, npy.encode({"input": x})
        if x.dtype == "bfloat16":
            query["dtype"] = x.dtype
    strings = any(spec.dtype == dtypes.STRING for spec in request.plan.outputs.values())
    headers = {
        "accept": codecs.ARROW_STREAM if strings else codecs.NPY,
        "content-type": media_type,
        "content-length": str(body.nbytes),
    }
    return Post(f"/v1/{op.name}?{urlencode(query)}", headers, body)


def read_outputs(request: Request, headers: Mapping[str, str], body: Bytes) -> Outputs:
    if headers["content-type"] == codecs.ARROW_STREAM:
        return arrow.decode_reply(body)
    names, dtype_names = headers["tensorops-outputs"], headers["tensorops-dtypes"]
    return npy.decode_reply(body, names.split(","), dtype_names.split(","))
