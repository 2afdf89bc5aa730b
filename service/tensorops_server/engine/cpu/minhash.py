"""minhash, as datasketch's scheme affine32: a hash of 32 bits, mixed, and then a * h + b."""

import math

import numpy as np

from tensorops.data import dtypes
from tensorops.data.dtypes import Array
from tensorops.data.tensor import Spec
from tensorops.errors import InvalidArgumentError
from tensorops.ops import MinHash
from tensorops_server.engine.cpu import sha1
from tensorops_server.engine.cpu.hash_functions import C4, C5, LOW_32
from tensorops_server.engine.cpu.jit import inline, prefer_wide_vectors, u64
from tensorops_server.engine.cpu.native import widening
from tensorops_server.engine.cpu.native.addresses import (
    address_of,
    array_at,
    call,
    filled,
    record,
)
from tensorops_server.engine.cpu.native.registers import (
    Given,
    Instruction,
    Register,
    instruction,
    span,
)

_BLOCK = 1024
_GIVEN = record("permutations count row sha1 widen kind")


def minhash(op: MinHash, x: Spec) -> list[Instruction]:
    draw = np.random.RandomState(op.seed)  # NumPy promises that its stream never changes.
    odd = draw.randint(0, 2**31, op.num_perm, np.uint32) << 1 | 1
    permutations = np.concatenate([odd, draw.randint(0, 2**32, op.num_perm, np.uint32)])
    is_text = dtypes.is_strings(x.dtype)
    given = filled(
        _GIVEN,
        permutations=address_of(permutations),
        count=op.num_perm,
        row=math.prod(x.shape[1 if x.lod else 2 :]),
        sha1=sha1.first_words.address if is_text else 0,
        widen=0 if is_text else widening.as_integers.address,
        kind=widening.kind_of(x.dtype),
    )
    weight = op.num_perm / 32 + 12 * is_text
    return [Instruction(_minhash, given, permutations, weight=weight, refusal=_wide)]


def _wide(position: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"element {position} is not in [0, 2**32); put hash_bucket or hash before it"
    )


@inline
def _hash_block(x: Register, given: Given, base: int, hashes: Array, space: int) -> int:
    if given.widen:
        at = call(given.widen, x.values, given.kind, base, hashes.size, space, 0)
        numbers = array_at(at, hashes.size, np.uint64)
        for i in range(hashes.size):
            if numbers[i] > LOW_32:
                return 1 + base + i
            hashes[i] = numbers[i]
    else:
        call(given.sha1, x, base, hashes.size, hashes.ctypes.data, space, 0)
    for i in range(u64(hashes.size)):  # MurmurHash3's last mix.
        h = u64(hashes[i])
        h = (h ^ h >> u64(16)) * C4 & LOW_32
        h = (h ^ h >> u64(13)) * C5 & LOW_32
        hashes[i] = h ^ h >> u64(16)
    return 0


@inline
def _absorb(hashes: Array, factors: Array, addends: Array, signature: Array) -> None:
    """Four at a time, which loads a permutation once for all. The last may come again."""
    last = hashes.size - 1
    for i in range(0, hashes.size, 4):
        p, q = hashes[u64(i)], hashes[u64(min(i + 1, last))]
        r, s = hashes[u64(min(i + 2, last))], hashes[u64(min(i + 3, last))]
        for k in range(u64(signature.size)):
            a, b = factors[k], addends[k]
            one = min(np.uint32(a * p + b), np.uint32(a * q + b))
            other = min(np.uint32(a * r + b), np.uint32(a * s + b))
            signature[k] = min(signature[k], min(one, other))


@instruction(_GIVEN)
def _minhash(x: Register, out: Register, given: Given, part: int, parts: int, space: int) -> int:
    prefer_wide_vectors()
    lengths, size = array_at(x.lengths, x.sequences, np.int64), given.count
    factors = array_at(given.permutations, size, np.uint32)
    addends = array_at(given.permutations + 4 * size, size, np.uint32)
    start, stop = span(x.sequences, part, parts)
    at = 0
    for sequence in range(start):
        at += lengths[sequence] * given.row
    hashes = array_at(space, 0, np.uint32)  # Those of the elements from `at` on.
    for sequence in range(start, stop):
        signature = array_at(out.values + 4 * size * sequence, size, np.uint32)
        for k in range(u64(size)):
            signature[k] = 0xFFFF_FFFF
        end = at + lengths[sequence] * given.row
        while at < end:
            if not hashes.size:
                hashes = array_at(space, min(_BLOCK, x.count - at), np.uint32)
                refused = _hash_block(x, given, at, hashes, space + 4 * _BLOCK)
                if refused:
                    return int(refused)
            count = min(hashes.size, end - at)
            _absorb(hashes[:count], factors, addends, signature)
            hashes, at = hashes[count:], at + count
    return 0
