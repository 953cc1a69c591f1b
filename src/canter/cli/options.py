"""The arguments and options that several subcommands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A .onnx, .mlir, .mlirbc or .canter file.")]
Name = Annotated[str | None, typer.Option("--name", help="Which of the file's functions to use.")]
Trust = Annotated[bool, typer.Option("--trust", help="Run the machine code that a .canter file holds.")]
Device = Annotated[str | None, typer.Option("--device", help="Where to run, as `canter devices` lists them.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seed = Annotated[int, typer.Option("--seed", min=0, help="The seed of random inputs.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", "-i", metavar="NAME=FILE", help="An input as a .npy file or a number, or a .npz of several."
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", "-s", metavar="NAME=SIZES", help="The shape of a random input, such as x=8,128."),
]
Ranges = Annotated[
    list[str] | None,
    typer.Option(
        "--shape", "-s", metavar="NAME=RANGES", help="Each dimension as SIZE or MIN:OPT:MAX, such as x=1:8:32,64."
    ),
]
