"""An upload's buffer is used again, but never while anything still looks at it."""

import asyncio

import numpy as np
import pyarrow as pa
import pytest

from tensorops_server.server.admission import spare

SIZE = 8 << 20


@pytest.mark.parametrize(
    "view",
    [lambda x: x[8:].view(np.int64).reshape(-1, 1).T, lambda x: x[8:].data, pa.py_buffer],
    ids=["NumPy", "memoryview", "Arrow"],
)
def test_a_buffer_comes_back_with_its_last_view(view):
    async def main():
        buffers = spare.Spare(SIZE)
        first = buffers.allocate(SIZE)
        memory, held = first.base.obj, view(first)
        del first
        second = buffers.allocate(SIZE)
        assert not np.shares_memory(second, memory)
        del held
        third = buffers.allocate(SIZE - 1)
        assert (third.size, np.shares_memory(third, memory)) == (SIZE - 1, True)

    asyncio.run(main())


@pytest.mark.parametrize(("pause", "size"), [(0.1, SIZE), (0, SIZE // 2), (0, SIZE + 1)])
def test_a_buffer_is_not_kept_for_long_nor_lent_for_another_size(monkeypatch, pause, size):
    async def main():
        buffers = spare.Spare(2 * SIZE)
        memory = buffers.allocate(SIZE).base.obj
        await asyncio.sleep(pause)
        assert not np.shares_memory(buffers.allocate(size), memory)

    monkeypatch.setattr(spare, "_KEEP_SECONDS", 0.05)
    asyncio.run(main())
