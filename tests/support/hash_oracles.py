"""hash_bucket and cross of Arrow columns in plain Python, on other people's hash libraries."""

import datetime
import struct
import uuid

import farmhash
import mmh3
import pyarrow as pa
import xxhash

_WORD = 2**64 - 1
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 1000, "ns": 1}


def _spark_murmur3(data, seed):
    """mmh3 on the words that Spark absorbs, with the length mixed in again as Spark has it."""
    whole = len(data) // 4 * 4
    tail = [(byte - 256 * (byte > 127)).to_bytes(4, "little", signed=True) for byte in data[whole:]]
    words = data[:whole] + b"".join(tail)
    steps = [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]
    h = mmh3.hash(words, seed % 2**32, signed=False)
    for shift, factor in reversed(steps):  # The final mix can be undone.
        h = h * pow(factor, -1, 2**32) % 2**32
        h ^= h >> shift ^ h >> 2 * shift
    h ^= len(words) ^ len(data)
    for shift, factor in steps:
        h = (h ^ h >> shift) * factor % 2**32
    return h - 2**32 * (h >= 2**31)


def siphash24(data, key):
    text = b"somepseudorandomlygeneratedbytes"
    v = [word ^ key[i % 2] for i, word in enumerate(struct.unpack(">4Q", text))]

    def rotated(word, count):
        return (word << count | word >> 64 - count) & _WORD

    def rounds(count):
        for _ in range(count):
            for a, b, turn in ((0, 1, 13), (2, 3, 16), (0, 3, 21), (2, 1, 17)):
                v[a] = v[a] + v[b] & _WORD
                v[b] = rotated(v[b], turn) ^ v[a]
                v[a] = rotated(v[a], 32) if b == 1 else v[a]

    padded = data + bytes(7 - len(data) % 8) + bytes([len(data) % 256])
    for (word,) in struct.iter_unpack("<Q", padded):
        v[3] ^= word
        rounds(2)
        v[0] ^= word
    v[2] ^= 0xFF
    rounds(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]


def _fingerprint_cat(h, word):
    factor = 0xC6A4A7935BD1E995

    def mixed(value):
        value = value * factor & _WORD
        return value ^ value >> 47

    return mixed(mixed(h ^ factor ^ mixed(word) * factor & _WORD))


def _plain(column):
    """Each element as bytes, a number or None."""
    if pa.types.is_timestamp(column.type):
        counts = column.view(pa.int64()).to_pylist()
        return [n and n * _NANOSECONDS[column.type.unit] // 1000 for n in counts]

    def plain(each):
        if isinstance(each, str):
            return each.encode()
        if isinstance(each, datetime.date):
            return (each - datetime.date(1970, 1, 1)).days
        if each is not None and pa.types.is_decimal(column.type):
            top, bottom = each.as_integer_ratio()
            return top * 10**column.type.scale // bottom
        return each.bytes if isinstance(each, uuid.UUID) else each

    return [plain(each) for each in column.to_pylist()]


def _shortest(number):
    return number.to_bytes(max(number, ~number).bit_length() // 8 + 1, "big", signed=True)


def _in_spark(each, kind):
    if isinstance(each, bytes):
        return each
    if isinstance(each, float):
        each = float("nan") if each != each else each + 0.0
        return struct.pack("<f" if kind.bit_width == 32 else "<d", each)
    if pa.types.is_decimal(kind):
        return _shortest(each) if kind.precision > 18 else struct.pack("<q", each)
    return struct.pack("<q" if kind.bit_width == 64 else "<i", each)


def _spark(row, kinds, scheme):
    h = 42
    for each, kind in zip(row, kinds, strict=True):
        if each is not None and scheme == "spark_hash":
            h = _spark_murmur3(_in_spark(each, kind), h)
        elif each is not None:
            h = (xxhash.xxh64_intdigest(_in_spark(each, kind), h & _WORD) + 2**63 & _WORD) - 2**63
    return h


def hash_bucket(column, mod_by, scheme, mask=False, mask_value=None, salt=None):
    def hashed(each):
        if scheme == "tensorflow":
            text = each if isinstance(each, bytes) else b"%d" % each
            key = [salt, salt] if isinstance(salt, int) else salt
            return siphash24(text, key) if key else farmhash.fingerprint64(text)
        if scheme == "sklearn":
            return abs(mmh3.hash(each))
        if scheme == "spark_hashing_tf":
            return mmh3.hash(each, 42)
        if scheme != "iceberg":
            return _spark([each], [column.type], scheme)
        if pa.types.is_decimal(column.type):
            each = _shortest(each)
        return (
            mmh3.hash(each if isinstance(each, bytes) else struct.pack("<Q", each & _WORD)) % 2**31
        )

    if not mask and mask_value is None:
        return [hashed(each) % mod_by for each in _plain(column)]
    masked = (None, mask_value.encode() if isinstance(mask_value, str) else mask_value)
    return [0 if each in masked else 1 + hashed(each) % (mod_by - 1) for each in _plain(column)]


def signs(column):
    return [-1 if each and mmh3.hash(each) < 0 else 1 for each in _plain(column)]


def cross(columns, mod_by, scheme, mask=False):
    def hashed(row):
        if scheme != "tensorflow":
            return _spark(row, [column.type for column in columns], scheme)
        h = 0xDECAFCAFFE
        for each in row:
            h = _fingerprint_cat(h, farmhash.fingerprint64(each) if type(each) is bytes else each)
        return h

    rows = zip(*map(_plain, columns), strict=True)
    return [0 if mask and None in row else mask + hashed(row) % (mod_by - mask) for row in rows]
