"""A compiler for helpers that stops at LLVM's intermediate code.

numba optimises each function and turns it into machine code. But a kernel takes in the
intermediate code of its helpers and does both again, and nothing else calls them.
"""

from typing import Any

from numba.core import codegen, compiler


class _NoEngine:
    def set_env(self, name: str, environment: object) -> None:
        """numba would store it in the machine code's memory."""


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    codegen = _NoEngine()

    def _optimize_final_module(self) -> None:
        """A loop that is unrolled here would also be more work for each kernel."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


class HelperCompiler(compiler.Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
