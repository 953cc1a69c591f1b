"""A linear function that is known only by its transpose, as that of a `custom_vjp` is."""

from __future__ import annotations

from collections.abc import Sequence

from canter.ops.constraints import same_types
from canter.ops.definition import define
from canter.program import Block, Trait, Type


@define("canter.linear_call", Trait.VARIADIC)
def linear_call(*operands: Type, transpose: Block) -> Sequence[Type]:
    """The linear function of the operands whose transpose is the region."""
    same_types(transpose.result_types, operands, "the transpose's results and the operands")
    return transpose.parameter_types
