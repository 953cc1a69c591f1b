"""Random index expressions against NumPy, with static sizes and with symbolic ones that may be 0 or 1."""

import numpy as np
import pytest

import canter as ct
import canter.numpy as cnp


def random_index(rng, shape):
    def end():
        return None if rng.random() < 0.4 else int(rng.integers(-6, 7))

    items, picked = [], [(), (2,), (2, 1), (1, 2)]
    for size in shape[: rng.integers(len(shape) + 1)]:
        kind = rng.choice(["slice", "slice", "int", "array"]) if size else "slice"
        if kind == "slice":
            items.append(slice(end(), end(), rng.choice([None, None, 2, -1, -3])))
        elif kind == "int":
            items.append(int(rng.integers(-size, size)))
        else:
            items.append(np.asarray(rng.integers(-size, size, picked[rng.integers(4)]), rng.choice(["i1", "i4", "i8"])))
    for extra in (None, None, True):
        if rng.random() < 0.15:
            items.insert(rng.integers(len(items) + 1), extra)
    if rng.random() < 0.3 and sum(item is not None and item is not True for item in items) == len(shape):
        items.insert(rng.integers(len(items) + 1), ...)
    return tuple(items)


@pytest.mark.parametrize("seed", range(4))
def test_reads_and_updates_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        shape = rng.integers(5, size=rng.integers(1, 4))
        x, index = rng.integers(99, size=shape, dtype=np.int32), random_index(rng, shape)
        values, added, replaced = rng.integers(99, size=x[index].shape, dtype=np.int32), x.copy(), x.copy()
        np.add.at(added, index, values)
        replaced[index] = -1

        def function(x, index=index, values=values):
            return x[index], x.at[index].add(values), x.at[index].set(-1)

        symbolic = ct.trace(function, [ct.InputInfo([(0, 3, 9)] * x.ndim, ct.int32)])
        for results in (function(cnp.asarray(x)), symbolic.evaluate(x)):
            for got, wanted in zip(results, (x[index], added, replaced)):
                np.testing.assert_array_equal(got, wanted, f"{x.shape} {index}", strict=True)


def test_a_mask_serves_every_count_with_one_compile():
    function = ct.jit(lambda x: (x[x > 0], cnp.unique(x[x > 0]), cnp.sort(x[x > 0])[::-1], x[x > 0].sum()))
    for x in np.array([[-1, -2, -3], [2, -1, 2], [3, 1, 2]], np.int32):
        for got, wanted in zip(function(x), (x[x > 0], np.unique(x[x > 0]), np.sort(x[x > 0])[::-1], x[x > 0].sum())):
            np.testing.assert_array_equal(got, wanted)
    assert function.compile_count == 1


def test_an_integer_beyond_a_symbolic_size_is_clamped_or_dropped():
    function = ct.compile(
        lambda x: (x[3], x.at[3].set(9), x.at[-4, np.array([0])].add(9)), [ct.InputInfo([(1, 2, 8), 1], ct.int32)]
    )
    assert [x.ravel().tolist() for x in function(np.int32([[1], [2]]))] == [[2], [1, 2], [1, 2]]
    assert [x.ravel().tolist() for x in function(np.int32([[1], [2], [3], [4]]))] == [[4], [1, 2, 3, 9], [10, 2, 3, 4]]


def test_unsigned_indices_beyond_the_signed_range_do_not_count_from_the_end():
    x, far = cnp.arange(3), np.array([2**64 - 3], np.uint64)
    assert x[far].tolist() == [2]
    assert x.at[far].set(9).tolist() == [0, 1, 2]


def test_updates_combine_in_the_common_type_and_keep_the_arrays():
    result = cnp.asarray([4, 5]).at[np.array([0, 0])].multiply(0.5)
    assert (result.tolist(), result.dtype) == ([1, 5], np.int32)
