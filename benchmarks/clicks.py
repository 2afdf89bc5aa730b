"""A data set of clicks in Parquet files, with a few million distinct ids in each of two columns."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

FILES = 25


def write(folder, rows, draw):
    """A user for every 10 rows and an item for every 25, the popular ones far more often."""
    users = pa.array(draw.integers(0, 2**63, rows // 10))
    numbers = pa.array(draw.choice(10**9, rows // 25, replace=False)).cast(pa.string())
    items = pc.binary_join_element_wise("item", numbers, "_")

    def write_file(number, generator):
        def column(pool):
            return pool.take((generator.random(rows // FILES) ** 3 * len(pool)).astype(np.int64))

        table = pa.table({"user_id": column(users), "item_id": column(items)})
        parquet.write_table(table, folder / f"part-{number:02}.parquet")

    folder.mkdir()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write_file, range(FILES), draw.spawn(FILES)))
