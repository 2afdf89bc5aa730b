"""Find texts that are nearly the same, with MinHash and one pipeline."""

import random
from collections import defaultdict
from itertools import combinations

import tensorops_server
from tensorops import Hash, HashBucket, Lower, MinHash, Split, Unfold

WORDS_A_SHINGLE, BANDS, ROWS_A_BAND = 3, 32, 4

BAND_KEYS = (
    Lower(),
    Split(),
    HashBucket(mod_by=2**62, scheme="tensorflow"),  # A number for each word,
    Unfold(axis=0, size=WORDS_A_SHINGLE, tail="pad"),
    Hash(mod_by=2**32),  # one for each shingle,
    MinHash(num_perm=BANDS * ROWS_A_BAND),  # a signature for each text,
    Unfold(axis=1, size=ROWS_A_BAND, step=ROWS_A_BAND),
    Hash(mod_by=2**62),  # and a key for each band of that.
)


def candidates(ops, texts):
    """The pairs that share a band. With similarity s, that chance is 1 - (1 - s**4)**32."""
    keys = ops.pipeline(texts, *BAND_KEYS).reshape(len(texts), BANDS)
    groups = defaultdict(list)
    for number, band_keys in enumerate(keys.tolist()):
        for band in enumerate(band_keys):
            groups[band].append(number)
    return {pair for group in groups.values() for pair in combinations(group, 2)}


def jaccard(first, second):
    def shingles(text):
        words = text.lower().split()
        return set(zip(*(words[at:] for at in range(WORDS_A_SHINGLE)), strict=False))

    a, b = shingles(first), shingles(second)
    return len(a & b) / len(a | b)


def made_up_texts(draw):
    """Of which some are copies of others with a few words changed."""
    texts = [[f"word{draw.randrange(5000)}" for _ in range(80)] for _ in range(150)]
    for original in texts[:30]:
        texts.append(copy := original.copy())
        for _ in range(draw.randrange(4)):
            copy[draw.randrange(len(copy))] = "Changed"
    return [" ".join(words) for words in texts]


if __name__ == "__main__":
    texts = made_up_texts(random.Random(0))
    found = candidates(tensorops_server.embedded(), texts)
    pairs = combinations(range(len(texts)), 2)
    alike = {(a, b) for a, b in pairs if jaccard(texts[a], texts[b]) >= 0.7}
    print(f"{len(found)} pairs found, {len(found & alike)} of the {len(alike)} that are alike")
