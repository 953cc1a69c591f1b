import jax
import numpy as np
import pytest
from programs import evaluated

from canter import ops

OUTPUTS = [((), np.uint32), ((3, 5, 3), np.uint32), ((3, 4, 2), np.uint8), ((7,), np.uint64)]


@pytest.mark.parametrize("algorithm", ["THREE_FRY", "PHILOX", "DEFAULT"])
def test_streams_are_those_of_xla(algorithm):
    state, chosen = np.array([0x123456789ABCDEF, 2**64 - 3], np.uint64), jax.lax.RandomAlgorithm[f"RNG_{algorithm}"]
    with jax.enable_x64(True):
        streams = jax.jit(lambda state: [jax.lax.rng_bit_generator(state, *each, chosen) for each in OUTPUTS])(state)
    for (shape, dtype), expected in zip(OUTPUTS, streams):

        def generate(state, like):
            return ops.rng_bit_generator(state, rng_algorithm=algorithm, shape=like.shape, dtype=like.dtype)

        for symbolic in ((), (3, 4, 5, 7)):
            actual = evaluated(generate, state, np.zeros(shape, dtype), symbolic=symbolic)
            assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


def draw(distribution, a, b):
    def twice(a, b):
        return [ops.rng(a, b, shape=[20_000], rng_distribution=distribution) for _ in range(2)]

    first, second = evaluated(twice, a, b)
    assert not np.array_equal(first, second)
    return first


def test_rng_follows_its_distribution():
    normal = draw("NORMAL", np.float32(5), np.float32(2))
    assert (normal.mean(), normal.std()) == pytest.approx((5, 2), abs=0.15)
    assert set(draw("UNIFORM", np.int8(-2), np.int8(2))) == {-2, -1, 0, 1}
    halves = draw("UNIFORM", np.float16(1), np.float16(2))
    assert (halves.min(), halves.max()) == (1, np.nextafter(np.float16(2), np.float16(0)))
