"""The CPU back end from end to end: legalize, split off the weights, plan, generate, cache and load."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from canter.backends.cpu import cache, weights
from canter.backends.cpu.image import Image
from canter.backends.cpu.legalize import legalize
from canter.backends.cpu.llvm import Module, engine
from canter.backends.cpu.loading import Loaded
from canter.backends.cpu.target import Target, host
from canter.program import Program, fingerprint

if TYPE_CHECKING:
    from canter.backends.cpu.assembler import Assembler

# By the addresses of their steps, so that a profile can tell whose kernels ran. A profile in progress holds them.
RUNNABLE: weakref.WeakValueDictionary[range, CpuExecutable] = weakref.WeakValueDictionary()
KEEPERS: list[dict[range, CpuExecutable]] = []


class CpuExecutable:
    """A program compiled for every shape that its types allow. Its first `fixed` parameters are weights."""

    def __init__(
        self, program: Program, fixed: int = 0, donated: frozenset[int] = frozenset(), target: Target | None = None
    ) -> None:
        self.target = target or host()
        self.preparation, self.main = weights.split(legalize(program, fixed, self.target), fixed)
        self.fixed = len(self.preparation.results)
        self.donated = sorted(position - fixed + self.fixed for position in donated)
        self.key = cache.key(fingerprint(self.main), self.fixed, self.donated, self.target, engine.VERSION)

    def assembled(self) -> tuple[Assembler, Image]:
        """The plan and its LLVM module, and the image without its machine code."""
        from canter.backends.cpu.assembler import Assembler  # not needed when the cache has the code
        from canter.backends.cpu.planning.control import plan

        assembler = Assembler(self.main, plan(self.main), self.donated, Module(self.target))
        return assembler, assembler.assemble(self.fixed)

    @functools.cached_property
    def image(self) -> Image:
        if (data := cache.read(self.key)) is not None:
            return Image.from_bytes(data)
        assembler, image = self.assembled()
        image.code = engine.object_code(str(assembler.compiler.module), self.target)
        cache.write(self.key, image.to_bytes())
        return image

    @functools.cached_property
    def loaded(self) -> Loaded:
        loaded = Loaded(self.image, self.main)
        RUNNABLE[loaded.step_addresses] = self
        for keeper in KEEPERS:
            keeper[loaded.step_addresses] = self
        return loaded

    def bind(self, given: Sequence[np.ndarray]) -> Any:
        return self.loaded.bind(weights.prepare(self.preparation, given), self)

    def serialize(self) -> bytes:
        """The machine code, marked with the program, processor and versions that it is for."""
        return self.key.encode() + self.image.to_bytes()


def restore(program: Program, fixed: int, data: bytes) -> CpuExecutable | None:
    """The executable that was serialized, or None if it is for another program, processor or version."""
    executable = CpuExecutable(program, fixed)
    if not data.startswith(key := executable.key.encode()):
        return None
    executable.image = Image.from_bytes(data[len(key) :])
    return executable
