"""Declaring an op, and the registry of all of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from canter.errors import InvalidValueError
from canter.program import Op, OpKind, Trait

REGISTRY: dict[str, OpKind] = {}
COMMON_FOLDS: list[Callable[[Op], Any]] = []  # tried on ops of every kind


class _Defined(OpKind):
    """An op whose defaults may be functions of its other attributes, such as one stride for each window dimension."""

    def complete(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        given = super().complete(attributes)
        for name, default in self.defaults.items():
            if callable(default) and (given[name] is default or given[name] is None):
                given[name] = default(given)
        return given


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
    make = _Defined if any(map(callable, defaults.values())) else OpKind
    return lambda infer: register(make(full_name, infer, traits=traits, defaults=defaults))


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
