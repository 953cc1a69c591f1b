import numpy as np
import pytest
from programs import evaluated

from canter import ops
from canter.errors import UnsupportedError

X = np.arange(4, dtype=np.int32)
COLLECTIVES = [
    lambda x, **given: ops.all_reduce(x, computation=ops.combiner(ops.add, x.dtype), **given),
    lambda x, **given: ops.reduce_scatter(x, computation=ops.combiner(ops.add, x.dtype), scatter_dimension=0, **given),
    lambda x, **given: ops.all_gather(x, all_gather_dim=0, **given),
    lambda x, **given: ops.all_to_all(x, split_dimension=0, concat_dimension=0, **given),
    ops.collective_broadcast,
    ops.cross_replica_sum,
]


@pytest.mark.parametrize("collective", COLLECTIVES)
def test_one_replica_keeps_its_data_and_several_are_refused(collective):
    np.testing.assert_array_equal(evaluated(lambda x: collective(x, replica_groups=[[0]]), X), X)
    with pytest.raises(UnsupportedError, match="several processes"):
        evaluated(lambda x: collective(x, replica_groups=[[0, 1]]), X)


@pytest.mark.parametrize(("pairs", "expected"), [([[0, 0]], X), ([], X * 0)])
def test_permute_gives_zeros_to_whoever_is_no_target(pairs, expected):
    np.testing.assert_array_equal(
        evaluated(lambda x: ops.collective_permute(x, source_target_pairs=pairs), X), expected
    )


def test_a_transfer_is_refused_by_name_even_if_unused():
    with pytest.raises(UnsupportedError, match="outfeed cannot be run"):
        evaluated(lambda x: (ops.outfeed(x, ops.create_token()), x)[1], X)
