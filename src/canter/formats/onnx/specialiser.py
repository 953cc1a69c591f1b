"""Models whose program depends on their arguments."""

from __future__ import annotations

from canter import dtypes
from canter.core import Function
from canter.formats.onnx.importer import translate
from canter.formats.onnx.reader import Model
from canter.program import TensorType, sizes


def function_of(model: Model) -> Function:
    graph, types = model.proto.graph, {}
    initialized = {tensor.name for tensor in graph.initializer}
    for each in graph.input:
        if each.name not in initialized:
            tensor = each.type.tensor_type
            shape = [
                d.dim_value if d.HasField("dim_value") else sizes.symbol(d.dim_param or f"{each.name}_dim{axis}")
                for axis, d in enumerate(tensor.shape.dim)
            ]
            types[each.name] = TensorType(tuple(shape), dtypes.from_onnx(tensor.elem_type).numpy)
    return translate(model, types).function
