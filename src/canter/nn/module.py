"""`Module`: an object whose arrays are the leaves of a tree."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import canter.numpy as cnp
from canter import dtypes, tree
from canter.core import Array
from canter.core.packing import unpacked
from canter.errors import FileError, FormatError, InvalidValueError


class KeyReport(NamedTuple):
    """The module's entries that a state dict lacked, and the state dict's that the module lacks."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def _holds_weights(value: Any) -> bool:
    parts = tree.leaves(value, lambda part: isinstance(part, Module))
    return any(isinstance(part, Module) or hasattr(part, "__dlpack__") for part in parts)


def _split(module: Module) -> tuple[list[Any], Any, list[str]]:
    attributes = dict(vars(module))
    known = attributes.pop("_children", ())
    names = [name for name, value in attributes.items() if name in known or _holds_weights(value)]
    return [attributes.pop(name) for name in names], (tuple(names), tuple(attributes.items())), names


def _join(cls: type[Module], static: Any, children: Any) -> Module:
    module, (names, settings) = object.__new__(cls), static
    # Transforms put other things in the place of arrays (axes, specs), which must still count as children.
    vars(module).update(settings, **dict(zip(names, children)), _children=names)
    return module


def _register(cls: type[Module]) -> None:
    tree.register_node(cls, _split, lambda static, children: _join(cls, static, children))


class Module:
    """The base of layers and models. Set attributes in `__init__`, and define `__call__` or `forward`.

    A module is a tree. Attributes that hold arrays or modules, also within lists and dicts, are its children. The
    others are static: `jit` compiles again when one changes.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        _register(cls)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module does, unless `__call__` is overridden."""
        raise NotImplementedError(f"{type(self).__name__} defines neither __call__ nor forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def state_dict(self) -> dict[str, Array]:
        """Every array by its dotted path, such as `layers.0.weight`."""
        leaves, structure = tree.flatten(self)
        return dict(zip(tree.names(structure), leaves))

    def load_state_dict(self, state: Mapping[str, Any] | str | os.PathLike[str], strict: bool = True) -> KeyReport:
        """Replace the arrays, in place, from a dict or a safetensors file. Floats take the type of what they replace.

        Entries that do not fit are an error, and with `strict` so are missing and unexpected ones. An error changes
        nothing.
        """
        given = state if isinstance(state, Mapping) else read_safetensors(state)
        own = self.state_dict()
        report = KeyReport([name for name in own if name not in given], [name for name in given if name not in own])
        found = {name: cnp.asarray(given[name]) for name in own if name in given}
        misfits = [
            f"{name!r} is {x.type}, not {cnp.asarray(own[name]).type}"
            for name, x in found.items()
            if not _fits(x, own[name])
        ]
        faults = {"mismatched": misfits}
        if strict:
            faults |= {"missing": [*map(repr, report.missing_keys)], "unexpected": [*map(repr, report.unexpected_keys)]}
        if lines := [f"{kind}: {', '.join(entries)}" for kind, entries in faults.items() if entries]:
            hint = None if misfits else "Pass strict=False to load the entries that match."
            raise InvalidValueError("\n  ".join([f"the state does not fit {type(self).__name__}", *lines]), hint=hint)
        leaves = [found[name].astype(x.dtype) if name in found else x for name, x in own.items()]
        _adopt(self, tree.structure(self).unflatten(leaves))
        return report

    def replace(self, **attributes: Any) -> Self:
        """A copy with these attributes changed."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), **attributes)
        return changed

    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            return repr(tree.map(lambda x: _Text(x.type) if isinstance(x, Array) else x, value, is_leaf=_is_module))

        fields = [f"{name}={shown(value)}" for name, value in vars(self).items() if not name.startswith("_")]
        body = ", ".join(fields)
        if len(body) > 100:
            body = "\n" + textwrap.indent(",\n".join(fields), "  ") + "\n"
        return f"{type(self).__name__}({body})"


_register(Module)


class _Text(str):
    __repr__ = str.__str__


def _is_module(x: Any) -> bool:
    return isinstance(x, Module)


def _fits(x: Array, old: Any) -> bool:
    same_kind = any(
        dtypes.is_a(x.dtype, kind) and dtypes.is_a(old.dtype, kind) for kind in (dtypes.FLOAT, dtypes.INTEGER)
    )
    return x.shape == old.shape and (same_kind or x.dtype == old.dtype)


def _adopt(old: Any, new: Any) -> Any:
    """The new arrays in the old modules, so that whoever holds a submodule sees them too."""
    if not isinstance(old, Module):
        return new
    for name in vars(new)["_children"]:
        vars(old)[name] = tree.map(_adopt, vars(old)[name], vars(new)[name], is_leaf=_is_module)
    return old


def read_safetensors(path: str | os.PathLike[str]) -> dict[str, Array]:
    """The arrays in a safetensors file, by name."""
    import safetensors

    try:
        entries = safetensors.deserialize(Path(path).read_bytes())  # its NumPy reader lacks bfloat16 and float8
    except OSError as error:
        raise FileError(f"cannot read {os.fspath(path)!r}: {error.strerror}") from None
    except safetensors.SafetensorError as error:
        raise FormatError(f"{os.fspath(path)!r} is not a safetensors file: {error}") from None

    def decoded(entry: dict[str, Any]) -> Array:
        row, data = dtypes.from_safetensors(entry["dtype"]), np.frombuffer(entry["data"], np.uint8)
        return Array((unpacked(data, row.bits) if row.bits < 8 else data).view(row.numpy).reshape(entry["shape"]))

    return {name: decoded(entry) for name, entry in entries}


class Sequential(Module):
    """Modules and functions applied in turn. They are named `0`, `1` and so on, or by the keys of one dict."""

    def __init__(self, *layers: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        named = layers[0] if len(layers) == 1 and isinstance(layers[0], Mapping) else dict(enumerate(layers))
        self._order = tuple(map(str, named))
        vars(self).update(zip(self._order, named.values()))

    def __iter__(self) -> Iterator[Any]:
        return (vars(self)[name] for name in self._order)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, index: int | str) -> Any:
        return vars(self)[index if isinstance(index, str) else self._order[index]]

    def __call__(self, x: Any) -> Any:
        for layer in self:
            x = layer(x)
        return x
