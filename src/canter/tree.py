"""Nested tuples, lists, dicts and registered classes, as in `jax.tree`. `None` is a tree with no leaves."""

from __future__ import annotations

import builtins
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import optree

from canter.errors import ArgumentError, InvalidValueError

Structure = optree.PyTreeSpec
IsLeaf = Callable[[Any], bool] | None
T = TypeVar("T")

_NAMESPACE = "canter"


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves, with dicts in the order of their sorted keys, and the structure that holds them."""
    return optree.tree_flatten(tree, is_leaf, namespace=_NAMESPACE)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The tree with this structure and these leaves."""
    try:
        return structure.unflatten(leaves)
    except ValueError as error:
        raise InvalidValueError(f"the leaves do not fill {structure}: {error}") from None


def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves alone."""
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: IsLeaf = None) -> Structure:
    """The structure alone."""
    return flatten(tree, is_leaf)[1]


def flatten_up_to(structure: Structure, tree: Any) -> list[Any]:
    """The subtrees of `tree` that stand where `structure` has leaves."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError:
        raise InvalidValueError(f"tree structures differ: expected {structure}, got {flatten(tree)[1]}") from None


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Apply `f` to each leaf, along with the matching parts of the other trees."""
    first, shape = flatten(tree, is_leaf)
    return shape.unflatten(builtins.map(f, first, *(flatten_up_to(shape, other) for other in rest)))


def flatten_with_path(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[tuple[tuple[Any, ...], Any]], Structure]:
    """Like `flatten`, with each leaf paired with the keys that lead to it."""
    found, shape = flatten(tree, is_leaf)
    return list(zip(paths(shape), found)), shape


def leaves_with_path(tree: Any, is_leaf: IsLeaf = None) -> list[tuple[tuple[Any, ...], Any]]:
    """Each leaf paired with the keys that lead to it."""
    return flatten_with_path(tree, is_leaf)[0]


def map_with_path(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Like `map`, with the leaf's path as the first argument of `f`."""
    keys = iter(paths(structure(tree, is_leaf)))
    return map(lambda *parts: f(next(keys), *parts), tree, *rest, is_leaf=is_leaf)


def paths(structure: Structure) -> list[tuple[Any, ...]]:
    """For each leaf, the indices, keys and field names that lead to it."""
    return [tuple(getattr(entry, "field", entry.entry) for entry in accessor) for accessor in structure.accessors()]


def names(structure: Structure, root: str = "") -> list[str]:
    """For each leaf, its dotted path below `root`, such as `params.layers.0.w`."""
    return [".".join(str(key) for key in (root, *path) if key != "") for path in paths(structure)]


_ABSENT: Any = object()


def reduce(f: Callable[[Any, Any], Any], tree: Any, initializer: Any = _ABSENT, is_leaf: IsLeaf = None) -> Any:
    """Fold `f` over the leaves."""
    if not (found := [initializer] * (initializer is not _ABSENT) + leaves(tree, is_leaf)):
        raise ArgumentError("a tree without leaves cannot be reduced without an initializer")
    return functools.reduce(f, found)


def all(tree: Any, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return builtins.all(leaves(tree, is_leaf))


def broadcast(prefix: Any, full: Any, is_leaf: IsLeaf = None) -> Any:
    """Repeat each leaf of `prefix` over the subtree of `full` that stands in its place."""
    return map(lambda leaf, subtree: map(lambda _: leaf, subtree), prefix, full, is_leaf=is_leaf)


def transpose(outer: Structure, inner: Structure | None, tree: Any) -> Any:
    """Turn an `outer` tree of `inner` trees inside out."""
    parts = flatten_up_to(outer, tree)
    inner = structure(parts[0]) if inner is None else inner
    return inner.unflatten(outer.unflatten(column) for column in zip(*(flatten_up_to(inner, part) for part in parts)))


def register_node(cls: type[T], split: Callable[[T], Any], join: Callable[[Any, Any], T]) -> None:
    """Make `cls` a tree node.

    `split(node)` returns `(children, static)` or `(children, static, keys)`; `join(static, children)` rebuilds it.
    """
    try:
        optree.register_pytree_node(cls, split, join, namespace=_NAMESPACE)  # type: ignore[arg-type]
    except ValueError:
        raise InvalidValueError(f"{cls.__name__} is a tree node already") from None


def static(**options: Any) -> Any:
    """A `dataclasses.field` that `register_dataclass` does not take as a leaf."""
    metadata = {**(options.pop("metadata", None) or {}), "static": True}
    return dataclasses.field(metadata=metadata, **options)


def register_dataclass(
    cls: type[T], data_fields: Sequence[str] | None = None, meta_fields: Sequence[str] = ()
) -> type[T]:
    """Make a dataclass a tree node. `meta_fields`, and fields with `metadata={"static": True}`, are not leaves."""
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    meta = [*meta_fields] or [f.name for f in fields if f.metadata.get("static")]
    data = [f.name for f in fields if f.name not in meta] if data_fields is None else [*data_fields]
    register_node(
        cls,
        lambda node: ([getattr(node, name) for name in data], tuple(getattr(node, name) for name in meta), data),
        lambda static, children: cls(**dict(zip(data, children)), **dict(zip(meta, static))),
    )
    return cls
