"""Differentiating the solution of an equation through the equation, not through the solver's steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from canter import ops, transforms
from canter.core.array import Array
from canter.core.staging import in_trace
from canter.core.tracing import as_value, trace_block, traced
from canter.core.trees import flatten_arrays, matching
from canter.program import Block, Replay, Value, build, match_symbols
from canter.transforms.common import or_zeros
from canter.transforms.linear_call import linear_call


def _applied(block: Block, arguments: Sequence[Value], captured: dict[Value, Value]) -> Sequence[Value]:
    """The block, with other values in place of those that it captured."""
    originals, actual = (*block.parameters, *captured), (*arguments, *captured.values())
    replay = Replay(symbols=match_symbols([x.type for x in originals], [x.type for x in actual]))
    replay.values.update(captured)
    return replay.inline(block, arguments)


def _linear_solve(blocks: Sequence[Block | None], b: Sequence[Value], captured: dict[Value, Value]) -> Sequence[Value]:
    """The solution and the solver's other results. `blocks` are the map, its solver, and those of its transpose."""
    matvec, solve, *transposed = blocks
    assert matvec and solve
    count, types = len(b), [x.type for x in b]

    def rule(*values: Value) -> list[Value]:
        primals, tangents = values[: len(values) // 2], values[len(values) // 2 :]
        now = dict(zip(captured, primals[count:]))
        results = _linear_solve(blocks, primals[:count], now)
        types = [x.type for x in results[:count]]
        image = build(
            lambda *own: _applied(matvec, results[:count], dict(zip(now, own))), [x.type for x in now.values()]
        )
        change = transforms.jvp(image, primals[count:], tangents[count:])[1]
        rest = [db - dax if dax else db for db, dax in zip(tangents, change)]
        forward = build(lambda *xs: _linear_solve(blocks, xs, now)[:count], types)
        if transposed[1] is None:  # reverse mode then transposes the solver's own steps
            found = [*Replay().inline(forward, rest)]
        else:
            backward = build(lambda *xs: _linear_solve([*transposed, matvec, solve], xs, now)[:count], types)
            found = [*linear_call(*rest, forward=forward, transpose=backward)]
        return [*results, *or_zeros([*found, *[None] * len(results)], results)]

    body = build(
        lambda *own: _applied(solve, own[:count], dict(zip(captured, own[count:]))),
        types + [x.type for x in captured.values()],
    )
    return ops.custom_derivative(*b, *captured.values(), body=body, rule=ops.TangentRule(rule))


def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Callable[[Any, Any], Any],
    transpose_solve: Callable[[Any, Any], Any] | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """`solve(matvec, b)`, the `x` with `matvec(x) == b`, whose derivatives come from further solves.

    `matvec` is linear, and may close over values that are differentiated. Reverse mode calls `transpose_solve` with
    its transpose. With `has_aux`, the solvers return a pair whose second part has no derivative.
    """
    leaves, layout = flatten_arrays(b)

    def run(*arrays: Array) -> Any:
        types = [x.type for x in arrays]

        def on_leaves(function: Callable[[Any], Any], what: str, paired: bool) -> tuple[Block, Any]:
            def flat(*xs: Array) -> Any:
                returned = function(layout.unflatten(xs))
                x, aux = returned if paired else (returned, None)
                return matching(x, layout, types, f"the result of {what}", "b"), aux

            block, structure, _ = trace_block(flat, types)
            return block, structure.child(1)

        def as_function(block: Block) -> Callable[[Any], Any]:
            return lambda x: layout.unflatten(traced(_applied(block, [*map(as_value, flatten_arrays(x)[0])], {})))

        def transposed(*cotangents: Value) -> list[Value]:
            linear = transforms.linearize(forward, or_zeros([None] * len(types), cotangents))[1]
            return or_zeros(transforms.transpose(linear, cotangents), cotangents)

        forward = on_leaves(matvec, "matvec", False)[0]
        solver, aux = on_leaves(lambda x: solve(matvec, x), "solve", has_aux)
        blocks: list[Block | None] = [forward, solver, *([forward, solver] if symmetric else [None, None])]
        if transpose_solve is not None:
            blocks[2] = backward = forward if symmetric else build(transposed, types)
            blocks[3] = on_leaves(lambda x: transpose_solve(as_function(backward), x), "transpose_solve", has_aux)[0]
        captured = {x: x for block in blocks if block for x in block.captures}
        results = traced(_linear_solve(blocks, [*map(as_value, arrays)], captured))
        solution = layout.unflatten(results[: len(types)])
        return (solution, aux.unflatten(results[len(types) :])) if has_aux else solution

    return in_trace(run, *leaves)
