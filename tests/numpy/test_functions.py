"""Every function against NumPy and JAX: eager, with a symbolic size, compiled and batched. The table is cases.txt."""

import ast
import functools
import inspect
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp


class Case(NamedTuple):
    group: str
    text: str
    oracle: str
    flags: list

    @property
    def inputs(self):
        return sorted({*re.findall(r"(?<![\w.\"])[a-z]\b", self.text), "v"} & inputs(4).keys())


def read_cases():
    for line in Path(__file__).with_name("cases.txt").read_text().splitlines():
        if line.startswith("["):
            group = line.strip("[]")
        elif line and not line.startswith("#"):
            expressions, *flags = line.split(" ; ")
            text, _, oracle = expressions.partition(" => ")
            yield Case(group, text, oracle or text, flags)


CASES = list(read_cases())
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.text[:40])


@functools.cache
def inputs(n, seed=0):
    rng = np.random.default_rng([n, seed])
    shapes = {"x": (n, 3), "y": (n, 3), "v": (n,), "w": (n,), "u": (3,), "s": (n, n), "t": (2, n, 3)}
    made = {name: rng.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    x, y = made["x"], made["y"]
    return made | {
        "p": np.abs(y) + 0.5,
        "q": np.tanh(x) * 0.9,
        "z": x + 1j * y,
        "h": np.where(np.eye(n, 3, dtype=bool), np.nan, x),
        "e": np.array([0, np.nan, -0.0, np.inf, -np.inf, 1, -2.5, 1e30, 1e-30], np.float32),
        "i": rng.integers(-5, 6, (n, 3), np.int32),
        "j": rng.choice(np.array([-4, -3, 2, 3, 6], np.int32), (n, 3)),
        "k": rng.permutation(np.arange(n, dtype=np.int32) % 3),
        "g": rng.integers(0, 256, (n, 3), np.uint8),
        "b": rng.permutation(np.arange(3 * n) % 2 == 0).reshape(n, 3),
        "m": rng.permutation(np.arange(n) % 2 == 0),
    }


def evaluate(text, namespace, arrays):
    return eval(text, {**namespace, **arrays, "n": arrays["v"].shape[0]})


def on_a_copy(function):
    def call(x, *args, inplace=False):
        function(result := x.copy(), *args)
        return result

    return call


def updated(x, index, method, values):
    """`x.at[index].method(values)` in NumPy."""
    result = x.copy()
    if method == "set":
        result[index] = values
    elif method == "apply":
        values.at(result, index)
    else:
        getattr(np, {"mul": "multiply", "min": "minimum", "max": "maximum"}.get(method, method)).at(
            result, index, values
        )
    return result


NUMPY = {name: getattr(np, name) for name in np.__all__} | {
    "updated": updated,
    "s_": np.s_,
    "add_at": on_a_copy(np.add.at),
}
NUMPY |= {name: on_a_copy(NUMPY[name]) for name in ("put", "place", "put_along_axis", "fill_diagonal")}


def expected(case, arrays):
    text = re.sub(r"(\w)\.at\[(.*?)\]\.(\w+)\(", r"updated(\1, s_[\2], '\3', ", case.oracle).replace("add.at", "add_at")
    with warnings.catch_warnings(action="ignore"):
        return evaluate(text, NUMPY, arrays)


def assert_same(got, wanted, where):
    if isinstance(got, tuple | list):
        assert len(got) == len(wanted), where
        for place, (a, b) in enumerate(zip(got, wanted)):
            assert_same(a, b, f"{where} [{place}]")
        return
    got, wanted = np.asarray(got), np.asarray(wanted)
    assert got.shape == wanted.shape, where
    if got.dtype.kind in "fc":
        np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-6, err_msg=where)
    else:
        np.testing.assert_array_equal(got, wanted, err_msg=where)


def as_function(case):
    return lambda arrays: evaluate(case.text, vars(cnp), arrays)


def chosen(case, n, seed=0):
    return {name: inputs(n, seed)[name] for name in case.inputs}


def described(arrays):
    """The inputs with `n` symbolic, and as little known about it as `jit` knows."""
    n = ct.NamedDimension("n", 2, 4, None)
    return {name: ct.InputInfo([n if size == 4 else size for size in x.shape], x.dtype) for name, x in arrays.items()}


@each_case
def test_eager(case):
    got = as_function(case)(ct.tree.map(cnp.asarray, chosen(case, 4)))
    assert_same(got, expected(case, inputs(4)), case.text)


@pytest.mark.parametrize("group", sorted({case.group for case in CASES}))
def test_compiled_once_for_all_sizes(group):
    cases = [case for case in CASES if case.group == group and "fixed" not in case.flags]
    function = ct.compile(lambda arrays: [as_function(case)(arrays) for case in cases], [described(inputs(4))])
    for n in (4, 7):
        for case, got in zip(cases, function(inputs(n))):
            assert_same(got, expected(case, inputs(n)), f"{case.text} with n = {n}")


@each_case
def test_batched(case):
    if "ragged" in case.flags:  # each example would have its own shape, so a plain trace is checked instead
        traced = ct.trace(as_function(case), [{k: ct.InputInfo(x.shape, x.dtype) for k, x in chosen(case, 4).items()}])
        assert_same(traced.evaluate(chosen(case, 4)), expected(case, inputs(4)), case.text)
        return
    batch = ct.tree.map(lambda *parts: np.stack(parts), chosen(case, 4), chosen(case, 4, 1))
    described_batch = {name: ct.InputInfo(x.shape, x.dtype) for name, x in batch.items()}
    got = ct.trace(ct.vmap(as_function(case)), [described_batch]).evaluate(batch)
    for seed in range(2):
        assert_same(ct.tree.map(lambda x, seed=seed: x[seed], got), expected(case, inputs(4, seed)), case.text)


@pytest.mark.parametrize(
    "case", [case for case in CASES if not {"ragged", "own"} & {*case.flags}], ids=lambda case: case.text[:40]
)
def test_types_are_those_of_jax(case):
    import jax

    wanted = jax.eval_shape(lambda arrays: evaluate(case.text, vars(jax.numpy), arrays), chosen(case, 4))
    got = as_function(case)(ct.tree.map(cnp.asarray, chosen(case, 4)))
    assert [x.dtype.name for x in ct.tree.leaves(got)] == [x.dtype.name for x in jax.tree.leaves(wanted)]


def test_every_public_function_is_tested_and_documented():
    folder = Path(__file__).parent
    used = {node.id for case in CASES for node in ast.walk(ast.parse(case.text)) if isinstance(node, ast.Name)}
    used |= set(re.findall(r"cnp\.(\w+)", "".join(path.read_text() for path in folder.glob("test_*.py"))))
    functions = {name: each for name, each in vars(cnp).items() if name[0] != "_" and inspect.isfunction(each)}
    own = {name: each for name, each in functions.items() if each.__module__.startswith("canter")}
    assert len(own) >= 300
    assert own.keys() - used == set()
    assert [name for name, each in own.items() if not each.__doc__] == []
