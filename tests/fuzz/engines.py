"""The ways to run a random program. Each takes a program and returns a function of its arguments."""

import ctypes
import mmap
import tempfile
from pathlib import Path

import numpy as np
from programs import ALL_DTYPES, with_decompositions

import canter as ct
from canter import backends, dtypes, ops
from canter.program import Block
from fuzz.exported import onnx_runtime


def fenced(array, at_end):
    """A read-only copy that touches a page which may not be read, before it or after it."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    copy = memory[page + (room - array.nbytes) * at_end :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    for start, length, access in ((0, room + 2 * page, 0), (page, room, mmap.PROT_READ)):
        failed = ctypes.CDLL(None).mprotect(
            ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(length), access
        )
        assert not failed
    return copy


def native(program):
    entry = backends.compile(program).bind([])

    def run(*arguments):
        first, second = (entry(*[fenced(x, at_end) for x in arguments]) for at_end in (True, False))
        assert [x.tobytes() for x in first] == [x.tobytes() for x in second], "two calls gave different results"
        return first

    return run


def bound(program):
    """Native code, with some arguments fixed as weights and some of the others donated."""
    numbers, places = np.random.default_rng(len(program.ops)), range(len(program.parameters))
    fixed = [i for i in places if program.parameter_types[i].is_static and numbers.random() < 0.6]
    order = fixed + [i for i in places if i not in fixed]
    donated = frozenset(i for i in places[len(fixed) :] if numbers.random() < 0.5)
    reordered = Block(tuple(program.parameters[i] for i in order), program.ops, program.results)
    executable = backends.compile(reordered, len(fixed), donated)

    def run(*arguments):
        entry = executable.bind([fenced(arguments[i], True) for i in fixed])
        for _ in range(2):  # the first call must leave the prepared weights as they were
            rest = [(arguments[order[i]], i in donated) for i in places[len(fixed) :]]
            results = entry(*[x.copy() if is_donated else fenced(x, True) for x, is_donated in rest])
        return results

    return run


def decomposed(program):
    expanded = with_decompositions(program)
    return lambda *arguments: ops.evaluate(expanded, arguments)


def as_function(program, **options):
    inputs = {f"x{i}": ct.TensorSpec.of(type) for i, type in enumerate(program.parameter_types)}
    return ct.Function(program, inputs, tuple(ct.TensorSpec.of(type) for type in program.result_types), **options)


def xla(program):
    return as_function(program, device=ct.devices("xla:cpu")[0])


def evaluated_trace(function, *arguments):
    """Trace a function of trees of arrays, and run it on the evaluator."""
    infos = ct.tree.map(lambda x: ct.InputInfo(x.shape, x.dtype), list(arguments))
    return [np.asarray(x) for x in ct.tree.leaves(ct.trace(function, infos).evaluate(*arguments))]


def batched(program):
    """Some arguments are the second row of a batch, along any axis."""

    def run(*arguments):
        numbers = np.random.default_rng(len(program.ops))
        axes = [int(numbers.integers(x.ndim + 1)) if numbers.random() < 0.6 else None for x in arguments]
        axes[0] = 0 if axes.count(None) == len(axes) else axes[0]
        stacks = [x if axis is None else np.stack([np.zeros_like(x), x], axis) for x, axis in zip(arguments, axes)]
        results = evaluated_trace(lambda xs: ct.vmap(as_function(program), tuple(axes))(*xs), stacks)
        return [x[1] for x in results]

    return run


def _reloaded(suffix):
    def engine(program):
        with tempfile.TemporaryDirectory() as folder:
            ct.save(as_function(program), path := Path(folder, f"case{suffix}"))
            function = ct.load(path)
        return lambda *arguments: ct.tree.leaves(function.evaluate(*arguments))

    return engine


def _without(*names):
    return [dtype for dtype in ALL_DTYPES if not dtypes.name(dtype).startswith(names) and dtypes.info(dtype).bits > 1]


_PLAIN = [dtype for dtype in ALL_DTYPES if dtype.isbuiltin == 1 and dtype.kind != "c"]

# Each engine, and the dtypes that it has.
ENGINES = {
    "native": (native, ALL_DTYPES),
    "weights": (bound, ALL_DTYPES),
    "decomposed": (decomposed, ALL_DTYPES),
    "xla": (xla, _without("float6", "float4", "int2", "uint2", "int4", "uint4", "float8_e8m0")),
    "vmap": (batched, ALL_DTYPES),
    "onnx": (_reloaded(".onnx"), _PLAIN),
    "onnxruntime": (onnx_runtime, [x for x in _without("float6", "float4", "float8_e8m0") if dtypes.info(x).onnx]),
    "mlir": (_reloaded(".mlir"), _without()),
    "canter": (_reloaded(".canter"), ALL_DTYPES),
}
