"""`canter convert`: from any format to any other."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

import canter as ct
from canter.cli import calls, options
from canter.cli.terminal import amount, print_rows, step


def convert(
    source: options.Model,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The file to write. Its suffix picks the format.")],
    shapes: options.Ranges = None,
    name: options.Name = None,
) -> None:
    """Write a model in another format."""
    from canter.cli.shapes import narrowed
    from canter.formats import format_of

    keeps_several = format_of(target) != "onnx" and not shapes
    functions = {key: narrowed(f, shapes) for key, f in load_all(source, name, keeps_several).items()}
    write(functions, target)


def load_all(model: Path, name: str | None, several: bool = True) -> dict[str, Any]:
    """The function with this name; or with no name, if `several` will do, all of a .canter file's."""
    from canter.formats import artifact, format_of

    if name is None and several and format_of(model) == "artifact":
        return {each: calls.load(model, each) for each in artifact.function_names(model)}
    return {name or "main": calls.load(model, name)}


def write(functions: dict[str, Any], target: Path, vjp: bool = False, **extras: Any) -> None:
    """Save, keeping a stored gradient function wherever the format can."""
    from canter.formats import format_of

    vjp |= format_of(target) == "artifact" and any(f.derivative for f in functions.values())
    with step(f"Writing {target.name}"):
        ct.save(functions, target, vjp=vjp, **extras)
    print_rows([(f"wrote {target}", amount(target.stat().st_size))])
