"""Applying a function that is written on IR values to arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from canter import ops, tree
from canter.core.array import Array, Tracer
from canter.core.execution import shared_runner
from canter.core.tracing import as_value, trace_block
from canter.program import active_builder, caller, current_builder


def staged(function: Callable[..., Any], *operands: Array) -> Any:
    """Call `function` on the operands as values, and return its tree of values as arrays.

    Outside a trace, its ops run at once: on NumPy, or as native code if they hold a loop.
    """

    def on_tracers(*arrays: Array) -> Any:
        builder = current_builder()
        builder.location = caller()
        return tree.map(lambda value: Tracer(value, builder), function(*map(as_value, arrays)))

    if active_builder() is not None:
        return on_tracers(*operands)
    program, structure, _ = trace_block(on_tracers, [x.type for x in operands])
    if any(op.regions and op.kind not in _SCALAR_REGIONS for op in program.ops):
        return structure.unflatten(shared_runner(program)(operands))
    return structure.unflatten(map(Array, ops.evaluate(program, [x._data for x in operands])))


_SCALAR_REGIONS = {ops.REGISTRY.get(f"stablehlo.{name}") for name in ("reduce", "reduce_window", "scatter", "sort")}
