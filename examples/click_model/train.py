"""Train a small click model on Parquet with nulls, with one call to tensorops per batch.

python examples/click_model/train.py [URL]

The data is made up. examples/go/main.go gets the same ids for serving, from the same features.json.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from tensorops import Client, Ragged

FEATURES = json.loads(Path(__file__).with_name("features.json").read_text())
BUCKETS = 4096  # As in the features. Bucket 0 is for nulls and padding.
WIDTH = 8


def make_up_clicks(path, rows=16_384, batch=512):
    """Each item has its appeal, and users click more if their last click was on an even item."""
    rng = np.random.default_rng(0)
    names = np.array([f"item_{n}" for n in range(100)])
    items, lengths = rng.integers(len(names), size=rows), rng.integers(8, size=rows)
    clicks = Ragged(rng.integers(len(names), size=lengths.sum()), [lengths])
    keen = np.array([len(own) and own[-1] % 2 == 0 for own in clicks])
    odds = np.exp(rng.normal(-1, 1.5, len(names))[items] + 2 * keen)
    table = {
        "user_id": pa.array(2**60 + rng.integers(300, size=rows), mask=rng.random(rows) < 0.2),
        "site": pa.array(rng.choice(["news", "shop"], rows), mask=rng.random(rows) < 0.1),
        "item": names[items],
        "clicks": Ragged(names[clicks.values], [lengths]).to_arrow(),
        "clicked": rng.random(rows) < odds / (1 + odds),
    }
    pq.write_table(pa.table(table), path, row_group_size=batch)


class Batches(Dataset):
    """A batch per row group. Each worker gets a copy of the client, with its own connection."""

    def __init__(self, path, ops):
        self.path, self.ops = path, ops

    def __len__(self):
        return pq.read_metadata(self.path).num_row_groups

    def __getitem__(self, index):
        table = pq.ParquetFile(self.path).read_row_group(index)
        ids = self.ops.transform(table, FEATURES)
        history = ids.pop("history")
        # The DataLoader turns NumPy arrays into torch tensors.
        return ids, (history.values, history.offsets), np.float32(table["clicked"])


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embeddings = nn.ModuleDict(
            {
                name: nn.Embedding(BUCKETS, WIDTH, padding_idx=0)
                for name in ("user", "item", "site_item", "last_clicks")
            }
        )
        self.history = nn.EmbeddingBag(BUCKETS, WIDTH, include_last_offset=True)
        vectors = 7  # Three single ids, the three last clicks, and the history.
        self.head = nn.Sequential(nn.Linear(vectors * WIDTH, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, ids, history):
        parts = [table(ids[name]).flatten(1) for name, table in self.embeddings.items()]
        return self.head(torch.cat([*parts, self.history(*history)], dim=1))[:, 0]


def train(batches, epochs=4):
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = DataLoader(
        batches, batch_size=None, shuffle=True, num_workers=2, persistent_workers=True
    )
    for epoch in range(epochs):
        total = 0.0
        for ids, history, clicked in loader:
            loss = nn.functional.binary_cross_entropy_with_logits(model(ids, history), clicked)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    url = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    with tempfile.TemporaryDirectory() as folder, Client(url) as ops:
        make_up_clicks(path := Path(folder) / "clicks.parquet")
        train(Batches(path, ops))
