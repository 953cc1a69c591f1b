"""Finite differences of a program, which follow JAX's conventions where the ops' values cannot show a derivative."""

import numpy as np

from canter import ops
from canter.ops.evaluator import Evaluation
from canter.program import match_symbols

# The slope of an op's result, given its operands and their slopes.
CONVENTIONS = {
    ops.reduce_precision: lambda op, operands, slopes: ops.evaluate_op(op.kind, slopes, op.attributes)[0],
    ops.bitcast_convert: lambda op, operands, slopes: 0,
    ops.stop_gradient: lambda op, operands, slopes: 0,
}


class _Run(Evaluation):
    """A run that notes each op with a convention. Given `imposed` results for these, it takes them in turn."""

    def __init__(self, program, arguments, imposed=None):
        super().__init__(match_symbols(program.parameter_types, arguments))
        self.imposed, self.noted = imposed, []
        self.results = self.run(program, arguments)

    def apply(self, op, operands):
        if op.kind not in CONVENTIONS or op.operands[0].dtype.kind != "f":
            return super().apply(op, operands)
        [result] = super().apply(op, operands) if self.imposed is None else [self.imposed[len(self.noted)]]
        self.noted.append((op, operands, result))
        return [result]


def tolerance(slopes, values):
    """How far a difference may lie from the derivative."""
    return 1e-4 * (abs(slopes) + 1 + 1e-3 * np.abs(values[np.isfinite(values)]).max(initial=0))


def slope(low, middle, high, step):
    """The central difference, or NaN where a kink or a jump lies within the step."""
    central = (high - low) / (2 * step)
    return np.where(abs(high - 2 * middle + low) / step < tolerance(central, middle), central, np.nan)


def _conventional_slope(op, below, operands, above, step):
    """NaN at a kink, even one so slight that it shows only once the convention has rounded the slopes."""
    left, central, right = (
        CONVENTIONS[op.kind](op, operands, slopes)
        for slopes in (
            [(middle - low) / step for low, middle in zip(below, operands)],
            [slope(*each, step) for each in zip(below, operands, above)],
            [(high - middle) / step for middle, high in zip(operands, above)],
        )
    )
    return np.where(abs(right - left) < tolerance(central, operands[0]), central, np.nan)


def _moved(arrays, slopes, step):
    return [np.asarray(x + step * dx) if x.dtype.kind in "fc" else x for x, dx in zip(arrays, slopes)]


@np.errstate(all="ignore")
def differences(program, point, direction, step):
    """The program's results a step before the point, at it, and a step after it."""
    middle = _Run(program, point)
    values, slopes = [result for *_, result in middle.noted], [0] * len(middle.noted)
    for _ in range(len(values) + 1):  # each round settles at least the first slope that was wrong
        low, high = (_Run(program, _moved(point, direction, h), _moved(values, slopes, h)) for h in (-step, step))
        before, slopes = slopes, [
            _conventional_slope(op, below, operands, above, step)
            for (op, operands, _), (_, below, _), (_, above, _) in zip(middle.noted, low.noted, high.noted)
        ]  # fmt: skip
        if all(np.allclose(a, b, 0, 0, equal_nan=True) for a, b in zip(before, slopes)):
            break
    return low.results, middle.results, high.results
