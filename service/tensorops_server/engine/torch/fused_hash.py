"""hash as one Triton kernel. Tensor operations would take some forty passes over memory."""

import torch
import triton
import triton.language as tl

from tensorops_server.engine import hash_constants

BLOCK = 256
P1, P2, P3, P4, P5 = map(tl.constexpr, hash_constants.XXH64)


def hash_rows(rows: torch.Tensor, num_hash: int, mod_by: int) -> torch.Tensor:
    """`[N, num_hash]` buckets of row-major int32 or int64 rows."""
    out = torch.empty((len(rows), num_hash), dtype=torch.int64, device=rows.device)
    words = rows.shape[1] * rows.element_size() // 4
    data = rows.reshape(-1).view(torch.int32) if words else out.view(torch.int32)
    grid = (triton.cdiv(out.numel(), BLOCK),)
    # Triton launches on the current GPU.
    with torch.cuda.device_of(rows):  # type: ignore[no-untyped-call]
        hash_kernel[grid](data, out, out.numel(), words, num_hash, mod_by, block=BLOCK)
    return out


@triton.jit
def _rotate(value: tl.tensor, count: tl.constexpr) -> tl.tensor:
    return (value << count) | (value >> (64 - count))


@triton.jit
def _round(lane: tl.tensor, word: tl.tensor) -> tl.tensor:
    return _rotate(lane + word * P2, 31) * P1


@triton.jit
def _merge(h: tl.tensor, lane: tl.tensor) -> tl.tensor:
    return (h ^ _round(tl.zeros_like(lane), lane)) * P1 + P4


@triton.jit
def _load32(at: tl.tensor, live: tl.tensor) -> tl.tensor:
    return tl.load(at, mask=live, other=0).to(tl.uint32).to(tl.uint64)


@triton.jit
def _load64(at: tl.tensor, live: tl.tensor) -> tl.tensor:
    # In halves, because a row of an odd number of int32 leaves the next one unaligned.
    return _load32(at, live) | (_load32(at + 1, live) << 32)


# One compilation serves every call: no argument is specialised on its value or its width.
@triton.jit(
    do_not_specialize=["total", "words", "num_hash", "mod_by"],
    do_not_specialize_on_alignment=["data", "out"],
)
def hash_kernel(
    data: tl.tensor,
    out: tl.tensor,
    total: tl.int64,
    words: tl.int64,
    num_hash: tl.int64,
    mod_by: tl.int64,
    block: tl.constexpr,
) -> None:
    """Each lane hashes one row, of `words` 32-bit words, with one seed."""
    index = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    live = index < total
    seed = (index % num_hash).to(tl.uint64)
    at = data + (index // num_hash) * words
    left = words
    h = seed + P5
    if words >= 8:
        a, b, c, d = seed + P1 + P2, seed + P2, seed, seed - P1
        while left >= 8:
            a = _round(a, _load64(at, live))
            b = _round(b, _load64(at + 2, live))
            c = _round(c, _load64(at + 4, live))
            d = _round(d, _load64(at + 6, live))
            at += 8
            left -= 8
        h = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        h = _merge(_merge(_merge(_merge(h, a), b), c), d)
    h += words.to(tl.uint64) * 4
    while left >= 2:
        h = _rotate(h ^ _round(tl.zeros_like(h), _load64(at, live)), 27) * P1 + P4
        at += 2
        left -= 2
    if left > 0:
        h = _rotate(h ^ (_load32(at, live) * P1), 23) * P2 + P3
    h = (h ^ (h >> 33)) * P2
    h = (h ^ (h >> 29)) * P3
    h ^= h >> 32
    tl.store(out + index, (h % mod_by.to(tl.uint64)).to(tl.int64), mask=live)
