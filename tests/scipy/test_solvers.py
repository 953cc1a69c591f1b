import numpy as np
import pytest
from library_checks import assert_close, check_gradient, evaluated, normal

import canter as ct
import canter.numpy as cnp
from canter.scipy.optimize import minimize
from canter.scipy.sparse.linalg import cg


def definite(a):
    return a @ a.conj().T + np.eye(5)


@pytest.mark.parametrize("dtype", [float, complex])
def test_cg_and_its_gradient(dtype):
    def ours(a, b):
        return cg(definite(a), b, tol=1e-13, M=lambda x: x / cnp.diag(definite(a)))[0]

    def theirs(a, b):
        return np.linalg.solve(definite(a), b)

    a, b = normal(5, 5, dtype=dtype), normal(5, dtype=dtype)
    assert_close(evaluated(ours, a, b), theirs(a, b))
    check_gradient(ours, a, b, oracle=theirs)


def test_cg_on_a_tree_eagerly_and_batched():
    def solve(x, y):
        return cg(lambda v: {"x": 2 * v["x"] + v["y"], "y": v["x"] + 3 * v["y"]}, {"x": x, "y": y}, tol=1e-12)[0]

    x, y = normal(2, 3), normal(2, 3, seed=1)
    for found in solve(x, y), ct.jit(ct.vmap(solve))(x, y):
        assert_close(found, {"x": (3 * x - y) / 5, "y": (2 * y - x) / 5})


def rosenbrock(x, a):
    return cnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (a - x[:-1]) ** 2)


def test_bfgs_finds_rosenbrocks_minimum_from_each_start():
    found = ct.jit(ct.vmap(lambda x: minimize(rosenbrock, x, (1.0,), method="BFGS")))(3 * normal(6, 2))
    assert found.success.all() and (found.nfev < 200).all()
    assert_close(found.x, np.ones((6, 2)), 1e-4)


def test_bfgs_in_float32_reports_why_it_stopped():
    x = np.zeros(3, np.float32)
    found = minimize(lambda x: cnp.sum(cnp.cosh(x - 2)) + 100, x)
    assert_close((found.x, found.status), (x + 2, 0))
    assert evaluated(lambda x: minimize(rosenbrock, x, (1.0,), options={"maxiter": 2}).status, x) == 1
    assert evaluated(lambda x: minimize(cnp.sum, x).status, x) == 3
