"""hash, hash_bucket and cross of numbers."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Outputs, Tensor
from tensorops.ops import Cross, Hash, HashBucket
from tensorops_server.engine.hash_constants import (
    CROSS_SEED,
    INFINITY_BITS,
    SPARK_NAN,
    SPARK_SEED,
)
from tensorops_server.engine.torch import fusion, transfer
from tensorops_server.engine.torch import hash_functions as functions
from tensorops_server.engine.torch.hash_functions import Words


def _can_fuse(x: Tensor) -> bool:
    """The fused kernel reads rows in 32-bit words."""
    return dtypes.NUMPY[x.dtype].itemsize >= 4


def rows_are_too_long(x: Tensor, device: torch.device) -> bool:
    """Without the fused kernel, every 32 bytes of a row cost a turn of a Python loop."""
    fused = _can_fuse(x) and fusion.hash_rows_on(device)
    return not fused and Hash.rows(x.shape)[1] * x.data.itemsize > 64 << 10


def hash_rows(op: Hash, x: Tensor) -> Outputs:
    shape, length = op.rows(x.shape)
    rows = x.data.reshape(math.prod(shape), length)
    if not len(rows):
        buckets = rows.new_empty((0, op.num_hash), dtype=torch.int64)
    elif _can_fuse(x) and (fused := fusion.hash_rows_on(rows.device)):
        buckets = fused(rows, op.num_hash, op.mod_by)
    else:
        seeds = torch.arange(op.num_hash, device=rows.device)
        buckets = functions.unsigned_modulo(functions.xxh64(rows, seeds), op.mod_by)
    return {"buckets": Tensor(buckets.reshape(*shape, op.num_hash, 1), "int64", x.lod)}


def hash_bucket(op: HashBucket, x: Tensor) -> Outputs:
    flat, count = x.data.reshape(-1), op.mod_by - op.masks
    if op.scheme == "tensorflow":
        text = functions.decimal(flat, x.dtype)
        h = functions.siphash24(*text, op.key) if op.key else functions.fingerprint64(*text)
        buckets = functions.unsigned_modulo(h, count)
    elif op.scheme == "iceberg":
        words = functions.widened(flat, x.dtype)
        buckets = (functions.murmur3(words, torch.zeros_like(words)) & 0x7FFF_FFFF).fmod(count)
    elif op.scheme in ("spark_hash", "spark_xxhash64"):
        buckets = _spark(op.scheme, [x], count)
    else:  # The others take only text, so all that is here is null.
        buckets = torch.zeros_like(flat, dtype=torch.int64)
    if op.masks:
        buckets = _masked(buckets, [x])
    if isinstance(op.mask_value, int) and x.dtype in dtypes.INTEGERS:
        limits = np.iinfo(x.dtype)
        if limits.min <= op.mask_value <= limits.max:
            bits = np.array(op.mask_value, x.dtype).view(f"i{flat.itemsize}")
            buckets = buckets.masked_fill(flat == int(bits), 0)
    outputs = {"buckets": Tensor(buckets.reshape(x.shape), "int64", x.lod)}
    if op.return_signs:
        outputs["signs"] = Tensor(torch.ones_like(x.data, dtype=torch.int8), "int8", x.lod)
    return outputs


def cross(op: Cross, *columns: Tensor) -> Outputs:
    count = op.mod_by - op.mask
    if op.scheme == "tensorflow":
        h = _filled(columns[0], CROSS_SEED)
        for x in columns:
            h = functions.fingerprint_cat(h, functions.widened(x.data.reshape(-1), x.dtype))
        buckets = functions.unsigned_modulo(h, count)
    else:
        buckets = _spark(op.scheme, columns, count)
    buckets = _masked(buckets, columns) if op.mask else buckets
    return {"buckets": Tensor(buckets.reshape(columns[0].shape), "int64")}


def _filled(x: Tensor, seed: int) -> Words:
    return torch.full((x.data.numel(),), seed, device=x.data.device)


def _on_device(nulls: Array, device: torch.device) -> torch.Tensor:
    return transfer.upload(nulls.reshape(-1), device).bool()


def _masked(buckets: Words, columns: Sequence[Tensor]) -> Words:
    buckets = buckets + 1
    for x in columns:
        if x.nulls is not None:
            buckets.masked_fill_(_on_device(x.nulls, buckets.device), 0)
    return buckets


def _spark(scheme: str, columns: Sequence[Tensor], count: int) -> Words:
    h = _filled(columns[0], SPARK_SEED)
    for x in columns:
        bits = x.data.reshape(-1)
        if x.dtype in SPARK_NAN:
            magnitude = bits & torch.iinfo(bits.dtype).max
            bits = bits.masked_fill(magnitude == 0, 0)
            bits.masked_fill_(magnitude > INFINITY_BITS[x.dtype], SPARK_NAN[x.dtype])
        bits = bits if bits.itemsize == 8 else bits.int()
        if scheme == "spark_hash":
            new = functions.murmur3(bits, h)
        else:
            new = functions.xxh64(bits[:, None], h[:, None])[:, 0]
        h = new if x.nulls is None else h.where(_on_device(x.nulls, h.device), new)
    rest = h.fmod(count)
    return rest + (rest < 0) * count
