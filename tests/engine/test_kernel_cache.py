"""Processes that share a kernel cache."""

import errno
import gc
import logging
import os
import runpy
import subprocess
from unittest import mock

import pytest

from tensorops_server.cli import compiling
from tensorops_server.engine.cpu import jit, kernel_cache, progress


def twice(x):
    return 2 * x


def thrice(x):
    return 3 * x


def test_a_kernel_that_another_compiles_is_put_off_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "FOLDER", str(tmp_path / "cache"))
    monkeypatch.setattr(jit, "_kernels", [])
    assert kernel_cache.is_writable()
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
        assert (first, second, kernel_cache.is_writable()) == (True, True, False)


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


def test_a_kernel_outside_the_engine_is_compiled_again_when_its_file_changes(cache, tmp_path):
    source = tmp_path / "elsewhere.py"
    for amount in (1, 2):
        source.write_text(f"AMOUNT = {amount}\ndef more(x):\n    return x + AMOUNT\n")
        function = runpy.run_path(str(source), run_name="__main__")["more"]
        assert jit.Kernel(function, ((jit.I64,),))(10) == 10 + amount


def test_a_kernel_is_compiled_where_no_folder_can_be_made(cache):
    cache.touch()
    assert (compilations(), compilations()) == (2, 2)


def test_a_kernel_is_compiled_on_a_full_disk(cache, monkeypatch):
    def full(*paths):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert (compilations(), compilations()) == (2, 2)


EMPTY = "compiling the kernels, because the cache is empty"
LACKING = "compiling the kernels that the cache lacks"


@pytest.fixture
def start(cache, monkeypatch, caplog):
    """Declares kernels as a new process would. A line is logged at every chance."""
    caplog.set_level(logging.INFO, progress.log.name)
    monkeypatch.setattr(progress, "_EVERY_SECONDS", 0)
    monkeypatch.setattr(jit._progress, "_last", -float("inf"))

    def declare(*functions):
        caplog.clear()
        jit._kernels.clear()
        return [jit.kernel((jit.I64,))(each) for each in functions]

    return declare


def test_a_cold_start_logs_its_progress_and_a_warm_one_nothing(start, caplog):
    start(twice, thrice)
    jit.compile_all()
    lines = [(each.message, each.done, each.total) for each in caplog.records]
    assert lines == [(EMPTY, 0, 2), (LACKING, 1, 2)]
    assert caplog.records[0].cache == kernel_cache.FOLDER
    assert gc.isenabled()
    start(twice, thrice)
    jit.compile_all()
    assert not caplog.records


def test_progress_is_not_a_line_for_each_kernel(start, caplog, monkeypatch):
    monkeypatch.setattr(progress, "_EVERY_SECONDS", 10**9)
    start(twice, thrice)
    jit.compile_all()
    assert caplog.messages == [EMPTY]


def test_a_kernel_that_is_compiled_for_its_first_use_logs_too(start, caplog):
    """So are those of SQL, and all those of a command."""
    start(twice)
    jit.compile_all()
    _, late = start(twice, thrice)
    assert late(1) == 3
    assert [(each.message, each.done, each.at_most) for each in caplog.records] == [(LACKING, 1, 2)]


def test_a_command_shows_the_progress_as_text(start, capsys, monkeypatch):
    monkeypatch.setattr(progress.log, "handlers", [])
    compiling.show_progress()
    start(twice, thrice)[0](1)
    assert capsys.readouterr().err == f"tensorops: {EMPTY}: 0 done of at most 2\n"


def test_a_second_process_helps_whenever_the_cache_lacks_a_kernel(start, monkeypatch):
    """Loading a vocabulary puts some kernels in the cache before the server compiles the rest."""
    monkeypatch.setattr(jit.machine, "cores", lambda: 2)
    monkeypatch.setattr(subprocess, "Popen", popen := mock.MagicMock())
    start(twice, thrice)[0](1)
    for _ in ("cold", "warm"):
        jit.compile_all_on_two_cores()
        assert popen.call_count == 1
        start(twice, thrice)
