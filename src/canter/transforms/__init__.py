"""Passes from program to program."""

from canter.transforms import (  # each fills a table of rules
    batched_control,
    batched_ops,
    combining,
    control_derivatives,
    control_transposes,
    derivatives,
    sharded,
    transposes,
)
from canter.transforms.batching import batch
from canter.transforms.forward import jvp, linearize
from canter.transforms.reverse import transpose
