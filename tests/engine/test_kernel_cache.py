"""Processes that share a kernel cache."""

import errno
import os

import pytest

from tensorops_server.engine.cpu import jit, kernel_cache


def twice(x):
    return 2 * x


def test_a_kernel_that_another_compiles_is_put_off_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "FOLDER", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "_kernels", [])
    assert (kernel_cache.create(), kernel_cache.create()) == (True, False)
    kernel = jit.kernel((jit.I64,))(twice)
    with kernel_cache.claim(f"{__name__}.twice", wait=False) as is_ours:
        assert is_ours
        assert kernel.compile(wait=False) is None
        monkeypatch.setattr(kernel_cache, "_PATIENCE_SECONDS", 0.1)
        assert kernel(21) == 42


def test_a_cache_that_cannot_be_written_holds_nobody_up(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(kernel_cache, "FOLDER", str(tmp_path / "file/cache"))
    with kernel_cache.claim("a", wait=True) as first, kernel_cache.claim("a", wait=True) as second:
        assert (first, second, kernel_cache.create()) == (True, True, False)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "FOLDER", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "_kernels", [])
    return tmp_path / "cache"


def compilations():
    """Make the kernel as a new process would, and count the signatures that were not cached."""
    kernel = jit.kernel((jit.I64,), (jit.F64,))(twice)
    assert (kernel(21), kernel(0.25)) == (42, 0.5)
    return kernel.compile().stats.cache_misses.total()


@pytest.mark.parametrize("files", ["*.nbi", "*.1.nbc", "*.2.nbc"])
@pytest.mark.parametrize("kept_bytes", [0, 40])
def test_a_damaged_file_is_replaced(cache, files, kept_bytes):
    assert compilations() == 2
    (damaged,) = cache.rglob(files)
    os.truncate(damaged, kept_bytes)
    assert compilations() > 0
    compilations()  # The signatures that were loaded before the damage showed.
    assert compilations() == 0


def test_a_kernel_is_compiled_where_no_folder_can_be_made(cache):
    cache.touch()
    assert (compilations(), compilations()) == (2, 2)


def test_a_kernel_is_compiled_on_a_full_disk(cache, monkeypatch):
    def full(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert (compilations(), compilations()) == (2, 2)
