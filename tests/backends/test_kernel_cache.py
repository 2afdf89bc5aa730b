"""Processes that share a kernel cache."""

from tensorops_server.backends.cpu import jit, kernel_cache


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
