import numpy as np
import pytest

import canter as ct
from canter import ir
from canter.ir import ops

SOURCE = """
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %dead = stablehlo.sine %x : tensor<?xf32>
  %0 = call @helper(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %1 = stablehlo.negate %0 : tensor<?xf32>
  %2 = stablehlo.negate %0 : tensor<?xf32>
  %3 = stablehlo.add %1, %2 : tensor<?xf32>
  return %3 : tensor<?xf32>
}
func.func private @helper(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = stablehlo.negate %x : tensor<?xf32>
  %1 = stablehlo.negate %0 : tensor<?xf32>
  %2 = stablehlo.convert %1 : tensor<?xf32>
  %3 = chlo.square %2 : tensor<?xf32> -> tensor<?xf32>
  return %3 : tensor<?xf32>
}
"""
X = np.float32([1, -2, 3])


def names(item):
    return " ".join(op.kind.name.partition(".")[2] for op in ir.walk(item))


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        ("", "sine call negate negate add negate negate convert square"),
        ("dce", "call negate negate add negate negate convert square"),
        ("cse", "sine call negate add negate negate convert square"),
        ("inline", "sine negate negate convert square negate negate add"),
        ("canonicalize", "call negate add negate negate square"),
        ("decompose", "sine call negate negate add negate negate convert multiply"),
        ("inline,fold", "negate negate square negate add"),
    ],
)
def test_each_pass_does_its_own_job(passes, expected):
    module = ir.run_passes(ir.parse(SOURCE), passes)
    assert names(module) == names(ir.parse(ir.print(module))) == expected


@pytest.mark.parametrize("name", ir.list_passes())
def test_passes_keep_the_meaning(name):
    module = ir.run_passes(ir.parse(SOURCE), [name])
    ir.verify(module)
    np.testing.assert_array_equal(ir.function(module).evaluate(X), -2 * X * X)


@ir.pattern("negate")
def cancel(op):
    inner = op.operands[0].op
    return inner.operands[0] if inner and inner.kind is ops.negate else None


def test_patterns_reach_callees_and_regions():
    assert names(ir.rewrite(ir.parse(SOURCE), cancel)) == "call negate negate add convert square"

    def body(index, x):
        return ops.case(index, branches=[ir.region(lambda: ops.negate(ops.negate(x)))])

    assert names(ir.rewrite(ir.build(body, "tensor<i32>", "tensor<2xf32>"), cancel)) == "case"


@pytest.mark.parametrize(
    ("replace", "message"),
    [
        (lambda op: ops.negate(*op.operands), "still applies"),
        (lambda op: ir.constant(1), "must match"),
        (lambda op: 1.0, "must give values"),
    ],
)
def test_faulty_patterns_are_named(replace, message):
    with pytest.raises(ct.CanterError, match=message):
        ir.rewrite(ir.parse(SOURCE), ir.pattern(ops.negate)(replace))


def test_verify_finds_programs_that_were_assembled_wrongly():
    good = ir.build(lambda x: ops.tanh(-x), "tensor<2xf32>")
    mistyped = ir.Op(ops.tanh, good.parameters, {}, [ir.tensor((3,), "float32")], None)
    for block, message in (
        (ir.Block((), good.ops, good.results), "does not define"),
        (ir.Block(good.parameters, good.ops[::-1], good.results), "before it is defined"),
        (ir.Block(good.parameters, (mistyped,), mistyped.results), "same shape"),
    ):
        with pytest.raises(ct.CanterError, match=message):
            ir.verify(block)


def test_a_registered_op_parses_prints_compiles_and_differentiates():
    ir.register_op("test.scale", decompose=lambda x, *, by: x * by, syntax="% , by = $by {} :same")
    module = ir.parse("""
    func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %0 = test.scale %x, by = 1.5 : tensor<3xf32>
      %1 = "test.scale"(%0) {by = 2.0 : f32} : (tensor<3xf32>) -> tensor<3xf32>
      return %1 : tensor<3xf32>
    }""")
    function = ir.function(module)
    assert "test.scale %0, by = 2.0 : tensor<3xf32>" in ir.print(module)
    assert "test.scale" not in function.stablehlo()
    np.testing.assert_array_equal(function(X), 3 * X)
    np.testing.assert_array_equal(ct.grad(lambda x: function(x).sum())(X), [3, 3, 3])


def test_a_registered_custom_call_runs():
    ir.register_custom_call("test_roll", evaluate=lambda x, *, shift, **_: np.roll(x, shift))
    module = ir.parse("""
    func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
      %0 = stablehlo.custom_call @test_roll(%x) {shift = 1} : (tensor<3xf32>) -> tensor<3xf32>
      return %0 : tensor<3xf32>
    }""")
    np.testing.assert_array_equal(ir.function(module).evaluate(X), [3, 1, -2])
