"""Declaring an op, and the registry of all of them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from canter.errors import ArgumentError, CanterError, DTypeError, InvalidValueError
from canter.program import Op, OpKind, TensorType, Trait, Type, build

REGISTRY: dict[str, OpKind] = {}
COMMON_FOLDS: list[Callable[[Op], Any]] = []  # tried on ops of every kind


class _Defined(OpKind):
    def complete(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """A default may be a function of the other attributes, such as one stride for each window dimension."""
        given = super().complete(attributes)
        for name, default in self.defaults.items():
            if callable(default) and (given[name] is default or given[name] is None):
                given[name] = default(given)
        return given

    def result_types(self, types: Iterable[Type], attributes: Mapping[str, Any]) -> tuple[Any, ...]:
        """Most constraints take for granted that the operands are tensors and that the signature fits."""
        types = tuple(types)
        try:
            return super().result_types(types, attributes)
        except CanterError:
            raise
        except (AttributeError, TypeError):
            name = self.name.partition(".")[2]
            try:
                inspect.signature(self.infer).bind(*types, **attributes)
            except TypeError as error:
                raise ArgumentError(f"{name}: {error}") from None
            for type in types:
                if not isinstance(type, TensorType):
                    raise DTypeError(f"{name}: the operands must be tensors, but one is a {type}") from None
            raise


def register(kind: OpKind) -> OpKind:
    if REGISTRY.setdefault(kind.name, kind) is not kind:
        raise InvalidValueError(f"an op named {kind.name!r} is registered already")
    kind.folds.append(lambda op: next((r for fold in COMMON_FOLDS if (r := fold(op)) is not None), None))
    return kind


def define(name: str, traits: Trait = Trait.NONE, **defaults: Any) -> Callable[[Callable[..., Any]], OpKind]:
    """Declare an op by decorating the function that checks its constraints and gives its result types.

    A name without a dialect is StableHLO's. Attributes are named as in the specification.
    """
    full_name = name if "." in name else f"stablehlo.{name}"
    return lambda infer: register(_Defined(full_name, infer, traits=traits, defaults=defaults))


def derive(name: str, traits: Trait = Trait.NONE, **defaults: Any) -> Callable[[Callable[..., Any]], OpKind]:
    """Declare an op by decorating its decomposition, which then gives its constraints and result types too."""

    def declare(decompose: Callable[..., Any]) -> OpKind:
        @functools.wraps(decompose)
        def infer(*types: Type, **attributes: Any) -> Any:
            results = build(functools.partial(decompose, **attributes), types).result_types
            return results if Trait.VARIADIC in traits else results[0]

        kind = define(name, traits, **defaults)(infer)
        kind.decompose = decompose
        return kind

    return declare


def _setter(slot: str) -> Callable[[OpKind], Callable[[Any], Any]]:
    def for_kind(kind: OpKind) -> Callable[[Any], Any]:
        def attach(rule: Any) -> Any:
            setattr(kind, slot, rule)
            return rule

        return attach

    return for_kind


evaluates = _setter("evaluate")
decomposes = _setter("decompose")


def folds(*kinds: OpKind) -> Callable[[Any], Any]:
    """Attach a rewrite that the builder tries on every new op of these kinds."""

    def attach(rule: Any) -> Any:
        for kind in kinds:
            kind.folds.append(rule)
        return rule

    return attach
