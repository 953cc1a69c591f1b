"""Medians, quantiles and percentiles."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from canter import dtypes, ops
from canter.core import Array
from canter.errors import DTypeError
from canter.numpy.arithmetic import ceil, clip, floor, holds, rint
from canter.numpy.axes import Axes, many_axes, no_out, one_of, require
from canter.numpy.conversion import ArrayLike, as_inexact, asarray, convert
from canter.numpy.creation import full
from canter.numpy.dispatch import is_plain, named
from canter.numpy.indexing import take_along_axis
from canter.numpy.logic import either, equal, isnan
from canter.numpy.shapes import moveaxis, ravel, reshape, transpose
from canter.numpy.sorting import sort
from canter.program import sizes

_METHODS = ("linear", "lower", "higher", "midpoint", "nearest")


def _quantile(a: ArrayLike, q: ArrayLike, axis: Axes, method: str, keepdims: bool, skips_nan: bool) -> Array:
    one_of("method", method, _METHODS)
    x = as_inexact(a)
    require(holds(x, dtypes.FLOAT), "complex numbers have no quantiles", DTypeError)
    dtype, axes, q = x.dtype, many_axes(axis, x.ndim), asarray(q, work := ops.working_dtype(x.dtype))
    kept = ops.free_axes(x.ndim, axes)
    shape = [1 if each in axes else size for each, size in enumerate(x.sizes) if keepdims or each in kept]
    length = sizes.product(x.sizes[each] for each in axes)
    rows = reshape(transpose(convert(x, work), [*kept, *axes]), [*[x.sizes[each] for each in kept], length])
    if length == 0:
        return full((*q.sizes, *shape), np.nan, dtype)
    rows = sort(rows)
    last = ((~isnan(rows)).sum(-1, keepdims=True) if skips_nan else full((1,) * rows.ndim, length)) - 1
    place = ravel(q) * convert(last, dtypes.float64 if sizes.typical(length) >> 24 else work)  # float32 would skip rows

    def at(place: Array) -> Array:
        return take_along_axis(rows, clip(convert(place, last.dtype), 0, clip(last, 0)), mode="clip")

    if method in ("linear", "midpoint"):
        low, high = at(floor(place)), at(ceil(place))
        weight = place - floor(place) if method == "linear" else 0.5
        result = either(equal(low, high), low, low * (1 - weight) + high * weight)
    else:
        result = at({"lower": floor, "higher": ceil, "nearest": rint}[method](place))
    result = result if skips_nan else either(isnan(rows[..., -1:]), np.nan, result)
    return convert(reshape(moveaxis(result, -1, 0), (*q.sizes, *shape)), dtype)


def _public(name: str, doc: str, whole: int, skips_nan: bool) -> Callable[..., Array]:
    def function(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        no_out(out)
        x = as_inexact(a)
        fraction = asarray(q, dtypes.real_part(ops.working_dtype(x.dtype)))
        fits = not is_plain(fraction) or ((fraction._data >= 0) & (fraction._data <= whole)).all()
        require(fits, f"{name} takes values of q from 0 to {whole}")
        return _quantile(x, fraction if whole == 1 else fraction / whole, axis, method, keepdims, skips_nan)

    return named(function, name, doc)


quantile = _public("quantile", "The values below which these fractions of the elements lie.", 1, False)
percentile = _public("percentile", "The values below which these percentages of the elements lie.", 100, False)
nanquantile = _public("nanquantile", "`quantile`, ignoring NaN.", 1, True)
nanpercentile = _public("nanpercentile", "`percentile`, ignoring NaN.", 100, True)


def median(
    a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle element, or the mean of the middle two."""
    return quantile(a, 0.5, axis, out, method="midpoint", keepdims=keepdims)


def nanmedian(
    a: ArrayLike, axis: Axes = None, out: None = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """`median`, ignoring NaN."""
    return nanquantile(a, 0.5, axis, out, method="midpoint", keepdims=keepdims)
