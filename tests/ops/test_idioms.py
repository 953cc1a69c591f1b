import numpy as np
import pytest
from programs import evaluated, sample

from canter import dtypes, ops
from canter.program import TensorType, build

X = np.array([[3, 1, 4, 1], [5, 9, 2, 9], [6, np.nan, 3, np.nan]], np.float32)
AT = np.array([[1, 0], [2, 2], [0, 1]])


@pytest.mark.parametrize("symbolic", [(), (2, 3, 4)])
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, at: ops.take(x, at, 1), np.take(X, AT, 1)),
        (lambda x, at: ops.take(x, at * 9 - 9, 0), np.take(X, AT * 9 - 9, 0, mode="clip")),
        (lambda x, at: ops.take_along_axis(x, at, 1), np.take_along_axis(X, AT, 1)),
        (lambda x, at: ops.argmax(x, 1), X.argmax(1)),
        (lambda x, at: ops.argmin(x, 1), X.argmin(1)),
        (lambda x, at: ops.cumulative(ops.add, x, 1), X.cumsum(1)),
        (lambda x, at: ops.cumulative(ops.minimum, x, 0, True), np.minimum.accumulate(X[::-1])[::-1]),
        (lambda x, at: ops.sort_by_keys([x], 1), np.sort(X)),
        (lambda x, at: ops.counted_loop(x.shape[0], lambda i, at: at + i, [at]), AT + 3),
        (lambda x, at: ops.put_along_axis(at, at, at + 1, 1, ops.add), [[2, 2], [2, 2], [1, 3]]),
        (lambda x, at: ops.put_along_axis(at, at * 0, at + 1, 1, ops.subtract), [[-2, 0], [-4, 2], [-3, 1]]),
    ],
)
def test_idioms_match_numpy(function, expected, symbolic):
    np.testing.assert_array_equal(evaluated(function, X, AT, symbolic=symbolic), expected)


@pytest.mark.parametrize("length", [0, 1, 2, 13, 64])
def test_any_comparator_sorts_stably(length):
    x, scalar = sample((3, length), np.int32), TensorType((), dtypes.int32)

    def by_magnitude(x):
        comparator = build(lambda a, b: abs(a) - abs(b) < 0, [scalar] * 2)
        assert ops.sort_keys(comparator) is None
        return ops.sort(x, comparator=comparator)

    np.testing.assert_array_equal(evaluated(by_magnitude, x), np.take_along_axis(x, abs(x).argsort(stable=True), 1))


def test_keys_are_recognised_in_a_comparator():
    program = build(lambda *xs: ops.sort_by_keys(xs, 0, 2, True), [TensorType((5,), dtypes.float32)] * 3)
    comparator = program.ops[0]["comparator"]
    assert ops.sort_keys(comparator) == [ops.SortKey(value, True, True) for value in comparator.parameters[:4:2]]


def test_a_size_broadcast_to_an_empty_shape_keeps_that_shape():
    assert evaluated(lambda x: ops.full((2, 0, 7), x.shape[0], dtypes.int32), X, symbolic=[3]).shape == (2, 0, 7)
