"""The transforms, with their tables of rules filled."""

from canter.transforms import (  # noqa: F401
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

__all__ = ["batch", "jvp", "linearize", "transpose"]
