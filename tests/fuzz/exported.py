"""Running a program through export to ONNX: in ONNX Runtime, or loaded again."""

import functools
import tempfile
from pathlib import Path

import numpy as np

import canter as ct
from canter import dtypes, ops
from canter.program import TensorType, build, inline


def session_of(function, path):
    import onnx
    import onnxruntime

    ct.save(function, path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def _real(type):
    """A complex number crosses as a last dimension of two."""
    return TensorType((*type.shape, 2), dtypes.real_part(type.dtype)) if type.dtype.kind == "c" else type


def _builtin(type):
    """ONNX Runtime exchanges NumPy's own types alone."""
    return type.with_dtype(ops.working_dtype(type.dtype)) if type.dtype.isbuiltin == 2 else _real(type)


def _exported(program, crossing, load):
    """`crossing` gives the type that stands for each input and output. `load` makes a model's function of a feed."""

    def enter(x, type):
        if type.dtype.kind != "c":
            return ops.cast(x, type.dtype)
        return ops.complex_(*[ops.reshape(ops.slice_axis(x, type.rank, i, i + 1), shape=type.shape) for i in range(2)])

    def leave(x):
        if x.dtype.kind != "c":
            return ops.cast(x, crossing(x.type).dtype)
        return ops.concatenate(*[ops.expand(part(x), x.rank) for part in (ops.real, ops.imag)], dimension=x.rank)

    types = program.parameter_types
    plain = build(lambda *xs: [*map(leave, inline(program, [*map(enter, xs, types)]))], map(crossing, types))
    inputs = {f"x{i}": ct.TensorSpec.of(type) for i, type in enumerate(plain.parameter_types)}
    function = ct.Function(plain, inputs, [ct.TensorSpec.of(type) for type in plain.result_types])
    with tempfile.TemporaryDirectory() as folder:
        model = load(function, Path(folder, "case.onnx"))

    def run(*arguments):
        parts = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in arguments]
        results = model({name: np.array(x, inputs[name].dtype) for name, x in zip(inputs, parts)})
        return [
            np.array(x, order="C").view(type.dtype)[..., 0] if type.dtype.kind == "c" else np.array(x, type.dtype)
            for x, type in zip(results, program.result_types, strict=True)
        ]

    return run


def onnx_runtime(program):
    return _exported(program, _builtin, lambda *given: functools.partial(session_of(*given).run, None))


def reimported(program):
    def load(function, path):
        ct.save(function, path)
        model = ct.load(path)
        return lambda feed: model.evaluate(**feed).values()

    return _exported(program, _real, load)
