import jax
import numpy as np
import pytest
from library_checks import assert_close, normal

import canter as ct

IMAGE = normal(7, 4, 3, dtype=np.float32)


@pytest.mark.parametrize("method", ["nearest", "bilinear", "cubic", "lanczos3"])
def test_resizing_is_jaxs_for_any_size(method):
    def resized(library, x):
        return [library.image.resize(x, (3, 9, 3), method, antialias) for antialias in (True, False)]

    traced = ct.trace(lambda x: resized(ct, x), [ct.InputInfo(((1, 8, 64), (1, 8, 64), 3), ct.float32)])
    assert_close([resized(ct, IMAGE), traced.evaluate(IMAGE)], [jax.jit(lambda x: resized(jax, x))(IMAGE)] * 2)
