import pytest

from fuzz.checking import check

COUNTS = {"native": 50, "weights": 30, "decomposed": 40, "vmap": 40, "grad": 40, "mlir": 30, "canter": 15, "xla": 5}


@pytest.mark.parametrize(("engine", "seed"), [(engine, seed) for engine in COUNTS for seed in range(COUNTS[engine])])
def test_engines_agree_with_the_evaluator(engine, seed, monkeypatch):
    monkeypatch.setenv("CANTER_GUARD_PAGES", "1")
    check(engine, seed)
