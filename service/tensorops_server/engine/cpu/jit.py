"""How kernels are compiled and cached, and the machine instructions that they need.

A kernel is a serial loop over arrays that its caller allocated. It is compiled for the listed
signatures and no others, so that once all are warm no input can set the compiler off.
"""

import ctypes
import gc
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, event
from numba.extending import intrinsic

from tensorops_server import machine
from tensorops_server.engine.cpu import kernel_cache
from tensorops_server.engine.cpu.helper_compiler import HelperCompiler
from tensorops_server.engine.cpu.progress import Progress

U8, U16, U32, U64 = types.uint8, types.uint16, types.uint32, types.uint64
I32, I64 = types.int32, types.int64
F32, F64 = types.float32, types.float64
UNSIGNED = (U8, U16, U32, U64)
INDEXES = (I32, I64)

# numba makes a float of a signed and an unsigned 64-bit integer, and checks signed indexes for
# wrap-around. So kernels cast with this, a lot.
u64: Any = np.uint64

# Without numba's runtime, passing an array to a helper costs no atomic reference count.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
HELPER_OPTIONS = {**_OPTIONS, "no_cpython_wrapper": True, "pipeline_class": HelperCompiler}
_compiling = threading.Lock()
# A fork waits for the compiler, whose locks it would otherwise inherit for good.
os.register_at_fork(
    before=_compiling.acquire, after_in_parent=_compiling.release, after_in_child=_compiling.release
)


def read(dtype: Any, rank: int = 1, layout: str = "C") -> Any:
    """An array parameter that takes read-only and writable arrays alike."""
    return types.Array(dtype, rank, layout, readonly=True)


def write(dtype: Any, rank: int = 1, layout: str = "C") -> Any:
    return types.Array(dtype, rank, layout)


@contextmanager
def _without_collector() -> Iterator[None]:
    """The compiler makes so many objects that looking for garbage takes a tenth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Kernel:
    def __init__(
        self, function: Callable[..., Any], signatures: tuple[Any, ...], **options: bool
    ) -> None:
        self._function, self._options = function, _OPTIONS | options
        self._signatures = signatures
        self._compiled: Any = None
        self._name, self.module = kernel_cache.name_of(function), function.__module__
        _kernels.append(self)

    def __call__(self, *arguments: Any) -> Any:
        return (self._compiled or self.compile())(*arguments)

    @property
    def is_done(self) -> bool:
        return self._compiled is not None or kernel_cache.holds(self._name)

    def compile(self, *, wait: bool = True) -> Any:
        """Without `wait`, a kernel that another process is compiling is left for later."""
        with _compiling, kernel_cache.claim(self._name, wait=wait) as is_ours:
            if is_ours and self._compiled is None:
                dispatcher = numba.njit(**self._options)(self._function)
                dispatcher._cache = kernel_cache.Cache(self._function)
                with _without_collector(), event.install_listener("numba:compile", _progress):
                    for signature in self._signatures:
                        dispatcher.compile(signature)
                dispatcher.disable_compile()
                self._compiled = dispatcher
        return self._compiled


class Routine(Kernel):
    """A kernel that other kernels call by its address. A helper is compiled again in each."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        # Few are ever called from Python, so none is worth compiling a wrapper for that.
        wrappers = {"no_cfunc_wrapper": False, "no_cpython_wrapper": True}
        super().__init__(function, (I64(*arguments),), **wrappers)
        self._prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(arguments))

    def __call__(self, *arguments: Any) -> Any:
        """A struct is given by its address."""
        return self._prototype(self.address)(*arguments)

    @cached_property
    def address(self) -> int:
        (compiled,) = self.compile().overloads.values()
        name = compiled.fndesc.llvm_cfunc_wrapper_name
        return int(compiled.library.get_pointer_to_function(name))


_kernels: list[Kernel] = []


def kernel(*signatures: tuple[Any, ...]) -> Callable[[Callable[..., Any]], Kernel]:
    return lambda function: Kernel(function, signatures)


def _missing() -> list[Kernel]:
    return [each for each in _kernels if not each.is_done]


_progress = Progress(lambda: (len(_kernels) - len(_missing()), len(_kernels)))


def compile_all() -> None:
    """Processes that do this at the same time share the work."""
    _progress.needs_all = True
    try:
        for wait in (False, True):
            for each in _kernels:
                each.compile(wait=wait)
    finally:
        _progress.needs_all = False


