"""From the syntax tree to programs. Every op is built anew, so its constraints are checked and its types inferred."""

from __future__ import annotations

import dataclasses
import re
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from canter import dtypes, ops
from canter.errors import CanterError, DTypeError, FormatError, ShapeError, UnsupportedError
from canter.ops.calls import Callee, call
from canter.ops.constraints import require, valid_axes
from canter.ops.unknown import unknown_op
from canter.program import (
    Block,
    Builder,
    Literal,
    Location,
    OpKind,
    Size,
    TensorType,
    TokenType,
    TupleType,
    Value,
    current_builder,
    sizes,
    symbols_in,
)
from canter.text import annotations, dynamic, shardy
from canter.text.attributes import spell
from canter.text.custom_calls import check_custom_call
from canter.text.declared import check_fits, conformed, with_outer_sizes, with_symbols
from canter.text.exporter import STAND_INS
from canter.text.fields import Schema, schema
from canter.text.linker import Linker, references, walk
from canter.text.locations import Locations
from canter.text.module import Func, Module
from canter.text.symbols import declared_symbols, read_sizes, whole_symbols
from canter.text.syntax import AnnotatedLocation, Dictionary, Dynamic, Node, Region, Slot

SPLAT_LIMIT = 1024  # elements; a longer repeated literal becomes a broadcast, and so never takes memory

_ALIASES = {"chlo.tan": "stablehlo.tan", "arith.constant": "stablehlo.constant", "chlo.constant": "stablehlo.constant"}
_FUNCTION_KEYS = {"sym_name", "sym_visibility", "function_type", "arg_attrs", "res_attrs", "canter.symbols"}
_NEEDS_COUNTS = {"stablehlo.all_gather": "all_gather_dim", "stablehlo.reduce_scatter": "scatter_dimension"}
_FOR_CANTER = {"canter.check", "canter.check_size", "canter.print", "canter.checkpoint", "canter.stop_gradient"}


@dataclasses.dataclass
class _Skipped:
    """The result of an op that is there for other consumers: the sizes that it holds, or what it was made from."""

    sizes: list[Size] | None
    sources: Sequence[Value] = ()


class _HelperUsedError(Exception):
    """Another tool has made an ordinary op use a helper's result, so the helpers must be read after all."""


class ModuleImporter:
    """With `fold`, calls are inlined and ops simplified as they are read. Without, they stay as they are written."""

    def __init__(self, linker: Linker, fold: bool) -> None:
        self.linker, self.fold, self.locations = linker, fold, Locations(linker.reader)
        self.callees: dict[str, Callee] = {}
        self.called: set[str] = set()

    def function(self, name: str) -> Func:
        node = self.linker.functions[name]
        try:
            program = _FunctionImporter(self, node).block()
        except _HelperUsedError:
            for function in self.linker.functions.values():
                for each in walk(function.regions[0]):
                    each.extras = {key: item for key, item in each.extras.items() if not key.startswith("canter.")}
            program = _FunctionImporter(self, node).block()

        def foreign(key: str) -> list[dict[str, Any]]:
            own = ("canter.shape", "canter.dtype")
            return [{name: item for name, item in each if name not in own} for each in node.extras.get(key, ())]

        attributes = {key: item for key, item in node.extras.items() if key not in _FUNCTION_KEYS}
        is_public = node.extras.get("sym_visibility", "public") == "public"
        return Func(program, is_public, attributes, foreign("arg_attrs"), foreign("res_attrs"))

    def module(self) -> Module:
        linker, functions = self.linker, {}
        for name in linker.order:
            functions[name] = self.function(name)
            self.callees[name] = Callee(name, functions[name].program)
        # A private function that became a region of its user is written anew from that region.
        used = {
            name for each in linker.functions.values() for node in walk(each.regions[0]) for name in references(node)
        }
        kept = [name for name in linker.functions if functions[name].is_public or name not in used - self.called]
        attributes = dict(linker.module.extras)
        name = attributes.pop("sym_name", None)
        return Module({each: functions[each] for each in kept}, name, attributes, linker.declarations)


