import numpy as np
import pytest
import scipy.ndimage
from library_checks import assert_close, evaluated, normal

from canter.scipy.ndimage import map_coordinates

IMAGE, PLACES = normal(4, 5, 1), 6 * normal(3, 40)
MODES = {
    "constant": "grid-constant",
    "wrap": "grid-wrap",
    "nearest": "nearest",
    "mirror": "mirror",
    "reflect": "reflect",
}


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("mode", MODES)
def test_values_are_scipys(order, mode):
    for image in IMAGE, (50 * IMAGE).astype(np.int32):
        expected = scipy.ndimage.map_coordinates(image, PLACES, order=order, mode=MODES[mode], cval=3)
        assert_close(evaluated(lambda x, at: map_coordinates(x, at, order, mode, 3), image, PLACES), expected)
