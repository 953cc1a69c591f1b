"""ONNX's protobuf messages. Loading them apart from the rest of the `onnx` package takes a quarter of the time."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING, Any


def _messages() -> Any:
    package: Any = importlib.util.find_spec("onnx")
    spec: Any = importlib.util.spec_from_file_location("onnx_ml_pb2", Path(package.origin).with_name("onnx_ml_pb2.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto, TypeProto
else:
    _module = _messages()
    AttributeProto, FunctionProto, GraphProto = _module.AttributeProto, _module.FunctionProto, _module.GraphProto
    ModelProto, NodeProto = _module.ModelProto, _module.NodeProto
    TensorProto, TypeProto = _module.TensorProto, _module.TypeProto
