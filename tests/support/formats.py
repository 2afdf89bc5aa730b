"""The wire formats, written and read as a stranger would: with NumPy, pyarrow and json alone."""

import io
import json
import math

import numpy as np
import pyarrow as pa

from tests.support.values import BFLOAT16, STRING, Value, numpy_dtype

NPY = "application/x-npy"
NPZ = "application/x-npz"
STREAM = "application/vnd.apache.arrow.stream"
FILE = "application/vnd.apache.arrow.file"
JSON = "application/json"


def npy(array, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, fixed_width(np.asarray(array)), **options)
    return file.getvalue()


def npz(save=np.savez, /, **arrays):
    file = io.BytesIO()
    save(file, **{name: fixed_width(np.asarray(array)) for name, array in arrays.items()})
    return file.getvalue()


def fixed_width(array):
    return np.array(array.tolist(), str).reshape(array.shape) if array.dtype == STRING else array


def flattened(x):
    levels = {f"input.lod{i}": np.array(level, np.int64) for i, level in enumerate(x.lod)}
    return {"input": x.array, **levels}


def joined(arrays):
    """Arrays by name, the levels of a lod among them, as values."""
    outputs = {}
    for name, array in arrays.items():
        if ".lod" in name:
            outputs[name.partition(".")[0]].lod.append(array.tolist())
        else:
            outputs[name] = Value(array)
    return outputs


def read_numpy(response):
    names = response.headers["tensorops-outputs"].split(",")
    file = io.BytesIO(response.content)
    if response.headers["content-type"] == NPZ:
        archive = np.load(file)
        assert archive.files == names
        arrays = [archive[name] for name in names]
    else:
        arrays = [np.load(file) for _ in names]
        assert not file.read()
    dtypes = response.headers["tensorops-dtypes"].split(",")
    arrays = [
        a.view(BFLOAT16) if d == "bfloat16" else a for a, d in zip(arrays, dtypes, strict=True)
    ]
    return joined(dict(zip(names, arrays, strict=True)))


def ipc(table, file=False, **options):
    sink = io.BytesIO()
    opener = pa.ipc.new_file if file else pa.ipc.new_stream
    with opener(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write(table)
    return sink.getvalue()


def to_arrow(x):
    array, metadata = x.array, {}
    if not array.ndim:
        array, metadata["tensorops.shape"] = array.reshape(1), "[]"
    if array.dtype == BFLOAT16:
        array, metadata["tensorops.dtype"] = array.view(np.uint16), x.dtype
    if array.dtype.kind == "c":
        array, metadata["tensorops.dtype"] = np.stack([array.real, array.imag], -1), x.dtype
    flat = array.reshape(-1)
    column = pa.array(flat.tolist(), pa.string()) if x.dtype == "string" else pa.array(flat)
    if array.ndim > 1:
        kind = pa.fixed_shape_tensor(column.type, array.shape[1:])
        storage = pa.Array.from_buffers(kind.storage_type, len(array), [None], children=[column])
        column = pa.ExtensionArray.from_storage(kind, storage)
    for level in reversed(x.lod):
        column = pa.ListArray.from_arrays(np.cumsum([0, *level]).astype(np.int32), column)
    return pa.table([column], pa.schema([pa.field("x", column.type, metadata=metadata)]))


def read_arrow(data, one_row=False):
    table = (pa.ipc.open_file if data[:6] == b"ARROW1" else pa.ipc.open_stream)(data).read_all()
    table.validate(full=True)
    outputs = {}
    for field, column in zip(table.schema, table.columns, strict=True):
        (column,), lod, metadata = column.chunks, [], field.metadata or {}
        if one_row:
            assert len(column) == 1
            column = column.flatten()
        while pa.types.is_list(column.type):
            lod.append(column.value_lengths().to_pylist())
            column = column.flatten()
        shape = [len(column)]
        if isinstance(column.type, pa.FixedShapeTensorType):
            shape, column = shape + column.type.shape, column.storage.flatten()
        if column.type == pa.string():
            array = np.array(column.to_pylist(), STRING).reshape(shape)
        else:
            array = column.to_numpy(zero_copy_only=False).reshape(shape)
        if dtype := metadata.get(b"tensorops.dtype", b"").decode():
            array = array.view(dtype) if dtype == "bfloat16" else array.view(dtype)[..., 0]
        if metadata.get(b"tensorops.shape") == b"[]":
            array = array.reshape(())
        outputs[field.name] = Value(array, lod)
    return outputs


def strict(item):
    """Ready for `json.dumps`, with non-finite floats as their names."""
    if isinstance(item, dict):
        return {key: strict(each) for key, each in item.items()}
    if isinstance(item, list):
        return [strict(each) for each in item]
    if isinstance(item, complex):
        return strict([item.real, item.imag])
    return json.dumps(item) if isinstance(item, float) and not math.isfinite(item) else item


def to_json(x):
    tensor = {"dtype": x.dtype, "shape": list(x.array.shape), "data": strict(x.array.tolist())}
    return tensor | ({"lod": x.lod} if x.lod else {})


def read_json(data):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    outputs = {}
    for name, tensor in json.loads(data, parse_constant=refuse).items():
        dtype, nested = numpy_dtype(tensor["dtype"]), np.array(tensor["data"], object)
        if tensor["dtype"] == "bfloat16" or dtype.kind in "fc":
            nested = nested.astype(np.float64)
        if dtype.kind == "c" and nested.size:
            nested = nested.view(np.complex128)[..., 0]
        assert nested.shape == tuple(tensor["shape"]) or not nested.size
        assert tensor.get("lod") != []
        outputs[name] = Value(nested.astype(dtype).reshape(tensor["shape"]), tensor.get("lod", []))
    return outputs


def to_raw(array):
    if array.dtype != STRING:
        return array.tobytes()
    encoded = [text.encode() for text in array.reshape(-1).tolist()]
    return np.cumsum([0, *map(len, encoded)]).tobytes() + b"".join(encoded)


def read_raw(data, dtype, shape):
    if dtype != "string":
        return np.frombuffer(data, dtype).reshape(tuple(shape))
    offsets = np.frombuffer(data, np.int64, math.prod(shape) + 1)
    text = data[offsets.nbytes :]
    words = [text[offsets[i] : offsets[i + 1]].decode() for i in range(len(offsets) - 1)]
    return np.array(words, STRING).reshape(tuple(shape))