class _FunctionImporter:
    """One reading of a function. An inlined function is read again for each call, with that call's sizes."""

    def __init__(self, module: ModuleImporter, node: Node) -> None:
        self.module, self.node, self.fold = module, node, module.fold
        self.values: dict[Slot, Any] = {}
        self.known: ChainMap[Any, Size] = ChainMap()  # sizes by key and by run-time scalar, one layer for each region
        self.symbols: dict[str, Any] = {}
        self.is_inlined = False

    def _parameters(self, actual: Sequence[Any] | None) -> list[Any]:
        """The parameters' types. Their symbols are new, or else the sizes of the actual types."""
        node, slots = self.node, self.node.regions[0].parameters
        attributes = [dict(each) for each in node.extras.get("arg_attrs", [()] * len(slots))]
        self.symbols = declared_symbols(node.extras.get("canter.symbols", Dictionary()))
        self.is_inlined = actual is not None
        types = [_true_type(slot.type, each.get("canter.dtype", "")) for slot, each in zip(slots, attributes)]
        for type, given in zip(types, actual or ()):
            check_fits(given, type, "an argument")
        for each, type in zip(attributes, actual or types):
            for key, size in zip(str(each.get("canter.shape", "")).split(", "), getattr(type, "shape", ())):
                if key in self.symbols and key not in self.known:
                    self.known[key] = sizes.of(self.symbols[key]) if actual is None else size
        if actual is not None:
            return list(actual)
        return [self._shaped(type, each.get("canter.shape")) for type, each in zip(types, attributes)]

    def _shaped(self, declared: Any, text: Any) -> Any:
        if not text or not isinstance(declared, TensorType):
            return with_symbols(declared)
        type = declared.with_shape(tuple(read_sizes(text, self.known)))
        check_fits(type, declared, "the shape in the canter attribute")
        require(all(n >= 0 for n in type.shape if isinstance(n, int)), "a size cannot be negative", ShapeError)
        return type

    def block(self, actual: Sequence[Any] | None = None) -> Block:
        try:
            types = self._parameters(actual)
        except CanterError as error:
            raise error.at(self.module.linker.reader.source.excerpt(self.node.position)) from None
        return self._region(self.node.regions[0], types, self.node.regions[0].nodes[-1].name)

    def inline(self, arguments: Sequence[Value]) -> list[Value]:
        self._parameters([x.type for x in arguments])
        return self._body(self.node.regions[0], arguments, has_terminator=True)

    def _region(self, region: Region, types: Sequence[Any], terminator: str = "stablehlo.return") -> Block:
        if terminator and (not region.nodes or region.nodes[-1].name != terminator):
            raise FormatError(f"a region of this op must end with {terminator}")
        self.known = self.known.new_child()
        with Builder(fold=self.fold) as builder:
            block = builder.finish(self._body(region, [*map(builder.parameter, types)], bool(terminator)))
        self.known = self.known.parents
        return block

    def _body(self, region: Region, arguments: Sequence[Value], has_terminator: bool) -> list[Value]:
        builder, values, locate = current_builder(), self.values, self.module.locations.of
        values.update(zip(region.parameters, arguments))
        for node in region.nodes[: -1 if has_terminator else None]:
            builder.location = location = locate(node)
            try:
                if node.extras and self._annotated(node, location):
                    continue
                results = _RULES.get(node.name, _FunctionImporter._standard)(self, node)
                if len(results) != len(node.results):
                    raise DTypeError(f"{node.name} has {len(results)} results, but {len(node.results)} are declared")
                for x, slot, type in zip(results, node.results, _declared(node)):
                    values[slot] = x if x.type == type else conformed(x, type, f"the result of {node.name}")
            except CanterError as error:
                if isinstance(error.location, Location | None):
                    error.location = self.module.linker.reader.source.excerpt(node.position)
                raise
        return [*map(self._value, region.nodes[-1].operands)] if has_terminator else []

    def _value(self, slot: Slot) -> Value:
        found = self.values[slot]
        if type(found) is Value:
            return found
        if found.sizes is None:
            raise _HelperUsedError
        return ops.size_tensor(values=found.sizes, shape=slot.type.shape, dtype=slot.type.dtype)

    def _operands(self, node: Node) -> list[Value]:
        return [*map(self._value, node.operands)]

    def _sources(self, slots: Sequence[Slot]) -> list[Value]:
        found = [self.values[slot] for slot in slots]
        return [source for each in found for source in ([each] if type(each) is Value else each.sources)]

    def _annotated(self, node: Node, location: Location) -> bool:
        """Deal with the attributes that are not the op's own. Returns whether that was all there was to the op."""
        extras, builder = node.extras, current_builder()
        if "canter.location" in extras:
            builder.location = annotations.decode_location(extras["canter.location"])
        if "canter.op" in extras:
            results = self._restored(node)
            require(len(results) == len(node.results), "canter.op has another number of results", FormatError)
            self.values.update(
                zip(node.results, map(conformed, results, _declared(node), ["the result"] * len(results)))
            )
            return True
        if extras.keys().isdisjoint(("canter.helper", "canter.sizes", "canter.defines", "canter.same")):
            if not self.fold and node.name != "stablehlo.custom_call":
                kept = tuple((key, item) for key, item in extras.items() if not key.startswith("canter."))
                name = dynamic.PLAIN_FORMS.get(node.name, [_ALIASES.get(node.name, node.name)])[0]
                builder.location = AnnotatedLocation(*annotations.encode_location(location), name, kept)
            return False
        require(len(node.results) == 1, "an op that computes sizes has one result", FormatError)
        (slot,) = node.results
        if "canter.sizes" in extras:
            held, type = read_sizes(extras["canter.sizes"], self.known), slot.type
            is_valid = isinstance(type, TensorType) and type.is_static and dtypes.is_a(type.dtype, dtypes.INTEGER)
            require(is_valid and type.size == len(held), "canter.sizes does not fit the op's type", FormatError)
            self.values[slot] = _Skipped(held)
        elif "canter.defines" in extras:
            key = extras["canter.defines"]
            is_new = key in self.symbols and key not in self.known and len(node.operands) == 1
            require(is_new, "canter.defines must name a symbol that has no value yet", FormatError)
            x, symbol = self._value(node.operands[0]), self.symbols[key]
            dynamic.check_size_operand(x.type, "k")
            if self.is_inlined:
                self.known[key] = ops.as_size(x, symbol.min, symbol.opt, symbol.max)
            else:
                ops.define_size(x, symbol=symbol)
                self.known[key] = sizes.of(symbol)
            self.values[slot] = _Skipped(None)
        elif "canter.same" in extras:
            sources = self._sources(node.operands)
            require(sources, "canter.same needs an operand", FormatError)
            self.values[slot] = sources[0]
        else:
            is_size = node.name == "stablehlo.get_dimension_size"
            self.values[slot] = _Skipped(None, () if is_size else self._sources(node.operands)[:128])
        return True

    def _restored(self, node: Node) -> Sequence[Value]:
        """The op that `canter.op` names."""

        def region(index: int) -> Block:
            called = node.fields.get("called_computations", ())
            require(0 <= index < len(node.regions or called), "canter.attributes names a missing region", FormatError)
            return self._regions(node)[index] if node.regions else self._callee(called[index].name).block()

        name, count, pairs = (node.extras.get(f"canter.{key}") for key in ("op", "operands", "attributes"))
        own = schema(name) if isinstance(name, str) and name in ops.REGISTRY else None
        is_valid = (own or name in _FOR_CANTER) and type(count) is int and isinstance(pairs, Dictionary | None)
        require(is_valid, "canter.op must name an op, and come with canter.operands", FormatError)
        attributes = {key: annotations.decode(item, self.known, region) for key, item in pairs or ()}
        annotations.check(ops.REGISTRY[str(name)], attributes)
        is_direct = node.name != "stablehlo.real_dynamic_slice"
        operands = [*map(self._value, node.operands[:count])] if is_direct else self._sources(node.operands)[:count]
        return current_builder().add(ops.REGISTRY[str(name)], operands, attributes)

    def _regions(self, node: Node, terminators: Sequence[str] = ()) -> list[Block]:
        true_dtypes = iter(_true_dtypes(node)[len(node.results) :])
        blocks = []
        for region, terminator in zip(node.regions, terminators or ["stablehlo.return"] * len(node.regions)):
            types = [with_symbols(_true_type(slot.type, next(true_dtypes, ""))) for slot in region.parameters]
            blocks.append(self._region(region, types, terminator))
        return blocks

    def _callee(self, name: str) -> _FunctionImporter:
        if name not in self.module.linker.functions:
            raise UnsupportedError(f"the function {name!r} is declared, but has no body")
        return _FunctionImporter(self.module, self.module.linker.functions[name])

    def _result_types(self, node: Node) -> list[Any]:
        """The types of results that nothing infers."""
        shapes = node.extras.get("canter.shapes", (None,) * len(node.results))
        require(type(shapes) is tuple and len(shapes) == len(node.results), "each result needs a shape", FormatError)
        for key in [key for text in shapes for key in str(text).split(", ") if key in self.symbols]:
            self.known.setdefault(key, sizes.of(self.symbols[key]))
        return [*map(self._shaped, _declared(node), shapes)]

    def _standard(self, node: Node) -> Sequence[Value]:
        if (own := schema(node.name)) is None:
            return self._unknown(node)
        kind, attributes = ops.REGISTRY[_ALIASES.get(node.name, node.name)], node.fields
        if node.regions or own.regions:
            attributes = attributes | _named_regions(own, self._regions(node))
        return self._add(node, kind, self._operands(node), attributes)

    def _add(self, node: Node, kind: OpKind, operands: Sequence[Value], attributes: dict[str, Any]) -> Sequence[Value]:
        declared, own = _declared(node), schema(kind.name)
        assert own
        if kind is not ops.custom_call and kind.name.startswith(("stablehlo.", "chlo.")):
            for slot in (*node.operands, *node.results):
                if type(slot.type) is not TensorType:
                    _require_known_type(slot.type)
        if own.implied:
            attributes = {
                key: self._implied(key, node, operands) for key in own.implied if key not in attributes
            } | attributes
        return ops.add_typed(kind, operands, attributes, declared)

    def _implied(self, key: str, node: Node, operands: Sequence[Value]) -> Any:
        if key == "result_types":
            return self._result_types(node)
        types = _declared(node)
        require(types and isinstance(types[-1], TensorType), f"{node.name} must give a tensor", DTypeError)
        if key == "group_size":
            return _group_size(node, operands, types)
        if key != "shape" or types[-1].is_static:
            return getattr(types[-1], key)
        # Without operands for them, only sizes with a bound may be dynamic, and they follow from the operand's.
        shape, x = list(types[-1].shape), operands[0] if operands else None
        unknown = [axis for axis, size in enumerate(shape) if isinstance(size, Dynamic)]
        if x and isinstance(x.type, TensorType) and len(unknown) == 1 and shape[unknown[0]].bound is not None:
            (axis,) = unknown
            if node.name == "stablehlo.reshape" and not x.type.is_static:
                shape[axis] = sizes.floordiv(x.type.size, sizes.product(shape[:axis] + shape[axis + 1 :]))
            for size, target in zip(x.shape, node.fields.get("broadcast_dimensions", ())):
                shape[axis] = size if target == axis else shape[axis]
        is_known = not any(isinstance(size, Dynamic) for size in shape)
        require(
            is_known, f"the result of {node.name} must be static, or have one bounded size of the operand's", ShapeError
        )
        return shape

    def _unknown(self, node: Node) -> Sequence[Value]:
        if node.name in ("func.func", "builtin.module", "func.return", "stablehlo.return"):
            raise FormatError(f"{node.name} cannot stand here")
        last = [region.nodes[-1] if region.nodes else None for region in node.regions]
        ends = [
            x.name if x and not (x.results or x.regions or x.fields or x.extras or schema(x.name)) else "" for x in last
        ]
        own = schema(node.name)
        return unknown_op(node.name)(
            *self._operands(node),
            properties=Dictionary(sorted(() if own else node.fields.items())),
            attributes=Dictionary(sorted((own.encode(node.fields) if own else {} | _foreign(node)).items())),
            regions=self._regions(node, ends),
            terminators=ends,
            result_types=self._result_types(node),
        )

    def _constant(self, node: Node) -> Sequence[Value]:
        if "value" not in node.fields or node.operands or node.regions or len(node.results) != 1:
            raise FormatError("a constant has a value and one result, and nothing else")
        dense, (declared,) = node.fields["value"], _declared(node)
        literal, type = dense.literal, dense.type
        if isinstance(declared, TensorType) and declared.dtype in STAND_INS and STAND_INS[declared.dtype] == type.dtype:
            literal = Literal(literal.array.astype(declared.dtype))
        if not isinstance(declared, TensorType) or not declared.is_static:
            raise ShapeError(f"a constant must be a tensor with a static shape, not {spell(declared)}")
        if literal.array.shape != type.shape:
            if type.size > SPLAT_LIMIT:
                scalar = ops.add_typed(ops.literal, (), {"value": literal}, [declared.with_shape(())])
                attributes = {"shape": type.shape, "broadcast_dimensions": ()}
                return ops.add_typed(ops.broadcast_in_dim, scalar, attributes, [declared])
            literal = Literal(np.broadcast_to(literal.array, type.shape).copy())
        return ops.add_typed(ops.literal, (), {"value": literal}, [declared])

    def _compare(self, node: Node) -> Sequence[Value]:
        operands, attributes = self._operands(node), dict(node.fields)
        kind = attributes.pop("compare_type", "NOTYPE")
        if kind == "TOTALORDER":
            attributes["total_order"] = True
        return self._add(node, ops.compare, operands, attributes)

    def _with_scalars(self, node: Node) -> Sequence[Value]:
        """`select` and `clamp` take scalars in place of some operands."""
        operands = self._operands(node)
        if len(operands) == 3 and all(isinstance(x.type, TensorType) for x in operands) and operands[1].rank:
            attributes = {"shape": operands[1].shape, "broadcast_dimensions": ()}
            for at in (0,) if node.name == "stablehlo.select" else (0, 2):
                if (x := operands[at]).rank == 0:
                    operands[at] = ops.add_typed(ops.broadcast_in_dim, [x], attributes, [x.type])[0]
        return self._add(node, ops.REGISTRY[node.name], operands, {})

    def _while(self, node: Node) -> Sequence[Value]:
        operands = self._operands(node)
        state, true_dtypes = [x.type for x in operands], iter(_true_dtypes(node)[len(node.results) :])
        require(len(node.regions) == 2, "while has two regions", FormatError)
        for region in node.regions:
            require(len(region.parameters) == len(state), "each region of while takes the loop's state", DTypeError)
            for type, slot in zip(state, region.parameters):
                check_fits(type, _true_type(slot.type, next(true_dtypes, "")), "the loop's state")
        cond, body = (self._region(region, state) for region in node.regions)
        return self._add(node, ops.while_, operands, {"cond": cond, "body": with_outer_sizes([body], state)[0]})

    def _branches(self, node: Node) -> Sequence[Value]:
        own = schema(node.name)
        assert own
        attributes = _named_regions(own, with_outer_sizes(self._regions(node)))
        return self._add(node, ops.REGISTRY[node.name], self._operands(node), attributes)

    def _call(self, node: Node) -> Sequence[Value]:
        require("callee" in node.fields, "a call needs a callee", FormatError)
        name, module = node.fields["callee"].name, self.module
        if name not in module.linker.functions:
            return self._unknown(node)
        if (callee := module.callees.get(name)) and not self.fold:
            program = callee.program
            if symbols_in(program.result_types) <= whole_symbols(program.parameter_types):
                module.called.add(name)
                return call(*self._operands(node), callee=callee)
        return self._callee(name).inline(self._operands(node))

    def _composite(self, node: Node) -> Sequence[Value]:
        require("decomposition" in node.fields, "a composite needs a decomposition", FormatError)
        operands = self._operands(node)
        body = self._callee(node.fields["decomposition"].name).block([x.type for x in operands])
        if any(op.kind.redefine and op["symbol"] in symbols_in(body.result_types) for op in body.ops):
            return self._callee(node.fields["decomposition"].name).inline(operands)
        return self._add(node, ops.composite, operands, node.fields | {"decomposition": body})

    def _custom_call(self, node: Node) -> Sequence[Value]:
        target, attributes = node.fields.get("call_target_name"), _foreign(node) | node.fields
        require(target is not None, "a custom_call needs a call_target_name", FormatError)
        if f"@{target}" in dynamic.PLAIN_FORMS:
            return self._dynamic(node, f"@{target}")
        operands = self._operands(node)
        if target == "shape_assertion" and operands:
            parts: list[Any] = re.split(r"\{([0-9]{1,3})\}", str(attributes.get("error_message", "a shape is wrong")))
            require(all(int(n) + 1 < len(operands) for n in parts[1::2]), "the message shows a missing operand")
            parts[1::2] = [operands[int(n) + 1] for n in parts[1::2]]
            ops.check(operands[0], *parts, error=ShapeError)
            return ()
        check_custom_call(attributes, [x.type for x in node.operands], [x.type for x in node.results])
        names = [each.name for each in attributes.get("called_computations", ())]
        bodies = self.module.linker.functions
        attributes["called_computations"] = [self._callee(name).block() if name in bodies else name for name in names]
        attributes["result_types"] = self._result_types(node)
        return self._add(node, ops.custom_call, operands, attributes)

    def _as_size(self, item: Size | Value, signed: bool = False) -> Size:
        if not isinstance(item, Value):
            return item
        if item not in self.known:
            self.known[item] = ops.as_size(item, None if signed else 0)
        return self.known[item]

    def _elements(self, slot: Slot, name: str) -> list[Any]:
        found = self.values[slot]
        if type(found) is _Skipped and found.sizes is not None:
            dynamic.check_size_operand(slot.type, name)
            return found.sizes
        x = self._value(slot)
        dynamic.check_size_operand(x.type, name)
        return [dynamic.element(x, index) for index in range(x.type.size)]

    def _dynamic(self, node: Node, spelling: str = "") -> Sequence[Value]:
        """An op whose last operands are sizes."""
        name, keys = dynamic.PLAIN_FORMS[spelling or node.name]
        count, own, types = len(node.operands) - len(keys), schema(name), _declared(node)
        require(count >= 0 and types and isinstance(types[-1], TensorType), f"{node.name} lacks an operand or a result")
        assert own
        attributes = own.decode(_foreign(node)) if spelling else dict(node.fields)
        _check_expansion(attributes)
        for key, slot in zip(keys, node.operands[count:]):
            items = self._elements(slot, key)
            if key == "shape":
                require(
                    len(items) == types[-1].rank, f"there are {len(items)} sizes for {spell(types[-1])}", ShapeError
                )
                items = [n if type(n) is int and isinstance(x, Value) else x for x, n in zip(items, types[-1].shape)]
            found = [self._as_size(item, key in dynamic.SIGNED_SIZES) for item in items]
            attributes[key] = [found[0] if key == "k" else None, found, [*zip(found[::2], found[1::2])]][
                dynamic.size_operand_rank(key)
            ]
        blocks = [self._callee(each.name).block() for each in node.fields.get("called_computations", ())]
        operands = [*map(self._value, node.operands[:count])]
        return self._add(node, ops.REGISTRY[name], operands, attributes | _named_regions(own, blocks))

    def _real_dynamic_slice(self, node: Node) -> Sequence[Value]:
        """Where only the starts are unknown it is a `dynamic_slice`, and needs no symbols that data defines."""
        found = [self.values[slot] for slot in node.operands]
        if len(found) == 4 and type(found[1]) is type(found[2]) is Value:
            offset = dynamic.offset_between(found[1], found[2])
            if offset is not None and all(step == 1 for step in self._elements(node.operands[3], "strides")):
                starts = self._elements(node.operands[1], "start_indices")
                starts = [ops.cast(x if isinstance(x, Value) else ops.constant(x), dtypes.int64) for x in starts]
                lengths = [self._as_size(dynamic.element(offset, index)) for index in range(len(starts))]
                operands = [self._value(node.operands[0]), *starts]
                return self._add(node, ops.dynamic_slice, operands, {"slice_sizes": lengths})
        return self._dynamic(node)

    def _dimension(self, node: Node, count: int) -> tuple[list[Value], int]:
        operands = self._operands(node)
        is_valid = len(operands) == count and isinstance(operands[0].type, TensorType) and "dimension" in node.fields
        require(is_valid, f"{node.name} takes a dimension and {count} operands, of which the first is a tensor")
        valid_axes([node.fields["dimension"]], operands[0].rank, "the dimension")
        return operands, node.fields["dimension"]

    def _get_dimension_size(self, node: Node) -> Sequence[Value]:
        (x,), axis = self._dimension(node, 1)
        return [ops.constant(x.shape[axis], dtypes.int32)]

    def _set_dimension_size(self, node: Node) -> Sequence[Value]:
        (x, size), axis = self._dimension(node, 2)
        require(
            size.type == TensorType((), dtypes.int32), f"the size must be an int32 scalar, not {size.type}", DTypeError
        )
        bound = sizes.bounds(x.shape[axis])[1]
        length = ops.as_size(size, max=bound if isinstance(bound, int) else None)
        none = (0,) * x.rank
        high = (*none[:axis], length - x.shape[axis], *none[axis + 1 :])
        return [
            ops.pad(x, ops.constant(0, x.dtype), edge_padding_low=none, edge_padding_high=high, interior_padding=none)
        ]


