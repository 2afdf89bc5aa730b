"""Click histories, through `embedded()`, against what a caller has in the same process."""

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

import tensorops_server
from benchmarks import inputs
from benchmarks.harness import check, compare, heading
from tensorops import Ragged

HISTORIES, LENGTH = 100_000, 50


def sequences():
    heading("Sequences, embedded")
    ops = tensorops_server.embedded()
    for mean in (10, 100):
        lengths = inputs.rng().geometric(1 / (mean + 1), HISTORIES) - 1
        padding(ops, f"{mean} clicks on average", inputs.all_distinct(lengths.sum()), lengths)

    lengths = inputs.rng().integers(1, 6, 10 * HISTORIES)
    baskets = Ragged(inputs.skewed(lengths.sum(), distinct=1000), [lengths])
    column = pl.Series(baskets.to_arrow())
    found = ops.unique(baskets, of_sequences=True, sorted=False).values
    expected = Ragged.from_lists(column.unique(maintain_order=True).to_list())
    check([found.values, found.offsets], [expected.values, expected.offsets])
    compare(
        "unique of 1M baskets of 1 to 5 ids, `of_sequences`, `sorted=False`",
        lambda: ops.unique(baskets, of_sequences=True, sorted=False),
        {"Polars": lambda: column.unique(maintain_order=True)},
    )


def padding(ops, about, ids, lengths):
    """Each peer, too, starts from the ids and the lengths."""
    places = np.arange(LENGTH)

    def by_windows():
        ends = lengths.cumsum()
        padded = sliding_window_view(np.concatenate([np.zeros(LENGTH, ids.dtype), ids]), LENGTH)
        out = padded[ends]
        out[places < (LENGTH - lengths)[:, None]] = 0
        return out

    def by_gathering():
        out = ids.take((lengths.cumsum() - LENGTH)[:, None] + places, mode="clip")
        out *= places >= (LENGTH - lengths)[:, None]
        return out

    def by_scattering():
        kept = np.minimum(lengths, LENGTH)
        rows = np.repeat(lengths.cumsum() - kept.cumsum(), kept) + np.arange(kept.sum())
        out = np.zeros((len(lengths), LENGTH), ids.dtype)
        out[places >= (LENGTH - kept)[:, None]] = ids[rows]
        return out

    def ours():
        return ops.pad(Ragged(ids, [lengths]), LENGTH, keep="last", side="left")

    peers = {
        "NumPy, windows": by_windows,
        "NumPy, gather": by_gathering,
        "NumPy, scatter": by_scattering,
    }
    check([ours()] * len(peers), [peer() for peer in peers.values()])
    compare(f"pad of 100,000 histories to their last 50, {about}", ours, peers, faster=1)
