import numpy as np
import pytest
import scipy.linalg
from library_checks import Table, check_gradient, marked, normal

import canter as ct

A, C, B, V = normal(4, 4), normal(4, 4, dtype=complex), normal(4, 3), normal(4)


def gram(a):
    return a @ a.conj().T


CASES = {
    "solve_triangular": (lambda la, a, b: [la.solve_triangular(a, b, t, t == 1, t == 2) for t in range(3)], C, B),
    "cho_solve": (lambda la, a, v: [la.cho_solve(la.cho_factor(gram(a), low), v) for low in (False, True)], C, V),
    "cholesky": (lambda la, a: la.cholesky(gram(a), check_finite=False), A),
    "lu": (lambda la, b: [la.lu(b), la.lu(b.T, permute_l=True)], B),
    "lu_factor": (lambda la, a: [x * 1.0 for x in la.lu_factor(a)], C),
    "lu_solve": (lambda la, a, b: [la.lu_solve(la.lu_factor(a), b, t) for t in (0, 2)], C, B),
    "solve": (lambda la, a, v: [la.solve(a, v, assume_a="sym"), la.solve(gram(a), v, assume_a="pos")], A, V),
    "inverses": (lambda la, a: [la.inv(a), la.det(a), la.norm(a)], A),
    "qr": (lambda la, b: [la.qr(b, mode="economic"), la.qr(b, mode="r")], B),
    "eigh": (lambda la, a: [abs(x) for x in la.eigh(a, gram(a), lower=False)], A),
    "singular": (lambda la, b: [la.polar(b), la.polar(b, "left"), la.svdvals(b), la.svd(b)[1], la.pinv(b)], B),
    "expm": (lambda la, a: la.expm(a), np.stack([A, 6 * A, 0 * A])),
    "patterns": (lambda la, b, v: [la.block_diag(b, v), la.toeplitz(v, b[0]), la.circulant(v), la.hilbert(3)], B, V),
}
TABLE = Table(
    {
        name: (lambda *xs, f=f: f(ct.scipy.linalg, *xs), lambda *xs, f=f: f(scipy.linalg, *xs), *args)
        for name, (f, *args) in CASES.items()
    },
    native=["solve_triangular", "expm"],
)


@pytest.mark.conformance
def test_every_case_compiled():
    TABLE.check_all_compiled()


@pytest.mark.parametrize("name", marked(TABLE.cases, ["singular", "eigh", "lu_solve"]))
def test_values(name):
    TABLE.check(name)


@pytest.mark.parametrize("name", marked(TABLE.cases, ["singular", "eigh", "lu_solve"]))
def test_gradients(name):
    function, oracle, *args = TABLE.cases[name]
    check_gradient(function, *args, oracle=oracle)
