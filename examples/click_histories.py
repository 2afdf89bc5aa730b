"""From click histories of strings to embeddings, with one call to tensorops.

python examples/click_histories.py [URL]
"""

import sys

import pyarrow as pa
import torch

from tensorops import Client, HashBucket, Unfold, Unique

BUCKETS = 100_003
PADDING = BUCKETS  # One row past the buckets, so that no item shares it.

histories = pa.array([["shoes", "socks", "shoes", "laces"], ["hat"], [], ["socks", "hat"]])

with Client(sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000") as ops:
    rows, inverse = ops.pipeline(
        histories,
        # The buckets that Keras' Hashing layer gave these items in training.
        HashBucket(mod_by=BUCKETS, scheme="tensorflow"),
        # Each click with the two before it, and never one of another user.
        Unfold(axis=0, size=3, pad_before=2, pad_value=PADDING),
        # Each row of the table is looked up once, however often it was clicked.
        Unique(return_inverse=True),
    )

table = torch.nn.Embedding(BUCKETS + 1, 16, padding_idx=PADDING)
windows = table(torch.from_numpy(rows))[torch.from_numpy(inverse.values)]

print(f"{len(rows)} lookups for {inverse.values.size} places")
for user, user_windows in enumerate(windows.split(inverse.lod[0])):
    print(f"user {user}: {list(user_windows.shape)}")
