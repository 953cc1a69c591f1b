"""Collectives over a named axis: that of a `vmap` if one has the name, and otherwise a mesh's within `shard_map`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from canter import ops, tree
from canter.core.dimension import public_shape
from canter.core.staging import staged
from canter.core.tracing import PYTHON_SCALARS, as_array
from canter.core.vmap import NamedAxis, named_axes
from canter.lax import parallel
from canter.lax.operands import axis_in
from canter.program import OpKind, Value
from canter.transforms.common import merge_axis
from canter.transforms.named_axes import stack_examples, sum_examples


def _split(axis_name: Any) -> tuple[list[NamedAxis], tuple[Any, ...]]:
    """The `vmap` axes among the names, and the other names."""
    names, mapped = axis_name if isinstance(axis_name, tuple | list) else (axis_name,), named_axes.get()
    return [mapped[name] for name in names if name in mapped], tuple(name for name in names if name not in mapped)


def _across(x: Any, axis_name: Any, on_examples: Callable[..., Value], on_devices: Callable[..., Any]) -> Any:
    axes, others = _split(axis_name)
    for axis in axes:
        x = tree.map(lambda leaf, a=axis: staged(lambda *values: on_examples(*values, a), as_array(leaf), a.index), x)
    return on_devices(x, others) if others else x


def axis_size(axis_name: Any) -> Any:
    """The number of examples or devices along one or several axes."""
    axes, others = _split(axis_name)
    count = parallel.axis_size(others) if others else 1
    for axis in axes:
        count *= public_shape((axis.size,))[0]
    return count


def axis_index(axis_name: Any) -> Any:
    """This example's or this device's place along one or several axes, as an int32 scalar."""
    axes, others = _split(axis_name)
    if not axes:
        return parallel.axis_index(axis_name)
    if len(axes) == 1 and not others:
        return axes[0].index
    return axis_index(axis_name[:-1]) * axis_size(axis_name[-1]) + axis_index(axis_name[-1])


def psum(x: Any, axis_name: Any) -> Any:
    """The sum of a tree of arrays over the examples or devices along these axes."""

    def total(value: Value, index: Value, axis: NamedAxis) -> Value:
        return sum_examples(parallel.countable(value), index, axis=axis)

    return x * axis_size(axis_name) if type(x) in PYTHON_SCALARS else _across(x, axis_name, total, parallel.psum)


def pmean(x: Any, axis_name: Any) -> Any:
    """The mean of a tree of arrays over the examples or devices along these axes."""
    return tree.map(lambda total: total / axis_size(axis_name), psum(x, axis_name))


def _stacked(value: Value, index: Value, axis: NamedAxis) -> Value:
    return stack_examples(value, index, axis=axis, size=axis.size)


def _reducing(kind: OpKind) -> Callable[..., Value]:
    return lambda *given: ops.reduce_with(kind, _stacked(*given), [0])


def pmax(x: Any, axis_name: Any) -> Any:
    """The maximum of a tree of arrays over the examples or devices along these axes."""
    return _across(x, axis_name, _reducing(ops.maximum), parallel.pmax)


def pmin(x: Any, axis_name: Any) -> Any:
    """The minimum of a tree of arrays over the examples or devices along these axes."""
    return _across(x, axis_name, _reducing(ops.minimum), parallel.pmin)


def all_gather(x: Any, axis_name: Any, *, axis: int = 0, tiled: bool = False) -> Any:
    """Every example's or device's `x`, stacked along a new dimension `axis`; or, if `tiled`, joined along one."""
    axes, others = _split(axis_name)
    if not axes:
        return parallel.all_gather(x, axis_name, axis=axis, tiled=tiled)
    if len(axes) > 1 or others:
        return all_gather(all_gather(x, axis_name[1:], axis=axis, tiled=tiled), axis_name[0], axis=axis, tiled=True)

    def gather(value: Value, index: Value, named: NamedAxis) -> Value:
        place = axis_in(axis, value.rank + (not tiled))
        return (merge_axis if tiled else ops.move_axis)(_stacked(value, index, named), 0, place)

    return _across(x, axis_name, gather, parallel.all_gather)
