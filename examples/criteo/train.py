"""Fit a feature set on Criteo's click log, and train a small DLRM with TorchRec.

    pip install --no-deps -r examples/criteo/requirements.txt
    python examples/criteo/train.py [train.txt]

The log is a TSV with no header: a label, 13 numbers and 26 ids in hex, of which any but the label
may be empty. Without one, it is made up. examples/go/main.go then gets the same bits from a server.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from pyarrow import parquet
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM

import tensorops_server
from tensorops import Clip, Feature, FeatureSet, FillNull, Log, Lookup

NUMBERS = [f"I{n}" for n in range(1, 14)]
IDS = [f"C{n}" for n in range(1, 27)]
COLUMNS = ["label", *NUMBERS, *IDS]
LAYOUT = {"format": "tsv", "names": COLUMNS}
WIDTH, BATCH_ROWS = 8, 512

CRITEO = FeatureSet(
    inputs=dict.fromkeys(NUMBERS, "int64") | dict.fromkeys(IDS, "string"),
    features={
        **{name: Feature(name, FillNull(value=0), Clip(min=0), Log(offset=1)) for name in NUMBERS},
        **{name: Feature(name, Lookup(vocabulary=name)) for name in IDS},
    },
    vocabularies={name: {"min_count": 2, "top_k": 10_000} for name in IDS},
    groups={
        "dense": {"layout": "matrix", "features": NUMBERS},
        "sparse": {"layout": "jagged", "features": IDS},
    },
)


def make_up_log(path, rows=8192):
    """A click depends on the first number and on the first id."""
    rng = np.random.default_rng(0)
    numbers = rng.lognormal(2, 1.5, (rows, len(NUMBERS))).astype(int) - 2
    ranks = rng.zipf(1.5, (rows, len(IDS))) % 5000
    ids = np.char.mod("%08x", (ranks + 5000 * np.arange(len(IDS))) * 2654435761 % 2**32)
    fields = np.hstack([numbers.astype(str), ids])
    fields[rng.random(fields.shape) < 0.1] = ""
    odds = np.exp(2 * (numbers[:, 0] > 5) + 3 * (ranks[:, 0] % 2) - 4)
    labels = (rng.random(rows) < odds / (1 + odds)).astype(int)
    np.savetxt(path, np.column_stack([labels, fields]), fmt="%s", delimiter="\t")
    return path


def encode(log, fitted, path):
    """All of the log as features, so that each epoch only has to read them."""
    tensorops_server.transform(
        log, fitted, path, keep="label", types={"label": "float32"}, **LAYOUT
    )
    return path


def batches(encoded):
    """The model's two inputs and the labels. A call to a server gives the same in its groups."""
    for rows in parquet.ParquetFile(encoded).iter_batches(BATCH_ROWS):
        dense = torch.from_numpy(np.column_stack(rows.select(NUMBERS).columns))
        ids = torch.from_numpy(np.concatenate(rows.select(IDS).columns))
        sparse = KeyedJaggedTensor.from_lengths_sync(IDS, ids, torch.ones_like(ids))
        yield dense, sparse, torch.tensor(rows["label"].to_numpy())


def dlrm(fitted):
    tables = [
        EmbeddingBagConfig(
            name=name,
            feature_names=[name],
            num_embeddings=fitted.num_embeddings(name),
            embedding_dim=WIDTH,
        )
        for name in IDS
    ]
    return DLRM(
        EmbeddingBagCollection(tables),
        dense_in_features=len(NUMBERS),
        dense_arch_layer_sizes=[32, WIDTH],
        over_arch_layer_sizes=[32, 1],
    )


def main(log, folder, epochs):
    folder.mkdir(parents=True, exist_ok=True)
    log = log or make_up_log(folder / "train.txt")
    fitted = tensorops_server.fit(log, CRITEO, folder / "sets/criteo", **LAYOUT)
    version = f"criteo/{Path(fitted.folder).name}"
    print(f"fitted {version} in {folder / 'sets'}")

    encoded = encode(log, fitted, folder / "encoded.parquet")
    torch.manual_seed(0)
    model = dlrm(fitted)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in range(epochs):
        losses = []
        for dense, sparse, labels in batches(encoded):
            logits = model(dense, sparse)[:, 0]
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("log", nargs="?", type=Path, help="Such as train.txt or day_0.gz.")
    parser.add_argument("--folder", type=Path, default="data/criteo", help="Where to write.")
    parser.add_argument("--epochs", type=int, default=3)
    main(**vars(parser.parse_args()))
