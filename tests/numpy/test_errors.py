"""Mistakes raise the expected kind of error, which says what is wrong and shows the user's line."""

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp

MISTAKES = [
    ("x + x.T", ValueError, "cannot be broadcast"),
    ("x @ x", TypeError, "must have the size"),
    ("x @ 2", ValueError, "cannot multiply"),
    ("x.reshape(4, -1)", ValueError, "cannot reshape"),
    ("x.reshape(-1, -1)", ValueError, "only one size"),
    ("x.sum(2)", IndexError, "axis 2 is out of range"),
    ("x.sum((0, 0))", ValueError, "repeated"),
    ("x.sum(0.5)", TypeError, "must be an integer"),
    ("x.sum(out=x)", NotImplementedError, "immutable"),
    ("x[:0].max()", ValueError, "is empty"),
    ("x[:0].argmin(0)", ValueError, "is empty"),
    ("x.max(where=x > 0)", ValueError, "initial"),
    ("x.squeeze(0)", ValueError, "cannot squeeze"),
    ("x[0, 0, 0]", IndexError, "too many indices"),
    ("x[0.5]", IndexError, "integers or booleans"),
    ("x['a']", TypeError, "integers or booleans"),
    ("x[..., ...]", IndexError, "only one"),
    ("x[::0]", ValueError, "cannot be zero"),
    ("x[:0][0]", IndexError, "empty"),
    ("x[:0][array([0])]", IndexError, "empty"),
    ("x[x.T > 0]", IndexError, "mask of shape"),
    ("x.at[0].set(x)", ValueError, "cannot broadcast"),
    ("x.at[0].add(x)", ValueError, "cannot broadcast"),
    ("x.at[0].get(mode='loose')", ValueError, "must be one of"),
    ("x.__setitem__(0, 1)", TypeError, r"x\.at\[index\]"),
    ("take(x, x.astype(int) + 9, mode='raise')", IndexError, "out of range"),
    ("choose(x.astype(int) + 9, [x, x])", ValueError, "outside the range"),
    ("delete(x, 7, 0)", IndexError, "outside the range"),
    ("put(x, 0, 1)", ValueError, "inplace=False"),
    ("x & x", TypeError, "must be"),
    ("x.astype(int) ** -1", TypeError, "negative powers"),
    ("x.astype(int) + 2**40", ValueError, "does not fit"),
    ("x + x.astype(float8_e5m2)", TypeError, "no common type"),
    ("x.astype('float31')", TypeError, "not an element type"),
    ("sin(None)", TypeError, "expected an array"),
    ("sin('1')", TypeError, "expected an array"),
    ("add(x)", TypeError, "takes 2 arguments"),
    ("where(x, 1)", TypeError, "both x and y"),
    ("asarray([[1], [1, 2]])", ValueError, "same shape"),
    ("asarray([2**40])", ValueError, "wider dtype"),
    ("asarray([1], copy=False)", ValueError, "needs a copy"),
    ("zeros(-1)", ValueError, "negative"),
    ("zeros(2.5)", TypeError, "must be an integer"),
    ("arange(0, 3, 0)", ValueError, "cannot be zero"),
    ("arange(inf)", ValueError, "finite"),
    ("concatenate([x, x.T])", ValueError, "cannot join"),
    ("concatenate([])", ValueError, "at least one"),
    ("stack([x, x[0]])", ValueError, "same shape"),
    ("split(x, 2, 1)", ValueError, "equal sections"),
    ("repeat(x, -1)", ValueError, "negative"),
    ("pad(x, -1)", ValueError, "negative"),
    ("pad(x, (1, 2, 3))", ValueError, "pad_width"),
    ("pad(x, 1, 'edge', constant_values=1)", ValueError, "does not take"),
    ("percentile(x, 101)", ValueError, "from 0 to 100"),
    ("einsum('ij,jk', x, x)", ValueError, "sizes 3 and 2"),
    ("einsum('i', x)", ValueError, "has 1 subscripts"),
    ("einsum('ij->k', x)", ValueError, "no operand has"),
    ("einsum('i.j', x)", ValueError, "not a list of subscripts"),
    ("convolve(x, x)", ValueError, "two vectors"),
]


@pytest.mark.parametrize("run", [lambda f: f, ct.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(("text", "kind", "message"), MISTAKES)
def test_mistake(text, kind, message, run):
    with pytest.raises(kind, match=message) as caught:
        run(lambda x: eval(text, vars(cnp) | {"x": x}))(cnp.ones((2, 3)))
    assert isinstance(caught.value, ct.CanterError)


def test_an_error_shows_the_users_line():
    with pytest.raises(ct.ShapeError, match=r"cnp\.ones\(2\) \+ cnp\.ones\(3\)"):
        cnp.ones(2) + cnp.ones(3)


def test_a_traced_slice_says_what_to_do():
    with pytest.raises(ct.TracingError, match="dynamic_slice"):
        ct.jit(lambda x, start: x[start:])(cnp.ones(3), 1)


@pytest.mark.parametrize("make", [cnp.zeros, lambda n: cnp.broadcast_to(1.0, n) + 1, lambda n: cnp.arange(n * 1.0)])
def test_an_impossible_allocation_is_refused(make):
    with pytest.raises(ct.OutOfMemoryError):
        make(2**50)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless += [endless, endless]
    with pytest.raises(ct.ShapeError, match="nested"):
        cnp.asarray(endless)


def test_separately_named_sizes_broadcast_or_fail_at_run_time():
    function = ct.compile(cnp.add, [ct.InputInfo([(1, 2, 8)], ct.float32)] * 2)
    three, two, one = (np.ones(n, np.float32) for n in (3, 2, 1))
    assert function(three, one).tolist() == function(one, three).tolist() == function(three, three).tolist() == [2] * 3
    with pytest.raises(ct.ShapeError, match="cannot broadcast"):
        function(three, two)