def _named_regions(own: Schema, blocks: Sequence[Block]) -> dict[str, Any]:
    if own.regions == ("branches",):
        return {"branches": blocks}
    require(len(blocks) == len(own.regions), f"the op has {len(own.regions)} regions, not {len(blocks)}", FormatError)
    return dict(zip(own.regions, blocks))


def _foreign(node: Node) -> dict[str, Any]:
    return {key: item for key, item in node.extras.items() if not key.startswith("canter.")}


def _true_dtypes(node: Node) -> tuple[Any, ...]:
    names = node.extras.get("canter.dtypes", ())
    require(type(names) is tuple, "canter.dtypes must be a list", FormatError)
    return names


def _true_type(declared: Any, name: Any) -> Any:
    if name == "":
        return declared
    dtype = dtypes.info(name).numpy if name in ("int1", "uint1") else None
    if dtype is None or getattr(declared, "dtype", None) != STAND_INS[dtype]:
        raise FormatError(f"{spell(declared)} cannot stand for the element type {spell(name)}")
    return declared.with_dtype(dtype)


def _declared(node: Node) -> list[Any]:
    if "canter.dtypes" not in node.extras:
        return [slot.type for slot in node.results]
    names = iter(_true_dtypes(node))
    return [_true_type(slot.type, next(names, "")) for slot in node.results]


