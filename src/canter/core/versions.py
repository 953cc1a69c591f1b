"""The compiled versions of a jitted function, in which sizes become symbolic once they are seen to vary."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from canter import tree
from canter.core.execution import Runner
from canter.program import Shape, Size, Symbol, sizes

Shapes = tuple[tuple[int, ...], ...]

# Sizes 0 and 1 change what broadcasting and indexing mean, so they are always traced as they are.
SMALLEST_SYMBOLIC_SIZE = 2


@dataclass
class Version:
    """One trace of the function: its code, the tree of its results, and which of those are weak."""

    runner: Runner
    results: tree.Structure
    weak: list[bool]

    def accepts(self, shapes: Shapes) -> bool:
        seen: dict[Size, int] = {}
        for type, shape in zip(self.runner.code.program.parameter_types, shapes):
            for wanted, size in zip(type.shape, shape):
                if wanted != size and (
                    isinstance(wanted, int) or size < SMALLEST_SYMBOLIC_SIZE or seen.setdefault(wanted, size) != size
                ):
                    return False
        return True


@dataclass
class Family:
    """The versions for arguments that differ in their sizes alone."""

    general: list[Version] = field(default_factory=list)
    exact: dict[Shapes, Version] = field(default_factory=dict)
    history: list[Shapes] = field(default_factory=list)
    needs_numbers: bool = False  # the function could not be traced with symbolic sizes

    def find(self, shapes: Shapes) -> Version | None:
        return self.exact.get(shapes) or next((each for each in reversed(self.general) if each.accepts(shapes)), None)

    def add(self, shapes: Shapes, trace: Callable[[Sequence[Shape]], Version]) -> Version:
        """Trace a version that accepts these shapes."""
        is_varied = not self.needs_numbers and (general := _generalised([*self.history, shapes])) != list(shapes)
        if is_varied:
            try:
                self.general.append(version := trace(general))
                self.history.append(shapes)
                return version
            except Exception:  # whatever went wrong, the trace with plain sizes decides what the caller sees
                pass
        version = self.exact[shapes] = trace(shapes)
        self.needs_numbers |= is_varied
        if not self.needs_numbers:
            self.history.append(shapes)
        return version


def _generalised(history: Sequence[Shapes]) -> list[Shape]:
    """The latest shapes, with a symbol for each size that has varied. Sizes that have varied together share one."""
    symbols: dict[tuple[int, ...], Size] = {}

    def size(seen: tuple[int, ...]) -> Size:
        if len(set(seen)) == 1 or seen[-1] < SMALLEST_SYMBOLIC_SIZE:
            return seen[-1]
        return symbols.setdefault(seen, sizes.of(Symbol(f"n{len(symbols)}", SMALLEST_SYMBOLIC_SIZE, max(seen))))

    return [tuple(map(size, zip(*shapes))) for shapes in zip(*history)]
