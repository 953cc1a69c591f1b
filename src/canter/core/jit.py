"""`jit`: tracing and compiling on demand, and making sizes symbolic once they are seen to vary."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canter import dtypes, tree
from canter.core.array import Array, Tracer, wrap
from canter.core.execution import Code, Runner
from canter.core.tracing import PYTHON_SCALARS, as_array, host_array, leaked, trace_block
from canter.errors import ArgumentError
from canter.program import Size, Symbol, TensorType, active_builder, sizes

Shapes = tuple[tuple[int, ...], ...]

# Sizes 0 and 1 change what broadcasting and indexing mean, so they are always traced as they are.
SMALLEST_SYMBOLIC_SIZE = 2


@dataclass
class _Trace:
    """One compiled version of the function."""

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
class _Family:
    """The versions for arguments that differ in their sizes alone."""

    traces: list[_Trace] = field(default_factory=list)
    history: list[Shapes] = field(default_factory=list)
    by_shapes: dict[Shapes, _Trace] = field(default_factory=dict)  # for functions that need the numbers
    needs_numbers: bool = False


def _generalised(history: Sequence[Shapes]) -> list[tuple[Size, ...]]:
    """The latest shapes, with a symbol for each size that has varied. Sizes that have varied together share one."""
    symbols: dict[tuple[int, ...], Size] = {}

    def size(seen: tuple[int, ...]) -> Size:
        if len(set(seen)) == 1 or seen[-1] < SMALLEST_SYMBOLIC_SIZE:
            return seen[-1]
        return symbols.setdefault(seen, sizes.of(Symbol(f"n{len(symbols)}", SMALLEST_SYMBOLIC_SIZE, max(seen))))

    return [tuple(map(size, zip(*shapes))) for shapes in zip(*history)]


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return () if items is None else (items,) if isinstance(items, int | str) else tuple(items)


def _positions_and_names(fn: Callable[..., Any], numbers: Any, names: Any) -> set[int | str]:
    """The chosen arguments, each by position and by name, since a caller may pass it either way."""
    chosen = {*_as_tuple(numbers), *_as_tuple(names)}
    for position, each in enumerate(inspect.signature(fn).parameters.values() if chosen else ()):
        if each.kind is each.POSITIONAL_OR_KEYWORD and chosen & {position, each.name}:
            chosen |= {position, each.name}
    return chosen


class Jitted:
    """A function wrapped by `jit`. `compile_count` is how many versions of it have been compiled."""

    def __init__(self, fn: Callable[..., Any], static: set[int | str], donated: set[int | str]) -> None:
        functools.update_wrapper(self, fn, updated=())
        self._fn, self._static, self._donated = fn, static, donated
        self.compile_count = 0
        self.clear_cache()

    def clear_cache(self) -> None:
        """Forget every compiled version."""
        self._families: dict[Any, _Family] = {}
        self._recent: tuple[Callable[..., Any], int, tree.Structure | None] | None = None

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active_builder() is not None:
            return self._inline(args, kwargs)
        # Plain arrays go straight to the code that ran last, which checks their types itself.
        if (recent := self._recent) and not kwargs and dtypes.current_default_bits() == recent[1]:
            results = recent[0](*[x._data if type(x) is Array else x for x in args])
            if results is not None:
                return Array(results[0]) if recent[2] is None else recent[2].unflatten(map(Array, results))
        return self._dispatch(args, kwargs)

    def _split(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """The static and the other arguments, by position or name."""
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        keys = [key + len(args) if isinstance(key, int) and key < 0 else key for key in self._static]
        return {key: given.pop(key) for key in keys if key in given}, given

    def _call_with(self, count: int, given: dict[Any, Any]) -> Any:
        return self._fn(*[given.pop(position) for position in range(count)], **given)

    def _inline(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        static, dynamic = self._split(args, kwargs)
        arrays = {key: tree.map(as_array, argument) for key, argument in dynamic.items()}
        return tree.map(as_array, self._call_with(len(args), static | arrays))

    def _dispatch(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        static, dynamic = self._split(args, kwargs)
        leaves, structure = tree.flatten(tuple(dynamic.values()))
        arrays = [x if type(x) is Array else _argument(x) for x in leaves]
        bits = dtypes.current_default_bits()
        constants = tuple((key, type(value), value) for key, value in static.items())
        key = (structure, tuple(dynamic), constants, bits, *[(x.dtype, x.weak, x.ndim) for x in arrays])
        try:
            family = self._families.get(key) or self._families.setdefault(key, _Family())
        except TypeError as error:
            raise ArgumentError(f"static arguments must be hashable: {error}") from None
        donated = self._donated_leaves(dynamic, structure) if self._donated else []

        def on_leaves(*tracers: Array) -> Any:
            return self._call_with(len(args), static | dict(zip(dynamic, structure.unflatten(tracers))))

        shapes: Any = tuple([x.sizes for x in arrays])
        trace = family.by_shapes.get(shapes) or next((t for t in reversed(family.traces) if t.accepts(shapes)), None)
        trace = trace or self._trace(family, on_leaves, arrays, shapes, donated)
        if donated:
            results = self._run_donating(trace.runner, leaves, arrays, donated)
        else:
            results = trace.runner(arrays)
        is_flat = len(leaves) == len(args) and all(leaf is arg for leaf, arg in zip(leaves, args))
        if is_flat and not (static or kwargs or donated or any(trace.weak) or any(x.weak for x in arrays)):
            is_leaf = trace.results.is_leaf() and trace.results.num_leaves == 1
            self._recent = trace.runner.attempt, bits, None if is_leaf else trace.results
        return trace.results.unflatten([wrap(x._data, True) if weak else x for x, weak in zip(results, trace.weak)])

    def _donated_leaves(self, dynamic: Iterable[Any], structure: tree.Structure) -> list[int]:
        owners = [key for key, child in zip(dynamic, structure.children()) for _ in range(child.num_leaves)]
        return [position for position, key in enumerate(owners) if key in self._donated]

    def _trace(
        self, family: _Family, function: Callable[..., Any], arrays: Sequence[Array], shapes: Shapes, donated: list[int]
    ) -> _Trace:
        def attempt(chosen: Sequence[tuple[Size, ...]]) -> _Trace:
            types = [TensorType(shape, x.dtype) for shape, x in zip(chosen, arrays)]
            program, results, weak = trace_block(function, types, [x.weak for x in arrays])
            self.compile_count += 1
            return _Trace(Runner(Code(program, donated=donated)), results, weak)

        if not family.needs_numbers and (general := _generalised([*family.history, shapes])) != list(shapes):
            try:
                family.traces.append(attempt(general))
                family.history.append(shapes)
                return family.traces[-1]
            except Exception:  # whatever went wrong, the trace with plain sizes decides what the caller sees
                trace = attempt(shapes)
                family.needs_numbers = True
        else:
            trace = attempt(shapes)
            family.history += [shapes] * (not family.needs_numbers)
        return family.by_shapes.setdefault(shapes, trace)

    def _run_donating(self, runner: Runner, leaves: list[Any], arrays: list[Array], donated: list[int]) -> list[Array]:
        """Let the code write over the donated arrays. Memory that anything else can see is copied first."""
        given = list(arrays)
        for position in donated:
            x = arrays[position]
            is_private = x is leaves[position] and sum(x is other for other in arrays) == 1 and _owns_memory(x)
            given[position] = x if is_private else Array(x._data.copy())
        results = runner(given)
        for position in donated:
            if type(leaves[position]) is Array and not leaves[position].is_deleted():
                del leaves[position]._data
        return results


def _owns_memory(x: Array) -> bool:
    """Whether the array alone refers to its data. Views, exports and other arrays all hold references."""
    data = x._data
    sole_references = 3  # the array's, this function's, and the call's below
    if sys.getrefcount(data) > sole_references or not data.flags.writeable:
        return False
    while isinstance(base := data.base, np.ndarray):
        data = base
        del base
        if sys.getrefcount(data) > sole_references:
            return False
    return data.base is None or (type(data.base).__name__ == "PyCapsule" and "canter" in repr(data.base))


def _argument(x: Any) -> Array:
    if isinstance(x, Tracer):
        raise leaked(x)
    if isinstance(x, Array) or type(x) in PYTHON_SCALARS:
        return as_array(x)
    try:
        return Array(host_array(x))  # not copied: it lives for this call only
    except ArgumentError as error:
        error.hint = "Pass arrays and numbers, or name the argument in static_argnums or static_argnames."
        raise


def jit(
    fn: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Sequence[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Sequence[str] | None = None,
) -> Any:
    """Compile `fn` when it is first called. Once a size is seen to vary, one more compile serves all its values.

    Static arguments are baked in, with a compile for each value. Donated arrays may be overwritten by the results,
    and cannot be used afterwards.
    """

    def wrap_function(fn: Callable[..., Any]) -> Jitted:
        if not callable(fn):
            raise ArgumentError(f"expected a function, not {type(fn).__name__}")
        static = _positions_and_names(fn, static_argnums, static_argnames)
        return Jitted(fn, static, _positions_and_names(fn, donate_argnums, donate_argnames))

    return wrap_function if fn is None else wrap_function(fn)
