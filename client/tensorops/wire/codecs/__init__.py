"""The formats in which tensors travel, by media type."""

import re
from collections.abc import Mapping

from tensorops.data.dtypes import Bytes
from tensorops.data.tensor import Tensor
from tensorops.ops import Op
from tensorops.wire.codecs import arrow, json_writing, npy, npz, safetensors
from tensorops.wire.codecs.body import Body
from tensorops.wire.tables import selection

NPY = "application/x-npy"
NPZ = "application/x-npz"
ARROW_STREAM = "application/vnd.apache.arrow.stream"
ARROW_FILE = "application/vnd.apache.arrow.file"
JSON = "application/json"
MEDIA_TYPES = (NPY, NPZ, ARROW_STREAM, ARROW_FILE, JSON)
SAFETENSORS = "application/x-safetensors"
REPLY_TYPES = (*MEDIA_TYPES, SAFETENSORS)

BINARY_DECODERS = {
    NPY: npy.decode,
    NPZ: npz.decode,
    ARROW_STREAM: arrow.decode,
    ARROW_FILE: arrow.decode,
}
_ENCODERS = {NPY: npy.encode, NPZ: npz.encode, SAFETENSORS: safetensors.encode}

_MAGIC = {
    npy.MAGIC: NPY,
    npz.MAGIC: NPZ,
    arrow.FILE_MAGIC: ARROW_FILE,
    arrow.STREAM_MAGIC: ARROW_STREAM,
}
# White space and byte order marks may come before the first bracket.
_JSON_START = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*[{\[]")


def sniff(body: Bytes) -> str | None:
    """The format that a body's leading bytes name."""
    start = body[:1024].tobytes()
    for magic, media_type in _MAGIC.items():
        if start.startswith(magic):
            return media_type
    return JSON if _JSON_START.match(start) else None


def encode(
    media_type: str, op: Op, outputs: Mapping[str, Tensor], int64_as_string: bool = False
) -> Body:
    """The outputs of `op` in a format."""
    if media_type in (ARROW_STREAM, ARROW_FILE):
        one_row = not (op.shares_rows and selection.have_equal_rows(outputs))
        return arrow.encode(outputs, one_row=one_row, file=media_type == ARROW_FILE)
    if media_type == JSON:
        return json_writing.encode(outputs, int64_as_string)
    return _ENCODERS[media_type](outputs)
