"""The hash functions in int64 arithmetic, which wraps just as unsigned arithmetic does."""

from collections.abc import Sequence
from functools import partial

import torch

from tensorops_server.engine import hash_constants

Words = torch.Tensor


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


P1, P2, P3, P4, P5 = map(_signed, hash_constants.XXH64)
K0, K1, K2 = map(_signed, hash_constants.FARM)
C1, C2, C3, C4, C5 = hash_constants.MURMUR
CAT = _signed(hash_constants.FINGERPRINT_CAT)
_LOW_32 = 0xFFFF_FFFF


def _shift(words: Words, count: int) -> Words:
    """Right, without the sign."""
    return words >> count & (1 << 64 - count) - 1


def _rotate(words: Words, count: int) -> Words:
    return words << count | _shift(words, 64 - count)


def unsigned_modulo(words: Words, divisor: int) -> Words:
    half = _shift(words, 1).fmod(divisor)
    rest = half - (divisor - half) + (words & 1)
    return rest + (rest < 0) * divisor


def _round(lane: Words | int, words: Words) -> Words:
    return _rotate(lane + words * P2, 31) * P1


def xxh64(rows: torch.Tensor, seeds: Words) -> Words:
    """`[N, S]` hashes of rows of integers. `seeds` is `[S]`, or `[N, 1]` for one a row."""
    size = rows.shape[1] * rows.element_size()
    words = rows
    if rows.dtype != torch.int64:  # Filled up with zeros to whole words.
        words = rows.new_zeros((len(rows), size // 8 + 1), dtype=torch.int64)
        words.view(rows.dtype)[:, : rows.shape[1]] = rows
    striped = size // 32 * 4
    if striped:
        lanes = seeds[..., None] + seeds.new_tensor([_signed(P1 + P2), P2, 0, _signed(-P1)])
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
    if size & 4:
        h = _rotate(h ^ (words[:, -1:] & _LOW_32) * P1, 23) * P2 + P3
    for at in range(size & 4, size & 7):
        h = _rotate(h ^ (words[:, -1:] >> 8 * at & 0xFF) * P5, 11) * P1
    h = (h ^ _shift(h, 33)) * P2
    h = (h ^ _shift(h, 29)) * P3
    return h ^ _shift(h, 32)


def murmur3(column: torch.Tensor, seeds: Words) -> Words:
    """The signed hash of each int32 or int64, with a seed for each."""
    h = seeds & _LOW_32
    for shift in range(0, 8 * column.element_size(), 32):
        word = (column.long() >> shift) * C1 & _LOW_32
        h = h ^ (word << 15 | word >> 17) * C2 & _LOW_32
        h = (h << 13 | h >> 19) * 5 + C3 & _LOW_32
    h = h ^ column.element_size()
    h = (h ^ h >> 16) * C4 & _LOW_32
    h = (h ^ h >> 13) * C5 & _LOW_32
    return (h ^ h >> 16).int().long()


def widened(bits: torch.Tensor, dtype: str) -> Words:
    if dtype in ("uint8", "uint16", "uint32"):
        return bits.long() & (1 << 8 * bits.element_size()) - 1
    return bits.long()


def decimal(bits: torch.Tensor, dtype: str) -> tuple[torch.Tensor, Words]:
    """Each integer's text, ending at column 20 of a row of 28 bytes, and its length."""
    value = widened(bits, dtype)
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


def _load(text: torch.Tensor, at: Words | int, count: int) -> Words:
    """`count` bytes of each row of what `decimal` gives."""
    places = torch.as_tensor(at, device=text.device).expand(len(text))[:, None]
    places = places + torch.arange(8, device=text.device)
    word = text.gather(1, places.clamp_(max=27)).view(torch.int64)[:, 0]
    return word if count == 8 else word & (1 << 8 * count) - 1


def _mix(words: Words) -> Words:
    return words ^ _shift(words, 47)


def fingerprint64(text: torch.Tensor, size: Words) -> Words:
    """FarmHash of what `decimal` gives. Each range of lengths has a formula of its own."""
    start, factor, load = 20 - size, K2 + 2 * size, partial(_load, text)

    def pair(u: Words, v: Words) -> Words:
        return _mix((v ^ _mix((u ^ v) * factor)) * factor) * factor

    y, z = load(start, 1) + (load(start + size // 2, 1) << 8), size + (load(19, 1) << 2)
    h = _mix(y * K2 ^ z * K0) * K2
    h = torch.where(size >= 4, pair(size + (load(start, 4) << 3), load(16, 4)), h)
    head, tail = load(start, 8), load(12, 8)
    a = head + K2
    h = torch.where(
        size >= 8, pair(_rotate(tail, 27) * factor + a, (_rotate(a, 39) + tail) * factor), h
    )
    a, b, c, d = head * K1, load(start + 8, 8), tail * factor, load(4, 8) * K2
    longest = pair(_rotate(a + b, 21) + _rotate(c, 34) + d, a + _rotate(b + K2, 46) + c)
    return torch.where(size > 16, longest, h)


def fingerprint_cat(h: Words, words: Words) -> Words:
    """TensorFlow's FingerprintCat64."""
    return _mix(_mix((h ^ CAT ^ _mix(words * CAT) * CAT) * CAT) * CAT)


def _sip_rounds(state: Sequence[Words], count: int) -> list[Words]:
    a, b, c, d = state
    for _ in range(count):
        a, c = a + b, c + d
        b, d = _rotate(b, 13) ^ a, _rotate(d, 16) ^ c
        a, c = _rotate(a, 32) + d, c + b
        b, c, d = _rotate(b, 17) ^ c, _rotate(c, 32), _rotate(d, 21) ^ a
    return [a, b, c, d]


def siphash24(text: torch.Tensor, size: Words, key: Sequence[int]) -> Words:
    """SipHash of what `decimal` gives, which is one to three words long."""
    state = [
        torch.full_like(size, _signed(key[i % 2] ^ constant))
        for i, constant in enumerate(hash_constants.SIP)
    ]
    for turn in range(3):
        word = _load(text, 20 - size + 8 * turn, 8) | (size << 56) * (size // 8 == turn)
        mixed = _sip_rounds([*state[:3], state[3] ^ word], 2)
        mixed[0] ^= word
        state = [new.where(size // 8 >= turn, old) for new, old in zip(mixed, state, strict=True)]
    state[2] ^= 0xFF
    a, b, c, d = _sip_rounds(state, 4)
    return a ^ b ^ c ^ d
