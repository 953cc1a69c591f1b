"""`canter bench`: how long a model takes to load, to compile and to run."""

from __future__ import annotations

import json
import time
from typing import Annotated

import typer

from canter.cli import calls, options
from canter.cli.terminal import duration, print_rows, step

FEWEST_CALLS = 5
WARM_UP = 0.1  # of the time, so that caches, threads and the clock rate have settled


def bench(
    model: options.Model,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    seconds: Annotated[float, typer.Option(min=0, help="For how long to repeat the call.")] = 2.0,
    name: options.Name = None,
    trust: options.Trust = False,
    device: options.Device = None,
    seed: options.Seed = 0,
    as_json: options.Json = False,
) -> None:
    """Time a model's loading, first call and later calls."""
    import numpy as np

    from canter.cli import arrays

    start = time.perf_counter()
    function = calls.load(model, name, trust)
    loading = time.perf_counter() - start
    arguments = arrays.arguments(function, inputs, shapes, seed)
    with calls.calling(function, arguments, device) as call:

        def timings(total: float, fewest: int) -> list[float]:
            marks = [time.perf_counter()]
            while len(marks) <= fewest or marks[-1] - marks[0] < total:
                call()
                marks.append(time.perf_counter())
            return np.diff(marks).tolist()

        with step("Compiling"):
            (first,) = timings(0, 1)
        with step("Timing"):
            timings(seconds * WARM_UP, 1)
            times = timings(seconds, FEWEST_CALLS)
    figures = {"load": loading, "first_call": first, "median": np.median(times), "fastest": min(times)}
    figures["90th_percentile"] = np.percentile(times, 90)
    used = {key: list(np.shape(x)) for key, x in calls.named_inputs(function, arguments)}
    if as_json:
        print(json.dumps({"inputs": used, "calls": len(times), "seconds": figures}, indent=2))
    else:
        rows = [(key.replace("_", " "), duration(value)) for key, value in figures.items()]
        print_rows([*[(f"input {key}", shape) for key, shape in used.items()], *rows, ("calls", len(times))])
