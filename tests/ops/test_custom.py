import pytest
from programs import decomposed, evaluated

from canter import ops
from canter.errors import CanterError, UnsupportedError


@pytest.fixture(autouse=True)
def own_targets(monkeypatch):
    monkeypatch.setattr(ops.custom, "TARGETS", {})


def call(x, **more):
    return ops.custom_call(x, call_target_name="scale", result_types=[x.type], backend_config="3", **more)


def test_a_decomposition_serves_the_evaluator_too():
    ops.register_target("scale", decompose=lambda x, backend_config, **_: x * int(backend_config))
    assert evaluated(call, 2) == decomposed(call, 2) == 6


def test_a_call_with_a_side_effect_is_neither_dropped_nor_merged():
    seen = []
    ops.register_target("scale", evaluate=lambda x, **_: seen.append(x) or x)
    evaluated(lambda x: (call(x, has_side_effect=True), call(x, has_side_effect=True), call(x), x)[-1], 2)
    assert seen == [2, 2]
    with pytest.raises(UnsupportedError, match="only for the evaluator"):
        decomposed(call, 2)


def test_an_unknown_target_is_named():
    with pytest.raises(UnsupportedError, match="@scale is not known"):
        evaluated(call, 2)


@pytest.mark.parametrize("meaning", [{"decompose": lambda x, **_: x > 0}, {"evaluate": lambda x, **_: [x, x]}])
def test_a_target_must_give_the_declared_results(meaning):
    ops.register_target("scale", **meaning)
    with pytest.raises(CanterError, match="scale"):
        evaluated(call, 2)
