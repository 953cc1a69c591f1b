"""`If`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from canter import dtypes, ops, tree
from canter.errors import CanterError
from canter.formats.onnx.rules.operands import fixed, scalar, size_of
from canter.formats.onnx.rules.registry import rule
from canter.program import Block, Size, Symbol, Value, build, inline

Place = tuple[int, int]  # a result, and one of its dimensions


def inner_symbols(block: Block) -> set[Symbol]:
    """The sizes that a block defines, which have no meaning outside it."""
    return {op["symbol"] for op in block.ops if op.kind is ops.define_size}


def sizes_at(values: Sequence[Value], places: Sequence[Place]) -> list[Value]:
    return [ops.constant(values[index].shape[axis], dtypes.int64) for index, axis in places]


def with_sizes(values: Sequence[Value], known: dict[Place, Size]) -> list[Value]:
    """The values with other names for some of their sizes."""
    shapes = [[known.get((index, axis), size) for axis, size in enumerate(x.shape)] for index, x in enumerate(values)]
    return [ops.reshape(x, shape=shape) for x, shape in zip(values, shapes)]


def choose(condition: Value, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> tuple[Value, ...]:
    return ops.if_(condition, true_branch=build(if_true), false_branch=build(if_false))


def _branch(graph: Callable[[], list[Any]]) -> tuple[Block, Any]:
    """The branch's block, and what must match in the other: the structure, ranks and types of its results."""
    outputs: list[Any] = []

    def run() -> list[Value]:
        outputs.extend(graph())
        return tree.leaves(outputs)

    return build(run), tree.map(lambda x: (x.rank, x.dtype), outputs)


@rule("If")
def if_(condition: Value, *, then_branch: Callable[[], list[Any]], else_branch: Callable[[], list[Any]]) -> tuple:
    condition = scalar(condition)
    if ops.known(condition) is None:
        try:
            (first, form), (second, other) = _branch(then_branch), _branch(else_branch)
        except CanterError:  # a branch may be invalid for the very inputs that do not take it
            form, other = 0, 1
        if form == other:
            structure = tree.structure(form, is_leaf=lambda x: isinstance(x, tuple))
            return tuple(structure.unflatten(_either(condition, first, second)))
    return tuple((then_branch if fixed(condition, "the choice between unlike branches") else else_branch)())


def _either(condition: Value, first: Block, second: Block) -> Sequence[Value]:
    """The results of one of two blocks. Sizes in which they differ are found first, by a branch of their own."""
    pairs = [zip(a.shape, b.shape) for a, b in zip(first.results, second.results)]
    places = [(index, axis) for index, dims in enumerate(pairs) for axis, (m, n) in enumerate(dims) if m != n]
    if not places:
        return ops.if_(condition, true_branch=first, false_branch=second)

    def both(then: Callable[[Sequence[Value]], Any]) -> tuple[Value, ...]:
        return choose(condition, lambda: then(inline(first, ())), lambda: then(inline(second, ())))

    found = both(functools.partial(sizes_at, places=places))
    return both(functools.partial(with_sizes, known=dict(zip(places, map(size_of, found)))))
