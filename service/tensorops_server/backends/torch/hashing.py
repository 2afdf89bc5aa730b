"""hash and hash_bucket in int64 arithmetic, which wraps just as unsigned arithmetic does."""

import math

import torch

from tensorops.core.ops import Hash, HashBucket
from tensorops.core.tensor import Outputs, Tensor
from tensorops_server.backends import hash_constants
from tensorops_server.backends.hash_constants import SPARK_SEED
from tensorops_server.backends.torch import fusion

Words = torch.Tensor


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


P1, P2, P3, P4, P5 = map(_signed, hash_constants.XXH64)
K0, K1, K2 = map(_signed, hash_constants.FARM)
C1, C2, C3, C4, C5 = hash_constants.MURMUR
_LOW_32 = 0xFFFF_FFFF


def rows_are_too_long(x: Tensor, device: torch.device) -> bool:
    """Without the fused kernel, every 32 bytes of a row cost a turn of a Python loop."""
    fused = fusion.hash_rows_on(device)
    return not fused and math.prod(x.shape[1:]) * x.data.itemsize > 64 << 10


def hash_rows(op: Hash, x: Tensor) -> Outputs:
    rows = x.data.reshape(x.shape[0], math.prod(x.shape[1:]))
    if not len(rows):
        buckets = rows.new_empty((0, op.num_hash), dtype=torch.int64)
    elif fused := fusion.hash_rows_on(rows.device):
        buckets = fused(rows, op.num_hash, op.mod_by)
    else:
        seeds = torch.arange(op.num_hash, device=rows.device)
        buckets = _unsigned_modulo(_xxh64(rows, seeds), op.mod_by)
    return {"buckets": Tensor(buckets[..., None], "int64", x.lod)}


def hash_bucket(op: HashBucket, x: Tensor) -> Outputs:
    flat = x.data.reshape(-1)
    if op.scheme == "sklearn":  # It takes only strings, so there is no element.
        signs = {"signs": Tensor(x.data.char(), "int8", x.lod)} if op.return_signs else {}
        return {"buckets": Tensor(x.data.clone(), "int64", x.lod), **signs}
    if op.scheme == "tensorflow":
        buckets = _unsigned_modulo(_fingerprint64(*_decimal(flat, x.dtype)), op.mod_by)
    else:
        rows = (flat if x.dtype == "int64" else flat.int())[:, None]
        seed = torch.tensor([SPARK_SEED], device=flat.device)
        signed = _murmur3(rows) if op.scheme == "spark_hash" else _xxh64(rows, seed)
        rest = signed.fmod(op.mod_by)
        buckets = rest + (rest < 0) * op.mod_by
    return {"buckets": Tensor(buckets.reshape(x.shape), "int64", x.lod)}


def _shift(words: Words, count: int) -> Words:
    """Right, without the sign."""
    return words >> count & (1 << 64 - count) - 1


def _rotate(words: Words, count: int) -> Words:
    return words << count | _shift(words, 64 - count)


def _unsigned_modulo(words: Words, divisor: int) -> Words:
    half = _shift(words, 1).fmod(divisor)
    rest = half - (divisor - half) + (words & 1)
    return rest + (rest < 0) * divisor


def _round(lane: Words | int, words: Words) -> Words:
    return _rotate(lane + words * P2, 31) * P1


def _xxh64(rows: torch.Tensor, seeds: Words) -> Words:
    """`[N, seeds]` hashes of int32 or int64 rows."""
    size = rows.shape[1] * rows.element_size()
    words = rows
    if rows.dtype == torch.int32:
        pairs = rows[:, : size // 8 * 2].long()
        words = pairs[:, 0::2] & _LOW_32 | pairs[:, 1::2] << 32
    striped = size // 32 * 4
    if striped:
        lanes = seeds[:, None] + seeds.new_tensor([_signed(P1 + P2), P2, 0, _signed(-P1)])
        for at in range(0, striped, 4):
            lanes = _round(lanes, words[:, None, at : at + 4])
        a, b, c, d = lanes.unbind(-1)
        h = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        for lane in (a, b, c, d):
            h = (h ^ _round(0, lane)) * P1 + P4
    else:
        h = (seeds + P5).expand(len(rows), -1)
    h = h + size
    for at in range(striped, size // 8):
        h = _rotate(h ^ _round(0, words[:, at, None]), 27) * P1 + P4
    if size % 8:
        h = _rotate(h ^ (rows[:, -1:].long() & _LOW_32) * P1, 23) * P2 + P3
    h = (h ^ _shift(h, 33)) * P2
    h = (h ^ _shift(h, 29)) * P3
    return h ^ _shift(h, 32)


def _murmur3(column: torch.Tensor) -> Words:
    """Spark's signed hash of each int32 or int64."""
    h = torch.full_like(column, SPARK_SEED, dtype=torch.int64)
    for shift in range(0, 8 * column.element_size(), 32):
        word = (column.long() >> shift) * C1 & _LOW_32
        h = h ^ (word << 15 | word >> 17) * C2 & _LOW_32
        h = (h << 13 | h >> 19) * 5 + C3 & _LOW_32
    h = h ^ column.element_size()
    h = (h ^ h >> 16) * C4 & _LOW_32
    h = (h ^ h >> 13) * C5 & _LOW_32
    return (h ^ h >> 16).int().long()


def _decimal(bits: torch.Tensor, dtype: str) -> tuple[torch.Tensor, Words]:
    """Each integer's text, ending at column 20 of a row of 28 bytes, and its length."""
    value = bits.long()
    if dtype in ("uint8", "uint16", "uint32"):
        value = value & (1 << 8 * bits.element_size()) - 1
    negative = (value < 0) & (dtype != "uint64")
    rest = torch.where(negative, -value, value)
    text = torch.zeros(len(bits), 28, dtype=torch.uint8, device=bits.device)
    length = 1 + negative.long()
    for column in reversed(range(20)):
        tens = _shift(rest, 1) // 5
        text[:, column] = rest - tens * 10 + ord("0")
        length += tens != 0
        rest = tens
    text[negative, 20 - length[negative]] = ord("-")
    return text, length


def _fingerprint64(text: torch.Tensor, size: Words) -> Words:
    """FarmHash of what `_decimal` gives. Each range of lengths has a formula of its own."""
    start, factor = 20 - size, K2 + 2 * size

    def load(at: Words | int, count: int) -> Words:
        places = (torch.zeros_like(size) + at)[:, None] + torch.arange(8, device=text.device)
        word = text.gather(1, places.clamp_(max=27)).view(torch.int64)[:, 0]
        return word if count == 8 else word & (1 << 8 * count) - 1

    def mix(words: Words) -> Words:
        return words ^ _shift(words, 47)

    def pair(u: Words, v: Words) -> Words:
        return mix((v ^ mix((u ^ v) * factor)) * factor) * factor

    y, z = load(start, 1) + (load(start + size // 2, 1) << 8), size + (load(19, 1) << 2)
    h = mix(y * K2 ^ z * K0) * K2
    h = torch.where(size >= 4, pair(size + (load(start, 4) << 3), load(16, 4)), h)
    head, tail = load(start, 8), load(12, 8)
    a = head + K2
    h = torch.where(
        size >= 8, pair(_rotate(tail, 27) * factor + a, (_rotate(a, 39) + tail) * factor), h
    )
    a, b, c, d = head * K1, load(start + 8, 8), tail * factor, load(4, 8) * K2
    longest = pair(_rotate(a + b, 21) + _rotate(c, 34) + d, a + _rotate(b + K2, 46) + c)
    return torch.where(size > 16, longest, h)
