import numpy as np
import pytest
from programs import program_of

from canter import dtypes, ops
from canter.errors import CanterError
from canter.program import Quantization, TensorType, build

X = np.array([[1.0, -2.25, 100], [0.3, 4, -100]], np.float32)


def element(scales=(0.5,), points=(3,), dtype=dtypes.int8, dimension=None):
    return TensorType((), dtype, Quantization(dtypes.float32, scales, points, *dtypes.limits(dtype), dimension))


def quantize(x, like):
    return ops.uniform_quantize(x, dtype=like.dtype, quantization=like.quantization)


def apply(kind, result, *operands, **attributes):
    return ops.add_typed(kind, operands, attributes, [result])[0]


def total(x):
    wider = element((0.25,), (0,), dtypes.int32)
    body = build(lambda a, b: apply(ops.add, wider, a, b), [wider] * 2)
    return apply(ops.reduce, wider, x, quantize(ops.constant(0, dtypes.float32), element()), dimensions=[0], body=body)


def doubled_twice(x):
    return ops.counted_loop(2, lambda _, x: apply(ops.add, element(), x, x), [x])[0]


def weights_only(x):
    axes = {"lhs_contracting_dimensions": [1], "rhs_contracting_dimensions": [1]}
    product = apply(ops.dot_general, TensorType((), dtypes.float32), ops.full((1, 3), 1, dtypes.float32), x, **axes)
    return quantize(product, element())


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x, [[1, -2.5, 62], [0.5, 4, -65.5]]),
        (lambda x: quantize(x, element((1, 4), (0, 1), dimension=0)), [[1, -2, 62], [0, 4, -64]]),
        (lambda x: apply(ops.multiply, element((0.25,)), x, x), [[1, 6.25, 31], [0.25, 16, 31]]),
        (lambda x: apply(ops.reverse, element(), x, dimensions=[0]), [[0.5, 4, -65.5], [1, -2.5, 62]]),
        (total, [1.5, 1.5, -3.5]),
        (doubled_twice, [[4, -10, 62], [2, 16, -65.5]]),
        (weights_only, [[60.5, -61]]),
    ],
)
def test_ops_work_on_the_numbers_that_are_stood_for(function, expected):
    program = program_of(lambda x: ops.uniform_dequantize(function(quantize(x, element()))), [X])
    plain = ops.dequantized(program)
    assert not any(value.type.quantization for op in plain.walk() for value in op.results)
    for each in (program, plain):
        np.testing.assert_array_equal(ops.evaluate(each, [X])[0], expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: apply(ops.add, TensorType((), dtypes.float32), x, x), "mixes quantized and plain"),
        (lambda x: apply(ops.reverse, element((2,)), x, dimensions=[0]), "cannot change the scale"),
        (lambda x: quantize(x, element((1, 2), (0, 0), dimension=1)), "2 scales for a dimension of size 3"),
        (lambda x: quantize(x, element((0.0,))), "scales must be positive"),
    ],
)
def test_constraints(function, message):
    with pytest.raises(CanterError, match=message):
        program_of(lambda x: function(quantize(x, element())), [X])
