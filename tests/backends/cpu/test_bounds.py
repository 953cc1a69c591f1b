"""Arguments lie against pages that may not be read, so an access past either end stops the process."""

import numpy as np
import pytest
from cpu_targets import native
from fuzz.engines import fenced

import canter as ct


@pytest.mark.parametrize("target", ["host", "avx2", "sse2"])
@pytest.mark.parametrize(("dtype", "rows", "width"), [("float64", 134, 2), ("float64", 5, 3), ("float32", 10, 4)])
def test_a_short_tail_of_interleaved_elements(dtype, rows, width, target):
    def share(x, best):
        return best / (x == best[:, None]).astype(dtype).sum(1)

    x, best = np.ones((rows, width), dtype), np.ones(rows, dtype)
    f = ct.trace(share, args=[ct.InputInfo(each.shape, dtype) for each in (x, best)])
    for at_end in (True, False):
        np.testing.assert_array_equal(native(f, target)(fenced(x, at_end), fenced(best, at_end))[0], share(x, best))
