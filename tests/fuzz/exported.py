"""Running a program in ONNX Runtime, through export."""

import tempfile
from pathlib import Path

import numpy as np

import canter as ct
from canter import ops
from canter.program import TensorType, build, inline


def session_of(function, path):
    import onnx
    import onnxruntime

    ct.save(function, path)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options)


def _plain(type):
    """ONNX Runtime exchanges NumPy's own real types alone. A complex number crosses as a last dimension of two."""
    if type.dtype.kind == "c":
        return TensorType((*type.shape, 2), np.dtype(f"f{type.dtype.itemsize // 2}"))
    return type.with_dtype(ops.working_dtype(type.dtype)) if type.dtype.isbuiltin == 2 else type


def _enter(x, type):
    if type.dtype.kind != "c":
        return ops.cast(x, type.dtype)
    return ops.complex_(*[ops.reshape(ops.slice_axis(x, type.rank, i, i + 1), shape=type.shape) for i in range(2)])


def _leave(x):
    if x.dtype.kind != "c":
        return ops.cast(x, _plain(x.type).dtype)
    return ops.concatenate(*[ops.expand(part(x), x.rank) for part in (ops.real, ops.imag)], dimension=x.rank)


def onnx_runtime(program):
    types = program.parameter_types
    plain = build(lambda *xs: [*map(_leave, inline(program, [*map(_enter, xs, types)]))], map(_plain, types))
    inputs = {f"x{i}": ct.TensorSpec.of(type) for i, type in enumerate(plain.parameter_types)}
    function = ct.Function(plain, inputs, [ct.TensorSpec.of(type) for type in plain.result_types])
    with tempfile.TemporaryDirectory() as folder:
        session = session_of(function, Path(folder, "case.onnx"))

    def run(*arguments):
        parts = [np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x for x in arguments]
        results = session.run(None, {name: np.array(x, inputs[name].dtype) for name, x in zip(inputs, parts)})
        return [
            x.view(type.dtype)[..., 0] if type.dtype.kind == "c" else x.astype(type.dtype)
            for x, type in zip(results, program.result_types)
        ]

    return run