def compile_all_on_two_cores() -> None:
    """A second process helps with what the cache lacks, since numba compiles on one thread."""
    modules = {each.module for each in _missing()}
    with ExitStack() as stack:
        can_help = modules and machine.cores() > 1 and kernel_cache.is_writable()
        if can_help and stack.enter_context(kernel_cache.claim("second process", wait=False)):
            script = f"import {', '.join(sorted(modules))}, {__name__} as jit; jit.help_compile()"
            quiet = subprocess.DEVNULL
            second = subprocess.Popen(
                [sys.executable, "-P", "-c", script], stdin=quiet, stdout=quiet, stderr=quiet
            )
            stack.enter_context(second)
            stack.callback(second.kill)
        compile_all()


def help_compile() -> None:
    """From the far end, since neighbours share helpers, which each process must compile itself."""
    for each in reversed(_missing()):
        each.compile(wait=False)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(**HELPER_OPTIONS)(function)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is always inlined, so that constant arguments fold into it."""
    return numba.njit(**HELPER_OPTIONS, forceinline=True)(function)


def _instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of `emit(builder, a, b)`. An array comes as a pointer to its data."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(kind)(context, builder, value).data
                if isinstance(kind, types.Array)
                else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            return emit(builder, *values)

        def typer(context: Any, a: Any, b: Any) -> Any:
            return result(a if isinstance(a, types.Array) else U64, U64), generate

        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return define


_I32, _I64, _I128 = ir.IntType(32), ir.IntType(64), ir.IntType(128)


@_instruction(U64)
def load64(builder: Any, data: Any, at: Any) -> Any:
    """The eight bytes from `data[at]` on, at any alignment."""
    return builder.load(builder.bitcast(builder.gep(data, [at]), _I64.as_pointer()), align=1)


@_instruction(U64)
def load32(builder: Any, data: Any, at: Any) -> Any:
    word = builder.load(builder.bitcast(builder.gep(data, [at]), _I32.as_pointer()), align=1)
    return builder.zext(word, _I64)


@_instruction(U64)
def prefetch(builder: Any, data: Any, at: Any) -> Any:
    """Start to bring `data[at]` into the cache."""
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    address = builder.bitcast(builder.gep(data, [at]), cgutils.voidptr_t)
    builder.call(function, [address, _I32(0), _I32(3), _I32(1)])
    return at


@_instruction(U64)
def multiply_high(builder: Any, a: Any, b: Any) -> Any:
    """The upper half of the 128-bit product."""
    product = builder.mul(builder.zext(a, _I128), builder.zext(b, _I128))
    return builder.trunc(builder.lshr(product, _I128(64)), _I64)


@_instruction(U64)
def rotate_left(builder: Any, value: Any, count: Any) -> Any:
    return builder.or_(builder.shl(value, count), builder.lshr(value, builder.sub(_I64(64), count)))


@_instruction(U64)
def bits_over(builder: Any, value: Any, kept: Any) -> Any:
    """How far `value` must be shifted right to fit in `kept` bits."""
    length = builder.sub(_I64(64), builder.ctlz(value, cgutils.false_bit))
    return builder.select(
        builder.icmp_unsigned(">", length, kept), builder.sub(length, kept), _I64(0)
    )


@_instruction(U64)
def leading_bytes(builder: Any, word: Any, count: Any) -> Any:
    """The first `count` bytes (0 to 7) of a loaded word, as a number that sorts as they do."""
    dropped = builder.lshr(_I64(-1), builder.shl(count, _I64(3)))
    return builder.and_(builder.bswap(word), builder.not_(dropped))


@intrinsic  # type: ignore[untyped-decorator]
def select(context: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """A choice between two uint64 that is no branch, so that its loop can vectorise."""
    return U64(types.boolean, U64, U64), lambda _, builder, __, values: builder.select(*values)


@intrinsic  # type: ignore[untyped-decorator]
def prefer_wide_vectors(context: Any) -> Any:
    """Let the calling function use 512-bit registers, which LLVM avoids on Intel's cores."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        # llvmlite's own `add` knows no attribute that has a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.none(), generate


@intrinsic  # type: ignore[untyped-decorator]
def swap_bytes(context: Any, word: Any) -> Any:
    return U64(U64), lambda _, builder, __, values: builder.bswap(*values)


@intrinsic  # type: ignore[untyped-decorator]
def trailing_zeros(context: Any, word: Any) -> Any:
    return U64(U64), lambda _, builder, __, values: builder.cttz(*values, cgutils.false_bit)


@intrinsic  # type: ignore[untyped-decorator]
def bits_of(context: Any, number: Any) -> Any:
    return U64(F64), lambda _, builder, __, values: builder.bitcast(*values, _I64)


@intrinsic  # type: ignore[untyped-decorator]
def float_of(context: Any, bits: Any) -> Any:
    return F64(U64), lambda _, builder, __, values: builder.bitcast(*values, ir.DoubleType())
