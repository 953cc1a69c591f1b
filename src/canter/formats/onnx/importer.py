"""Building the program of a model, for given types of its inputs."""

from __future__ import annotations

import contextvars
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from canter import ops, tree
from canter.core import Array, Function, InputInfo
from canter.formats.onnx import narrowing
from canter.formats.onnx.model import Model, opsets_of
from canter.formats.onnx.scope import Scope
from canter.formats.onnx.translation import RANDOM_KEY, Translation
from canter.program import Builder, Location, Replay, Size, Symbol, TensorType, Value, sizes, symbols_in

KEY_NAME = "canter.random_key"
MAX_NARROWINGS = 16  # each starts the translation again; later ones stay checks within the program


@dataclass(frozen=True, eq=False)
class Imported:
    """A model as a function. If it draws random numbers, its last input is their key."""

    function: Function
    takes_key: bool


@dataclass
class _Narrowed(Exception):
    symbol: Symbol
    size: Size
    location: Location | None


def translate(model: Model, types: Mapping[str, Any], fixed: Mapping[str, Any] | None = None) -> Imported:
    """The model for a tree of types for each input. The inputs in `fixed` are taken to have those values."""
    causes: dict[str, Location | None] = {}
    remaining = MAX_NARROWINGS
    while True:
        try:
            # An empty context keeps the program apart from any trace that is in progress.
            run = contextvars.Context().run
            return run(_translate, model, types, fixed or {}, causes, remaining > 0)
        except _Narrowed as found:
            types = {
                name: tree.map(Replay(symbols={found.symbol: found.size}).attribute, t) for name, t in types.items()
            }
            causes[found.symbol.name], remaining = found.location, remaining - 1


def _translate(
    model: Model,
    types: Mapping[str, Any],
    fixed: Mapping[str, Any],
    causes: Mapping[str, Location | None],
    narrow: bool,
) -> Imported:
    graph = model.proto.graph
    shapes = [type.shape for each in types.values() for type in tree.leaves(each)]
    symbols = dict.fromkeys(symbol for shape in shapes for size in shape for symbol in sizes.symbols(size))
    with Builder() as builder, (translation := Translation(model, builder)).active():
        inputs = {name: tree.map(builder.parameter, each) for name, each in types.items()}
        translation.inputs = {value: name for name, each in inputs.items() for value in tree.leaves(each)}
        seen = 0

        def learn_sizes() -> None:
            nonlocal seen
            for op in builder.ops[seen:]:
                if found := narrowing.implied(op, symbols):
                    raise _Narrowed(*found, op.location)
            seen = len(builder.ops)

        given = inputs | {name: tree.map(ops.constant, arrays) for name, arrays in fixed.items()}
        scope = Scope(ChainMap(), opsets_of(model.proto), {})
        results = scope.run_graph(graph, given, learn_sizes if narrow and symbols else None)
        outputs = {output.name: result for output, result in zip(graph.output, results)}
        if translation.key:
            inputs[KEY_NAME] = translation.key
        infos = {name: _input_info(x.type, causes) for name, x in inputs.items() if isinstance(x, Value)}
        baked = {translation.weights[name][0]: translation.weights[name][1] for name in translation.frozen}
        kept = {name: (v, Array(array)) for name, (v, array) in translation.weights.items() if v not in baked}
        function = Function.from_values(builder, inputs, outputs, kept, input_infos=infos)
        if baked and function.program.captures:
            function = with_constants(function, baked)
    return Imported(function, translation.key is not None)


def _input_info(type: TensorType, causes: Mapping[str, Location | None]) -> InputInfo:
    """What an input accepts. A size out of range is blamed on the node that limits it."""
    info = InputInfo.of(type)
    info.location = next((causes[symbol.name] for symbol in symbols_in(type) if symbol.name in causes), None)
    return info


def with_constants(function: Function, constants: Mapping[Value, np.ndarray]) -> Function:
    """The function with some of the values that it captures, or of its trailing inputs, made constant."""
    program = function.program
    with Builder() as builder:
        replay = Replay()
        replay.values.update({value: ops.constant(array) for value, array in constants.items()})
        arguments = [replay.values.get(value) or builder.parameter(value.type) for value in program.parameters]
        block = builder.finish(replay.inline(program, arguments))
    names = list(function.input_signature)
    names = names[: len(names) - len(program.parameters) + len(block.parameters)]
    inputs, infos = function.input_signature, function.input_infos
    return Function(
        block, {n: inputs[n] for n in names}, function.output_signature, function.weights, {n: infos[n] for n in names}
    )


def without_key(imported: Imported) -> Function:
    """The function with its random key, if it has one, fixed at zero."""
    if not imported.takes_key:
        return imported.function
    key = np.zeros(2, RANDOM_KEY.dtype)
    return with_constants(imported.function, {imported.function.program.parameters[-1]: key})
