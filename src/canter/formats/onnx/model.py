"""A parsed model: its opsets, functions and initializers."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from canter import dtypes
from canter.formats.onnx.protos import FunctionProto, GraphProto, ModelProto, NodeProto
from canter.formats.onnx.tensors import Storage
from canter.formats.onnx.topology import all_nodes

Opsets = dict[str, int]
_QUANTIZED_DATA = {"DequantizeLinear": slice(0, 3), "QLinearConv": slice(8, 9)}  # inputs that may be wide integers


def domain_of(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def opsets_of(owner: Any) -> Opsets:
    return {domain_of(entry): entry.version for entry in owner.opset_import}


class Initializers(NamedTuple):
    weights: dict[str, np.ndarray]  # floats and quantized integers
    constants: dict[str, np.ndarray]  # indices, shapes and masks


class Model:
    """A model's protobuf, and the storage that holds its tensors."""

    def __init__(self, path: Path, proto: ModelProto, storage: Storage) -> None:
        self.path, self.proto, self.storage = path, proto, storage
        self._functions = {(domain_of(f), f.name, f.overload): f for f in proto.functions}
        # Protobuf hands out the same object for a message for as long as one is alive.
        self._initializers: dict[int, tuple[GraphProto, Initializers]] = {}

    def local_function(self, node: NodeProto) -> FunctionProto | None:
        """The function of the model's own that a node calls, if any."""
        return self._functions.get((domain_of(node), node.op_type, node.overload)) if self._functions else None

    def initializers(self, graph: GraphProto) -> Initializers:
        if not graph.initializer and not graph.sparse_initializer:
            return Initializers({}, {})
        if id(graph) not in self._initializers:
            arrays = {str(tensor.name): self.storage.array(tensor) for tensor in graph.initializer}
            arrays |= {str(each.values.name): self.storage.sparse_array(each) for each in graph.sparse_initializer}
            wide = any(array.dtype in (dtypes.int32, dtypes.int16, dtypes.uint16) for array in arrays.values())
            quantized = _quantized_names(graph) if wide else set()
            weights = {name: array for name, array in arrays.items() if name in quantized or _is_weight(array)}
            constants = {name: array for name, array in arrays.items() if name not in weights}
            self._initializers[id(graph)] = graph, Initializers(weights, constants)
        return self._initializers[id(graph)][1]


def _is_weight(array: np.ndarray) -> bool:
    info = dtypes.info(array.dtype)
    return info.kind in dtypes.INEXACT | dtypes.STRING or (info.kind in dtypes.INTEGER and info.bits <= 8)


def _quantized_names(graph: GraphProto) -> set[str]:
    nodes = (node for node in all_nodes(graph.node) if node.op_type in _QUANTIZED_DATA)
    return {name for node in nodes for name in node.input[_QUANTIZED_DATA[node.op_type]]}
