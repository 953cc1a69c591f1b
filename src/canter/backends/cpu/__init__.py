"""The CPU back end: native code through LLVM, with no C compiler and no BLAS."""

from __future__ import annotations

from canter.backends.cpu.executable import CpuExecutable, restore
from canter.backends.cpu.target import Target
from canter.program import Program


def explain(program: Program, fixed: int = 0, what: str = "kernels", target: Target | None = None) -> str:
    """The fusion plan (`kernels`), the LLVM IR (`llvm`) or the assembly (`asm`)."""
    from canter.backends.cpu import listing  # the planner loads only when the cache lacks the code

    return listing.render(CpuExecutable(program, fixed, target=target), what)
