"""A call as an HTTP request, and its outputs out of the reply."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlencode

from tensorops.core import codecs, dtypes
from tensorops.core.calls import Request
from tensorops.core.codecs import arrow, npy, parameters
from tensorops.core.codecs.body import Body
from tensorops.core.dtypes import Bytes
from tensorops.core.ops import INPUT, Op
from tensorops.core.tensor import Outputs, Spec, join_lod


class Post(NamedTuple):
    path: str
    headers: dict[str, str]
    body: Body


def write_request(request: Request) -> Post:
    path, metadata = request.op.derived(_parameters)
    if request.op.takes_table:
        media_type, body = codecs.ARROW_STREAM, arrow.encode_table(request.inputs, metadata)
    elif (x := request.inputs[INPUT]).dtype in dtypes.NUMPY and x.nulls is None and not x.lod:
        media_type, body = codecs.NPY, npy.file(x)
        if x.dtype == "bfloat16":
            path += f"{'&' * (not path.endswith('?'))}dtype={x.dtype}"
    else:
        media_type, body = codecs.ARROW_STREAM, arrow.encode(request.inputs)
    plain = all(map(_is_plain, request.plan.outputs.values()))
    headers = {
        "accept": codecs.NPY if plain else codecs.ARROW_STREAM,
        "content-type": media_type,
        "content-length": str(body.nbytes),
    }
    return Post(path, headers, body)


def _parameters(op: Op) -> tuple[str, Mapping[str, str]]:
    """The path with its query, and the metadata of a table, whose parameters can outgrow a URL."""
    texts, path = parameters.write(op), f"/v1/{op.name}?"
    if op.takes_table:
        return path, {arrow.PARAMETER_PREFIX + name: text for name, text in texts.items()}
    return path + urlencode(texts), {}


def _is_plain(spec: Spec) -> bool:
    """Whether a .npy holds it as it lies in memory."""
    return spec.dtype in dtypes.NUMPY and not spec.has_nulls


def read_outputs(request: Request, headers: Mapping[str, str], body: Bytes) -> Outputs:
    if headers["content-type"] == codecs.ARROW_STREAM:
        return arrow.decode_reply(body)
    if headers["content-type"] != codecs.NPY:
        raise ValueError("the reply is in a format that was not asked for")
    # By the plan, since a reply of many arrays does not list them.
    arrays: dict[str, str | None] = {}
    for name, spec in request.plan.outputs.items():
        arrays[name] = spec.dtype if spec.dtype == "bfloat16" else None
        for depth in range(len(spec.lod)):
            arrays[f"{name}.lod{depth}"] = None
    flat = npy.decode_reply(body, list(arrays), list(arrays.values()))
    return flat if len(flat) == len(request.plan.outputs) else join_lod(flat)
