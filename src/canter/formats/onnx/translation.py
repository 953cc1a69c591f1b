"""The state of one model's translation into a program, and what rules may ask of it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter import dtypes, ops
from canter.errors import UnsupportedError
from canter.formats.onnx.protos import GraphProto
from canter.formats.onnx.reader import Model
from canter.formats.onnx.topology import all_nodes
from canter.ops.evaluator import Evaluation
from canter.program import Builder, Op, Size, Symbol, TensorType, Value, current_builder, symbols_in

_current: ContextVar[Translation] = ContextVar("translation")
current_translation = _current.get

RANDOM_KEY = TensorType((2,), dtypes.uint32)
_QUANTIZED_DATA = {"DequantizeLinear": slice(0, 3), "QLinearConv": slice(8, 9)}  # inputs that may be int32 weights


@dataclass
class NeedsArguments(Exception):
    """The program's structure depends on the values, or on the shapes, of these inputs."""

    values: frozenset[str]
    shapes: frozenset[str]
    reason: str


class VariesInLoop(UnsupportedError):
    """Something that must be fixed changes from one iteration of a loop to the next."""


class Translation:
    """Holds the program's parameters: the inputs, the weights met so far, and the hidden random key."""

    def __init__(self, model: Model, builder: Builder, replaced: Mapping[str, np.ndarray]) -> None:
        self.model, self.builder = model, builder
        self.inputs: dict[Value, str] = {}
        self.weights: dict[str, tuple[Value, np.ndarray]] = {}
        self.frozen: set[str] = set()  # float initializers that turned out to shape the program
        self.key: Value | None = None
        self.draws = 0
        self.iterations: list[Value] = []  # the counters of the loops that are being built
        self._replaced = replaced
        self._graphs: list[tuple[GraphProto, dict[str, Value | np.ndarray]]] = []
        self._sizes: dict[Any, Size] = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def initializers(self, graph: GraphProto) -> dict[str, Value]:
        """A graph's initializers: the float and quantized ones as weights, the others as constants."""
        if not graph.initializer and not graph.sparse_initializer:
            return {}
        found = next((values for seen, values in self._graphs if seen is graph or seen == graph), None)
        if found is None:
            storage = self.model.storage
            arrays = {tensor.name: storage.array(tensor) for tensor in graph.initializer}
            arrays |= {sparse.values.name: storage.sparse_array(sparse) for sparse in graph.sparse_initializer}
            wide = any(array.dtype in (dtypes.int32, dtypes.int16, dtypes.uint16) for array in arrays.values())
            quantized = _quantized_names(graph) if wide else set()
            found = {
                name: self._weight(name, array) if name in quantized or _is_weight(array) else array
                for name, array in arrays.items()
            }
            self._graphs.append((graph, found))
        return {name: item if isinstance(item, Value) else ops.constant(item) for name, item in found.items()}

    def _weight(self, name: str, array: np.ndarray) -> Value:
        unique = name if name not in self.weights else f"{name}#{len(self.weights)}"  # subgraphs may reuse names
        value = self.builder.parameter(TensorType(array.shape, array.dtype))
        self.weights[unique] = value, self._replaced.get(unique, array)
        return value

    def random_key(self) -> Value:
        self.key = self.key or self.builder.parameter(RANDOM_KEY)
        return self.key

    def size(self, value: Value, least: int | None = 0, most: int | None = None) -> Size:
        """An integer scalar as a size. Asking twice gives the same size."""
        for builder in _open_builders():
            if (key := (builder, value, least, most)) in self._sizes:
                return self._sizes[key]
        size = self._sizes[current_builder(), value, least, most] = ops.as_size(value, least, None, most)
        return size

    def fixed(self, value: Value, what: str) -> np.ndarray:
        """The elements of a value that shapes the program, computed from constants and initializers."""
        if (array := ops.known(value)) is not None:
            return array
        steps, leaves, symbols = _sources(value)
        weights = {weight: name for name, (weight, _) in self.weights.items() if weight in leaves}
        if self.key in leaves:
            raise UnsupportedError(f"{what} must be fixed, but depends on random numbers")
        if any(leaf not in weights and leaf not in self.inputs for leaf in leaves):
            raise VariesInLoop(f"{what} must be fixed, but depends on the state of a loop")
        by_value = frozenset(name for leaf, name in self.inputs.items() if leaf in leaves)
        by_shape = frozenset(name for leaf, name in self.inputs.items() if symbols & symbols_in(leaf.type))
        if by_value or by_shape:
            raise NeedsArguments(by_value, by_shape, what)
        self.frozen.update(weights.values())
        evaluation = Evaluation()
        evaluation.values.update({weight: self.weights[name][1] for weight, name in weights.items()})
        with np.errstate(all="ignore"):
            for op in steps:
                results = evaluation.apply(op, [evaluation.values[operand] for operand in op.operands])
                evaluation.values.update(zip(op.results, results))
        return evaluation.values[value]


def _is_weight(array: np.ndarray) -> bool:
    info = dtypes.info(array.dtype)
    return info.kind in dtypes.INEXACT | dtypes.STRING or (info.kind in dtypes.INTEGER and info.bits <= 8)


def _quantized_names(graph: GraphProto) -> set[str]:
    nodes = (node for node in all_nodes(graph.node) if node.op_type in _QUANTIZED_DATA)
    return {name for node in nodes for name in node.input[_QUANTIZED_DATA[node.op_type]]}


def _open_builders() -> Iterator[Builder]:
    builder: Builder | None = current_builder()
    while builder:
        yield builder
        builder = builder.parent


def _sources(value: Value) -> tuple[list[Op], set[Value], set[Symbol]]:
    """The ops that compute a value, in order, and the parameters and symbols that they start from."""
    steps, values, symbols = [], {value}, set[Symbol]()
    for builder in _open_builders():
        for op in reversed(builder.ops):
            if values.isdisjoint(op.results) and not (op.kind is ops.define_size and op["symbol"] in symbols):
                continue
            steps.append(op)
            values.difference_update(op.results)
            values.update(op.inputs)
            for each in (op, *(inner for region in op.regions for inner in region.walk())):
                symbols |= symbols_in(each)
    return steps[::-1], values, symbols
