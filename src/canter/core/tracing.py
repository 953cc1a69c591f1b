"""Applying ops to arrays: added to the program while a function is traced, and otherwise run at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canter import dtypes, ops, tree
from canter.core.array import Array, Tracer, wrap
from canter.core.dimension import Dimension
from canter.errors import ArgumentError, CanterError, InvalidValueError, TracingError
from canter.program import Block, Builder, OpKind, TensorType, Value, active_builder, caller, current_builder

PYTHON_SCALARS = (bool, int, float, complex)


def host_array(x: Any) -> np.ndarray:
    """An array's data in native byte order, shared where possible."""
    if isinstance(x, Array):
        return x._data
    if not isinstance(x, np.ndarray | np.generic):
        if not hasattr(x, "__dlpack__"):
            raise ArgumentError(f"expected an array or a number, not {type(x).__name__}", location=caller())
        x = np.from_dlpack(x)
    array, dtype = np.asarray(x), dtypes.info(x.dtype).numpy
    return array.view(dtype) if array.dtype == dtype or array.dtype.names else array.astype(dtype)


def as_array(x: Any, dtype: dtypes.DType | None = None) -> Array:
    """An array, NumPy array, Python number or symbolic size as an `Array`.

    Numbers and sizes take `dtype` if it is given, and are weak otherwise. Arrays keep their own dtype.
    """
    if isinstance(x, Array):
        return x
    if isinstance(x, Dimension):
        value = ops.constant(x.size, dtypes.default(int) if dtype is None else dtype)
        return Tracer(value, current_builder(), dtype is None)
    if type(x) not in PYTHON_SCALARS:
        return Array(host_array(x).copy())
    try:
        with np.errstate(over="ignore"):
            data = np.array(x, dtypes.default(type(x)) if dtype is None else dtype)
    except OverflowError:
        message = f"{x} does not fit {dtypes.name(dtypes.default(int) if dtype is None else dtype)}"
        raise InvalidValueError(message, location=caller(), hint="Give a wider dtype.") from None
    return wrap(data, dtype is None and type(x) is not bool)


def as_value(x: Array) -> Value:
    """The array as a value of the program being built."""
    if not isinstance(x, Tracer):
        return ops.constant(x._data)
    builder = active_builder()
    while builder is not x.builder:
        if builder is None:
            raise leaked(x)
        builder = builder.parent
    return x.value


def leaked(x: Tracer) -> TracingError:
    made = f", made {x.origin.describe()}," if x.origin else ""
    return TracingError(
        f"a traced array ({x.type}){made} is used after the function that was being traced has returned",
        location=caller(),
        hint="Return it from that function, and do not keep it in a global or an attribute.",
    )


def is_tracing() -> bool:
    return active_builder() is not None


def bind(kind: OpKind, *operands: Array, weak: bool = False, **attributes: Any) -> Any:
    """Apply one op. Returns an array, or a tuple of them if the op is variadic."""
    results: list[Array]
    if (builder := active_builder()) is not None:
        builder.location = caller()
        results = [Tracer(value, builder, weak) for value in builder.add(kind, map(as_value, operands), attributes)]
    else:
        for x in operands:
            if isinstance(x, Tracer):
                raise leaked(x)
        try:
            results = [wrap(data, weak) for data in ops.evaluate_op(kind, [x._data for x in operands], attributes)]
        except CanterError as error:
            raise error.at(caller()) from None
    return tuple(results) if kind.is_variadic else results[0]


def trace_block(
    function: Callable[..., Any], types: Sequence[TensorType], weak: Sequence[bool] | None = None
) -> tuple[Block, tree.Structure, list[bool]]:
    """Trace a function of arrays. Returns its block, the tree of its results, and which of those are weak.

    The block captures whatever traced arrays of outer functions were used.
    """
    with Builder() as builder:
        builder.location = caller()
        flags = [False] * len(types) if weak is None else weak
        returned = function(*[Tracer(builder.parameter(type), builder, flag) for type, flag in zip(types, flags)])
        leaves, structure = tree.flatten(returned)
        results = [as_array(leaf) for leaf in leaves]
        return builder.finish(map(as_value, results)), structure, [x.weak for x in results]
