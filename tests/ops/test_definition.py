import numpy as np
import pytest
from programs import compiled, evaluated

from canter import ops
from canter.errors import ArgumentError, DTypeError, OutOfMemoryError

X = np.arange(3, dtype=np.float32)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: ops.reverse(x), ArgumentError, "reverse: missing .*dimensions"),
        (lambda x: ops.reverse(x, x, dimensions=[0]), ArgumentError, "too many"),
        (lambda x: ops.reverse(ops.tuple_(x), dimensions=[0]), DTypeError, "must be tensors"),
        (lambda x: ops.get_tuple_element(x, index=0), DTypeError, "must be a tuple"),
        (lambda x: ops.iota(shape=[2**62], dtype=x.dtype, iota_dimension=0), OutOfMemoryError, "memory"),
        (lambda x: ops.broadcast_to(x, [2**40, 2**40, 3]), OutOfMemoryError, "memory"),
    ],
)
def test_misuse_names_its_cause(function, error, message):
    with pytest.raises(error, match=message):
        evaluated(function, X)


@pytest.mark.parametrize("run", [evaluated, compiled])
def test_tuples_and_tokens_pass_through_a_loop(run):
    def step(_, state):
        x, token = (ops.get_tuple_element(state, index=i) for i in range(2))
        return ops.tuple_(x + x, ops.after_all(token))

    def doubled(x):
        return ops.get_tuple_element(*ops.counted_loop(3, step, [ops.tuple_(x, ops.create_token())]), index=0)

    np.testing.assert_array_equal(run(doubled, X), 8 * X)
