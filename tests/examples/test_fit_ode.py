import runpy
from pathlib import Path

import numpy as np


def test_the_true_rates_are_found():
    example = runpy.run_path(Path(__file__).parents[2] / "examples" / "fit_ode.py")
    np.testing.assert_allclose(example["main"](), example["TRUE_RATES"], rtol=0.03)
