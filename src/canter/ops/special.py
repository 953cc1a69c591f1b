"""CHLO's special functions."""

from __future__ import annotations

import math

import numpy as np

from canter.dtypes import FLOAT
from canter.ops.elementwise import elementwise

erf = elementwise("chlo.erf", FLOAT, np.vectorize(math.erf, [np.float64]))
