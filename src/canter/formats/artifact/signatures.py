"""Signatures as JSON: trees whose leaves say which parameter or result they are, and what it may hold."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from canter import dtypes, tree
from canter.core import DimensionInputInfo, InputInfo, NamedDimension, TensorSpec
from canter.errors import UnsupportedError


@dataclass(frozen=True)
class Leaf:
    """The `index`-th input or output of a program. An input also has the shapes or values that it allows."""

    index: int
    spec: TensorSpec
    info: InputInfo | DimensionInputInfo | None = None


def leaves_of(specs: Any, indices: Iterator[int], infos: Sequence[Any] = ()) -> Any:
    """A tree of specs as a tree of `Leaf`."""
    rest = iter(infos)
    return tree.map(lambda spec: Leaf(next(indices), spec, next(rest, None)), specs)


def encode(node: Any) -> Any:
    if node is None:
        return None
    if isinstance(node, Leaf):
        return {"tensor": _encode_leaf(node)}
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return {"namedtuple": _encode_entries(zip(node._fields, node)), "name": type(node).__name__}
    if type(node) in (tuple, list):
        return {type(node).__name__: [*map(encode, node)]}
    if isinstance(node, dict):
        return {"dict": _encode_entries(node.items())}
    # A file names no class, since loading would have to import it. A registered node is kept as a dict of its parts.
    children = tree.leaves_with_path(node, is_leaf=lambda each: each is not node)
    return {"dict": _encode_entries((key, child) for (key,), child in children)}


def _encode_entries(entries: Any) -> list[Any]:
    encoded = [[key, encode(child)] for key, child in entries]
    for key, _ in encoded:
        if not isinstance(key, str | int):
            raise UnsupportedError(f"the key {key!r} in a signature cannot be saved", hint="Use strings or integers.")
    return encoded


def _encode_leaf(leaf: Leaf) -> dict[str, Any]:
    spec, info = leaf.spec, leaf.info
    fields = {"index": leaf.index, "dtype": dtypes.name(spec.dtype), "shape": spec.shape, "name": spec.name}
    fields |= {"layout": spec.layout, "sharding": spec.sharding and spec.sharding.to_json()}
    if isinstance(info, DimensionInputInfo):
        fields["values"] = [bound for (bound,) in info.value_bounds]
    elif info is not None:
        fields["bounds"] = [*zip(*info.shape_bounds)]
        fields["dimension_names"] = [getattr(each, "name", None) for each in info.shape]
    return {key: value for key, value in fields.items() if value is not None}


def decode(data: Any) -> Any:
    """The inverse of `encode`. Malformed data raises one of Python's ordinary errors."""
    match data:
        case None:
            return None
        case {"tensor": fields}:
            return _decode_leaf(fields)
        case {"tuple": [*children]}:
            return tuple(map(decode, children))
        case {"list": [*children]}:
            return [*map(decode, children)]
        case {"dict": [*entries]}:
            return {key: decode(child) for key, child in entries}
        case {"namedtuple": [*entries], "name": str(name)}:
            return collections.namedtuple(name, [key for key, _ in entries])(*[decode(child) for _, child in entries])
    raise ValueError("a node of a signature is of no known kind")


def _decode_leaf(fields: dict[str, Any]) -> Leaf:
    spec = TensorSpec(
        [*fields["shape"]], dtypes.info(str(fields["dtype"])).numpy, None, fields.get("layout"), fields.get("name")
    )
    if "sharding" in fields:
        from canter.ops.sharding import NamedSharding

        spec = dataclasses.replace(spec, sharding=NamedSharding.from_json(fields["sharding"]))
    if "values" in fields:
        return Leaf(fields["index"], spec, DimensionInputInfo(fields["values"]))
    if "bounds" not in fields:
        return Leaf(fields["index"], spec)
    dimensions = [
        NamedDimension(name, *span) if name else span[0] if span[0] == span[2] else span
        for name, span in zip(fields["dimension_names"], fields["bounds"], strict=True)
    ]
    info = InputInfo(dimensions, spec.dtype)
    info.location = None  # the line that loads the file did not declare it
    return Leaf(fields["index"], spec, info)
