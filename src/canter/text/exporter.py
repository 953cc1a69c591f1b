"""From programs to the syntax tree, in ops and types that every StableHLO consumer knows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from canter import dtypes, ops
from canter.errors import CanterError, UnsupportedError
from canter.ops.calls import Callee
from canter.ops.unknown import is_unknown
from canter.program import (
    Block,
    Builder,
    Literal,
    Location,
    Op,
    OpKind,
    TensorType,
    TupleType,
    Value,
    as_results,
    symbols_in,
)
from canter.text import annotations, shardy
from canter.text.arithmetic import INDEX, Arithmetic
from canter.text.attributes import spell
from canter.text.dynamic import DYNAMIC_FORMS, size_operand_rank
from canter.text.fields import is_omitted, schema
from canter.text.module import Func, Module
from canter.text.scanner import quote
from canter.text.symbols import whole_symbols
from canter.text.syntax import (
    UNIT,
    AnnotatedLocation,
    Dense,
    Dictionary,
    Dynamic,
    FunctionType,
    Node,
    Reference,
    Region,
    Slot,
)
from canter.text.writer import Writer

# StableHLO has no 1-bit integers, so they are written as bytes that are wrapped after each op.
STAND_INS = {dtypes.info("int1").numpy: dtypes.int8, dtypes.info("uint1").numpy: dtypes.uint8}
_ON_ONE_BIT = {"stablehlo.popcnt": "stablehlo.convert", "stablehlo.count_leading_zeros": "stablehlo.not"}


@dataclass(frozen=True)
class Spelling:
    """How to write an op: its name and attributes, and its regions with the op that ends them."""

    name: str
    attributes: Mapping[str, Any] = field(default_factory=dict)
    regions: Sequence[Block] = ()
    terminator: str = "stablehlo.return"


Spellings = Mapping[OpKind, Callable[[Op], Spelling | None]]


@functools.lru_cache(maxsize=4096)
def written(type: Any) -> Any:
    """A type as the text declares it."""
    if isinstance(type, TupleType):
        return TupleType(tuple(map(written, type.elements)))
    if not isinstance(type, TensorType):
        return type
    shape: Any = tuple(size if isinstance(size, int | Dynamic) else Dynamic() for size in type.shape)
    return TensorType(shape, STAND_INS.get(type.dtype, type.dtype), type.quantization)


def _true_dtype(type: Any) -> str:
    return dtypes.name(type.dtype) if getattr(type, "dtype", None) in STAND_INS else ""


def _spell_location(location: Location) -> str:
    place = f"{quote(location.file)}:{location.line}:{location.column}" if location.file else ""
    return f"{quote(location.label)}({place})" if place and location.label else place or quote(location.label)


class ModuleExporter:
    """With `portable`, ops of other dialects are written as their decompositions if they have one."""

    def __init__(self, module: Module, spellings: Spellings, portable: bool, locations: bool) -> None:
        self.module, self.spellings, self.portable, self.locations = module, spellings, portable, locations
        self._taken = {*module.functions, *(node.extras.get("sym_name") for node in module.declarations)}
        self._names: dict[Any, str] = {each.program: name for name, each in module.functions.items()}
        self._outlined: list[Node] = []

    def export(self) -> Node:
        module = self.module
        functions = [_FunctionExporter(self).export(name, each) for name, each in module.functions.items()]
        extras = {**module.attributes, **({} if module.name is None else {"sym_name": module.name})}
        body = Region((), [*module.declarations, *functions, *self._outlined])
        return Node("builtin.module", extras=extras, regions=[body])

    def outline(self, block: Block, name: str) -> Reference:
        """A function with this body. Equal bodies share one."""
        if block not in self._names:
            node = _FunctionExporter(self).export(name, Func(block, is_public=False))
            if (text := Writer().node(node)) not in self._names:
                while name in self._taken:
                    name = f"{node.extras['sym_name']}.{len(self._taken) + len(name)}"
                self._names[text] = node.extras["sym_name"] = name
                self._taken.add(name)
                self._outlined.append(node)
            self._names[block] = self._names[text]
        return Reference(self._names[block])


def _stands_alone(block: Block) -> bool:
    """Whether the region could be a function: it needs no value and no size from around it."""
    if block.captures:
        return False
    known = whole_symbols(block.parameter_types) | {op["symbol"] for op in block.walk() if op.kind.redefine}
    return symbols_in((*block.parameter_types, *block.walk())) <= known


class _FunctionExporter(Arithmetic):
    def __init__(self, module: ModuleExporter) -> None:
        super().__init__()
        self.module = module
        self._slots: dict[Value, Slot] = {}

    def export(self, name: str, function: Func) -> Node:
        program = function.program
        body = self._region(program, "func.return")
        inputs, outputs = (tuple(x.type for x in slots) for slots in (body.parameters, body.nodes[-1].operands))
        extras = {**function.attributes, "sym_name": name, "function_type": FunctionType(inputs, outputs)}
        extras["sym_visibility"] = "public" if function.is_public else "private"
        for key, types, given in (
            ("arg_attrs", program.parameter_types, function.parameter_attributes),
            ("res_attrs", program.result_types, function.result_attributes),
        ):
            found = [self._type_attributes(type) | dict(more) for type, more in zip(types, given or [{}] * len(types))]
            if any(found):
                extras[key] = tuple(Dictionary(sorted(each.items())) for each in found)
        if self.keys.keys:
            extras["canter.symbols"] = self.keys.declarations()
        return Node("func.func", extras=extras, regions=[body])

    def _type_attributes(self, type: Any) -> dict[str, Any]:
        shape = self.keys.spell(*type.shape) if isinstance(type, TensorType) and not type.is_static else ""
        return {name: text for name, text in (("canter.shape", shape), ("canter.dtype", _true_dtype(type))) if text}

    def _region(self, block: Block, terminator: str = "stablehlo.return") -> Region:
        outer = self.nodes, self.reach
        self.nodes, self.reach = [], self.reach.new_child()
        region = Region([Slot(written(type)) for type in block.parameter_types], self.nodes)
        for parameter, slot in zip(block.parameters, region.parameters):
            self.notice(slot, parameter.type)
        results = self._inline(block, region.parameters)
        if terminator:
            self.nodes.append(Node(terminator, results))
        self.nodes, self.reach = outer
        return region

    def _inline(self, block: Block, arguments: Sequence[Slot]) -> list[Slot]:
        self._slots.update(zip(block.parameters, arguments))
        for op in block.ops:
            if op.kind is not ops.size_tensor:  # which is written where it is first used
                try:
                    self._slots.update(zip(op.results, self._op(op, [*map(self._slot, op.operands)])))
                except CanterError as error:
                    raise error.at(op.location) from None
        return [*map(self._slot, block.results)]

    def _slot(self, value: Value) -> Slot:
        if value.op and value.op.kind is ops.size_tensor:
            return self.tensor(value.op["values"], value.op["shape"], value.op["dtype"])
        return self._slots[value]

    def _op(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        kind, name = op.kind, op.kind.name
        if kind in self.module.spellings and (chosen := self.module.spellings[kind](op)):
            regions = [self._region(block, chosen.terminator) for block in chosen.regions]
            return self._add(op, Node(chosen.name, operands, extras=dict(chosen.attributes), regions=regions))
        if is_unknown(kind):
            regions = [self._region(*pair) for pair in zip(op["regions"], op["terminators"], strict=True)]
            return self._add(op, Node(name, operands, (), dict(op["properties"]), dict(op["attributes"]), regions))
        if name in _OWN_RULES:
            return _OWN_RULES[name](self, op, operands)
        is_foreign = self.module.portable and kind.decompose and not name.startswith(("stablehlo.", "chlo."))
        if schema(name) is None or is_foreign:
            return self._decomposed(op, operands)
        return self._standard(op, operands, kind, op.attributes)

    def _add(self, op: Op, node: Node) -> Sequence[Slot]:
        """Finish the node that gives the op's results."""
        node.results = [Slot(written(value.type)) for value in op.results]
        self.nodes.append(node)
        location = op.location
        if isinstance(location, AnnotatedLocation) and location.op_name == op.kind.name:
            node.extras = dict(location.attributes) | node.extras
        if location and self.module.locations:
            node.location = _spell_location(location)
        if "result_types" in op.attributes and symbols_in(op["result_types"]):
            for slot, value in zip(node.results, op.results):
                self.notice(slot, value.type)
            node.extras["canter.shapes"] = tuple(self.keys.spell(*getattr(x.type, "shape", ())) for x in op.results)
        inner = [type for block in op.regions for type in block.parameter_types] if node.regions else []
        true_dtypes = tuple(map(_true_dtype, [*(value.type for value in op.results), *inner]))
        if not any(true_dtypes):
            return node.results
        node.extras["canter.dtypes"] = true_dtypes
        return [
            self._wrapped(op, slot, x) if true else slot for slot, x, true in zip(node.results, op.results, true_dtypes)
        ]

    def _wrapped(self, op: Op, slot: Slot, value: Value) -> Slot:
        if op.kind is ops.convert and dtypes.is_a(op.operands[0].dtype, dtypes.INEXACT):
            low, high = (self.number(limit, slot.type.dtype) for limit in dtypes.limits(value.dtype))
            slot = self.helper("clamp", (low, slot, high), slot.type)
        else:
            slot = self.helper("and", (slot, self.filled(1, slot, value.shape)))
            slot = self.helper("negate", [slot]) if slot.type.dtype == dtypes.int8 else slot
        self.nodes[-1].extras = {"canter.same": UNIT}
        return slot

    def _decomposed(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        if op.kind.decompose is None:
            raise UnsupportedError(f"StableHLO has no spelling for the op {op.kind.name}")
        with Builder() as builder:
            builder.location = op.location
            parameters = [builder.parameter(x.type) for x in op.operands]
            block = builder.finish(as_results(op.kind.decompose(*parameters, **op.attributes)))
        return self._inline(block, operands)

    def _standard(self, op: Op, operands: list[Slot], kind: OpKind, attributes: Mapping[str, Any]) -> Sequence[Slot]:
        name, own = kind.name, schema(kind.name)
        assert own
        symbolic = {key for key, item in attributes.items() if key != "result_types" and symbols_in(item)}
        dynamic, moved = DYNAMIC_FORMS.get(name, (name, ()))
        if not symbolic.issubset(moved):
            return self._opaque(op, operands)
        if symbolic or dynamic == name:
            name, operands = dynamic, operands + [self._size_operand(key, attributes[key]) for key in moved]
            attributes = {key: item for key, item in attributes.items() if key not in moved}
        fields = {
            key: item
            for key, item in attributes.items()
            if key in own.codecs and not is_omitted(key, item, kind.defaults, op.attributes)
        }
        blocks = [block for key in own.regions for block in as_results(attributes[key])]
        if name.startswith("@"):
            extras = {key: own.codecs[key].encode(item) for key, item in fields.items()}
            return self._add(op, self._custom_call(name[1:], operands, blocks, extras))
        if "value" in fields:
            array, type = fields["value"].array, written(op.result.type)
            literal = fields["value"] if array.dtype == type.dtype else Literal(array.astype(type.dtype))
            fields["value"] = Dense(literal, type)
        if attributes.get("total_order"):
            fields["compare_type"] = "TOTALORDER"
        if name in _ON_ONE_BIT and _true_dtype(op.result.type):
            name = _ON_ONE_BIT[name]
        return self._add(op, Node(name, operands, (), fields, {}, [*map(self._region, blocks)]))

    def _size_operand(self, name: str, item: Any) -> Slot:
        rank = size_operand_rank(name)
        values = [item] if rank == 0 else item if rank == 1 else [size for pair in item for size in pair]
        return self.tensor(values, (len(item), 2)[:rank] if rank else (), dtypes.int64 if rank else dtypes.int32)

    def _custom_call(self, target: str, operands: list[Slot], blocks: Sequence[Any], extras: dict[str, Any]) -> Node:
        if not all(isinstance(block, str) or _stands_alone(block) for block in blocks):
            raise UnsupportedError(f"cannot write {target} with a region that uses values from around it")
        called = [Reference(x) if isinstance(x, str) else self.module.outline(x, f"{target}.body") for x in blocks]
        fields = {"call_target_name": target} | ({"called_computations": tuple(called)} if called else {})
        return Node("stablehlo.custom_call", operands, (), fields, extras)

    def _annotation(self, op: Op) -> dict[str, Any]:
        """Attributes by which canter reads the op back, whatever stands for it in the text."""
        blocks: list[Block] = []
        pairs = [(key, annotations.encode(item, self.keys, blocks)) for key, item in op.attributes.items()]
        found = {"canter.op": op.kind.name, "canter.operands": len(op.operands)}
        found |= {"canter.attributes": Dictionary(sorted(pairs))} if pairs else {}
        if op.kind.has_effect and op.location:
            found["canter.location"] = annotations.encode_location(op.location)
        return found

    def _opaque(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        """A custom call. It claims no effect, so that a consumer which cannot check or print may drop it."""
        target = "canter." + op.kind.name.partition(".")[2]
        return self._add(op, self._custom_call(target, operands, op.regions, self._annotation(op)))

    def _check_size(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        # Reading the text back adds the checks that its ops imply, so repeats are dropped to keep it a fixed point.
        if (key := (op["left"], op["relation"], op["right"])) in self.reach:
            return ()
        self.reach[key] = True
        holds = self.compare(
            "EQ" if op["relation"] == "==" else "LE", self.scalar(op["left"]), self.scalar(op["right"])
        )
        shown = {size: index for index, size in enumerate({x: 0 for x in op["message"] if symbols_in(x)})}
        message = "".join(f"{{{shown[x]}}}" if x in shown else str(x).replace("{", "(") for x in op["message"])
        node = self._custom_call("shape_assertion", [holds, *map(self.scalar, shown)], (), self._annotation(op))
        node.fields |= {"has_side_effect": True, "api_version": 2}
        node.extras["error_message"] = message
        return self._add(op, node)

    def _define_size(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        self.define(op["symbol"], self.helper("convert", operands, INDEX))
        self.nodes[-1].extras = {"canter.defines": self.keys.key(op["symbol"])}
        if op.location:
            self.nodes[-1].extras["canter.location"] = annotations.encode_location(op.location)
        return ()

    def _dynamic_slice(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        if not symbols_in(op["slice_sizes"]):
            return self._standard(op, operands, op.kind, op.attributes)
        (x, *indices), shape, rank = operands, op.operands[0].shape, op.operands[0].rank
        starts = self.vector([self.helper("convert", [index], INDEX) for index in indices])
        room = self.tensor([whole - part for whole, part in zip(shape, op["slice_sizes"])], (rank,))
        starts = self.helper("minimum", (starts, room))
        starts = self.helper("maximum", (starts, self.tensor([0] * rank, (rank,))))
        limits = self.helper("add", (starts, self.tensor(op["slice_sizes"], (rank,))))
        operands = [x, starts, limits, self.tensor([1] * rank, (rank,))]
        return self._add(op, Node("stablehlo.real_dynamic_slice", operands, extras=self._annotation(op)))

    def _composite(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        attributes = Dictionary(op["composite_attributes"])
        try:
            spell(attributes)
        except UnsupportedError:
            return self._decomposed(op, operands)
        body = op["decomposition"]
        if not _stands_alone(body) or [x.type for x in operands] != [*map(written, body.parameter_types)]:
            return self._decomposed(op, operands)
        fields = {"name": op["name"], "decomposition": self.module.outline(body, op["name"] + ".impl")}
        fields |= {
            key: item for key, item in (("composite_attributes", attributes), ("version", op["version"])) if item
        }
        return self._add(op, Node(op.kind.name, operands, (), fields))

    def _call(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        callee: Callee = op["callee"]
        types = [x.type for x in (*operands, *map(Slot, map(written, (value.type for value in op.results))))]
        if types != [*map(written, callee.program.parameter_types + callee.program.result_types)]:
            return self._decomposed(op, operands)  # MLIR allows a call no more static than its callee
        return self._add(
            op, Node("func.call", operands, (), {"callee": self.module.outline(callee.program, callee.name)})
        )

    def _user_call(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        own = {key: op[key] for key in ("has_side_effect", "backend_config", "api_version")}
        known = {*own, "call_target_name", "called_computations", "result_types"}
        extras = {key: item for key, item in op.attributes.items() if key not in known}
        node = self._custom_call(op["call_target_name"], operands, op["called_computations"], extras)
        node.fields |= {key: item for key, item in own.items() if item != op.kind.defaults[key]}
        return self._add(op, node)

    def _quantized(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        return self._standard(op, operands, ops.REGISTRY[op["op_name"]], op.attributes)

    def _retype(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        return self._add(op, Node("stablehlo.bitcast_convert", operands))

    def _stop_gradient(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        return self._add(op, Node("stablehlo.convert", operands, extras=self._annotation(op)))

    def _checkpoint(self, op: Op, operands: list[Slot]) -> Sequence[Slot]:
        index, regions = self.number(0, dtypes.int32), [self._region(op["body"])]
        return self._add(op, Node("stablehlo.case", [index], extras=self._annotation(op), regions=regions))


_OWN_RULES = {
    **shardy.WRITERS,
    "canter.check": _FunctionExporter._opaque,
    "canter.print": _FunctionExporter._opaque,
    "canter.check_size": _FunctionExporter._check_size,
    "canter.checkpoint": _FunctionExporter._checkpoint,
    "canter.define_size": _FunctionExporter._define_size,
    "canter.quantized": _FunctionExporter._quantized,
    "canter.retype": _FunctionExporter._retype,
    "canter.stop_gradient": _FunctionExporter._stop_gradient,
    "func.call": _FunctionExporter._call,
    "stablehlo.composite": _FunctionExporter._composite,
    "stablehlo.custom_call": _FunctionExporter._user_call,
    "stablehlo.dynamic_slice": _FunctionExporter._dynamic_slice,
}
