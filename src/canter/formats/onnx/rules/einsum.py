"""`Einsum`, as contractions from left to right."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

from canter import ops
from canter.errors import InvalidValueError
from canter.formats.onnx.rules.operands import part, positions, resized
from canter.formats.onnx.rules.reductions import total
from canter.formats.onnx.rules.registry import rule
from canter.program import Size, Value, sizes

Term = tuple[Value, list[str]]  # a value, and a label for each of its dimensions


def _labels(text: str, spare: int) -> list[str]:
    """The labels of a term whose ellipsis stands for `spare` dimensions, which are numbered from the last."""
    before, dots, after = text.partition("...")
    if not all(letter.isalpha() for letter in before + after):
        raise InvalidValueError(f"{text!r} is not a valid term of an equation")
    return [*before, *(f".{n}" for n in range(spare, 0, -1) if dots), *after]


def _diagonal(x: Value, labels: list[str]) -> Term:
    for label in [label for label, count in Counter(labels).items() for _ in range(count - 1)]:
        first = labels.index(label)
        second = labels.index(label, first + 1)
        indices = positions(resized(x.shape, second, 1), first)
        x, labels = part(ops.take_along_axis(x, indices, second), second, 0), labels[:second] + labels[second + 1 :]
    return x, labels


def _summed(x: Value, labels: list[str], needed: Collection[str]) -> Term:
    return total(x, [i for i, label in enumerate(labels) if label not in needed]), [n for n in labels if n in needed]


def _contract(left: Term, right: Term, needed: Collection[str]) -> Term:
    (a, ours), (b, theirs) = _summed(*left, [*needed, *right[1]]), _summed(*right, [*needed, *left[1]])
    shared = [label for label in ours if label in theirs]
    common: dict[str, Size] = {n: sizes.broadcast(a.shape[ours.index(n)], b.shape[theirs.index(n)]) for n in shared}
    a, b = (ops.broadcast_to(x, list(map(common.get, own, x.shape))) for x, own in ((a, ours), (b, theirs)))
    batch, summed = [n for n in shared if n in needed], [n for n in shared if n not in needed]
    product = ops.dot_general(
        a,
        b,
        lhs_batching_dimensions=[*map(ours.index, batch)],
        rhs_batching_dimensions=[*map(theirs.index, batch)],
        lhs_contracting_dimensions=[*map(ours.index, summed)],
        rhs_contracting_dimensions=[*map(theirs.index, summed)],
    )
    return product, batch + [label for label in ours + theirs if label not in shared]


@rule("Einsum", widen=True)
def einsum(*inputs: Value, equation: str) -> Value:
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    texts = given.split(",")
    spares = [x.rank - len(text.replace("...", "")) for x, text in zip(inputs, texts)]
    if len(texts) != len(inputs) or any(n < 0 or (n and "..." not in text) for n, text in zip(spares, texts)):
        raise InvalidValueError(f"the equation {equation!r} does not fit operands of ranks {[x.rank for x in inputs]}")
    if not arrow:
        wanted = "..." + "".join(
            sorted(label for label, count in Counter(given).items() if count == 1 and label.isalpha())
        )
    output = _labels(wanted, max(spares))
    result, *rest = [_diagonal(x, _labels(text, spare)) for x, text, spare in zip(inputs, texts, spares)]
    for index, term in enumerate(rest, 1):
        result = _contract(result, term, output + [label for _, later in rest[index:] for label in later])
    y, labels = _summed(*result, output)
    return ops.transpose(y, permutation=[*map(labels.index, output)])
