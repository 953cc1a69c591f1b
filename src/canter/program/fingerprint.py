"""A digest of what a program computes, the same in every process."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import numpy as np

from canter.program import sizes
from canter.program.graph import Block, Literal, Value
from canter.program.sizes import Call, Poly, Symbol
from canter.program.types import TensorType, TupleType


def fingerprint(program: Block) -> str:
    """Equal fingerprints mean equal programs. Locations count only for effects, whose reports show them."""
    numbers: dict[Value, int] = {}
    anonymous: dict[Symbol, int] = {}

    @functools.lru_cache(maxsize=None, typed=True)
    def spell_once(item: Any) -> str:
        return repr(spell(item))

    def spell(item: Any) -> Any:
        match item:
            case int() | str() | None:
                return item
            case tuple():
                return [spell(part) for part in item]
            case Block():
                numbers.update((value, len(numbers)) for value in item.parameters)
                lines = [spell(item.parameter_types)]
                for op in item.ops:
                    attributes = [(n, spell(op[n]) if op.regions else spell_once(op[n])) for n in sorted(op.attributes)]
                    location = op.location if op.kind.has_effect else None
                    lines.append((op.kind.name, [numbers[value] for value in op.operands], attributes, location))
                    numbers.update((value, len(numbers)) for value in op.results)
                return lines, [numbers[value] for value in item.results]
            case TensorType():
                return spell(item.shape), spell(item.dtype), item.quantization
            case TupleType():
                return "tuple", spell(item.elements)
            case Poly():
                return "poly", spell(item.terms)
            case Call():
                return item.function, spell(item.left), spell(item.right)
            case Symbol():
                name = anonymous.setdefault(item, len(anonymous)) if sizes.is_anonymous(item) else item.name
                return name, item.min, item.opt, item.max
            case Literal():
                return item.array.shape, spell(item.array.dtype), hashlib.sha256(item.array.tobytes()).hexdigest()
            case np.dtype():
                return item.type.__name__
        return item

    return hashlib.sha256(repr(spell(program)).encode()).hexdigest()
