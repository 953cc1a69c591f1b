"""What each ONNX op means, by family. An op that ONNX defines by a function body has a rule only where its body is
slow, loses precision or hides sizes, or where older opsets mean something else."""

from canter.formats.onnx.rules import (
    casts,
    control,
    convolution,
    einsum,
    elementwise,
    indexing,
    linear,
    loops,
    microsoft,
    normalization,
    packed,
    pooling,
    quantization,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    selection,
    sequences,
    shapes,
    signal,
    slicing,
)
from canter.formats.onnx.rules.registry import Node, find_rule

__all__ = ["Node", "find_rule"]