def _require_known_type(type: Any) -> None:
    if isinstance(type, TupleType):
        for each in type.elements:
            _require_known_type(each)
    elif not isinstance(type, TensorType | TokenType):
        raise DTypeError(
            f"{spell(type)[:80]} is not a type of StableHLO's, whose tensors have a rank and known elements"
        )


def _group_size(node: Node, operands: Sequence[Value], types: Sequence[Any]) -> int | None:
    """How many processes the declared sizes imply."""
    axis = node.fields.get(_NEEDS_COUNTS[node.name], -1)
    shapes = [getattr(type, "shape", ()) for type in (operands[0].type if operands else None, types[0])]
    pair = [shape[axis] if 0 <= axis < len(shape) else None for shape in shapes]
    if not all(type(size) is int and size for size in pair):
        return None
    part, whole = pair if node.name == "stablehlo.all_gather" else pair[::-1]
    return whole // part or 1  # type: ignore[operator]


def _check_expansion(attributes: dict[str, Any]) -> None:
    """Check and drop the hints of `dynamic_broadcast_in_dim`."""
    hints = [axis for kind in ("expanding", "nonexpanding") for axis in attributes.pop(f"known_{kind}_dimensions", ())]
    valid_axes(hints, len(attributes.get("broadcast_dimensions", ())), "the known dimensions")


_RULES: dict[str, Callable[[_FunctionImporter, Node], Sequence[Value]]] = {
    **shardy.BUILDERS,
    **dict.fromkeys(dynamic.PLAIN_FORMS, _FunctionImporter._dynamic),
    **dict.fromkeys(["stablehlo.constant", "arith.constant", "chlo.constant"], _FunctionImporter._constant),
    **dict.fromkeys(["stablehlo.select", "stablehlo.clamp"], _FunctionImporter._with_scalars),
    **dict.fromkeys(["stablehlo.if", "stablehlo.case"], _FunctionImporter._branches),
    "func.call": _FunctionImporter._call,
    "stablehlo.compare": _FunctionImporter._compare,
    "stablehlo.composite": _FunctionImporter._composite,
    "stablehlo.custom_call": _FunctionImporter._custom_call,
    "stablehlo.get_dimension_size": _FunctionImporter._get_dimension_size,
    "stablehlo.real_dynamic_slice": _FunctionImporter._real_dynamic_slice,
    "stablehlo.set_dimension_size": _FunctionImporter._set_dimension_size,
    "stablehlo.while": _FunctionImporter._while,
    "tensor.cast": _FunctionImporter._operands,
}
