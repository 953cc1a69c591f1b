"""The one native entry point: a `METH_FASTCALL` function that checks NumPy arrays, runs the steps and wraps results."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

import numpy as np

from canter.backends.cpu.llvm import I32, I64, PTR, Function, Module, Reg
from canter.backends.cpu.runtime.layout import Extent, Frame, Header

# Positions in CPython's objects, and in NumPy's PyArrayObject (ndarraytypes.h), in words.
_HEAD = object.__basicsize__ // 8
_TYPE, _FIRST_ITEM = _HEAD - 1, tuple.__basicsize__ // 8
_DATA, _RANK, _DIMENSIONS, _, _, _DTYPE, _FLAGS = range(_HEAD, _HEAD + 7)
_C_CONTIGUOUS, _WRITEABLE = 0x1, 0x400
_MOST_DIMENSIONS = 64

# Words of the global through which Python passes the addresses of its objects.
NONE, ARRAY_TYPE, NEW_FROM_DESCR, SET_BASE, CAPSULE_NAME = range(5)


def python_addresses(capsule_name: bytes) -> list[int]:
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    api = ctypes.cast(get_pointer(np._core._multiarray_umath._ARRAY_API, None), ctypes.POINTER(ctypes.c_void_p))  # type: ignore[attr-defined]
    # The slots of NumPy's C API are fixed for good: 94 is PyArray_NewFromDescr and 282 PyArray_SetBaseObject.
    return [
        id(None),
        id(np.ndarray),
        api[94],
        api[282],
        ctypes.cast(ctypes.c_char_p(capsule_name), ctypes.c_void_p).value or 0,
    ]


def python_objects(code: Function) -> Reg:
    return code.address("canter_python", 5)


def _accept(module: Module) -> None:
    """Fill the frame from the arguments. Returns 0 if one does not fit."""
    code = module.function("accept_arguments", I64, PTR, PTR, PTR, I64)
    frame, table, arguments, count = code.parameters

    def refuse(condition: Reg) -> None:
        with code.when(condition):
            code.ret(0)

    refuse(count.ne(table[0]))
    with code.loop(0, count, carry=[table.offset(1, I64)]) as each:
        array, (entry,) = arguments[each.index].to(PTR), each.carry
        refuse(array[_TYPE].ne(python_objects(code)[ARRAY_TYPE]))
        rank, flags = (code.load(array.offset(word, I64), I32).to(I64) for word in (_RANK, _FLAGS))
        refuse(array[_DTYPE].ne(entry[1]) | rank.ne(entry[2]) | (flags & _C_CONTIGUOUS).eq(0))
        frame[entry[0]] = array[_DATA]
        with code.loop(0, rank) as axis:
            size, extent = array[_DIMENSIONS].to(PTR)[axis.index], entry.offset(3 + len(Extent) * axis.index, I64)
            differs = extent[Extent.SETS].eq(0) & size.ne(frame[extent[Extent.CELL]])
            refuse(differs | (size < extent[Extent.MIN]) | (size > extent[Extent.MAX]))
            frame[extent[Extent.CELL]] = size
        each.carry = [entry.offset(3 + len(Extent) * rank, I64)]
    code.ret(1)


def _wrap(module: Module) -> None:
    """The results as a tuple of arrays, each of which takes over its block. Returns null with an exception set."""
    code = module.function("wrap_results", PTR, PTR, PTR, PTR)
    frame, table, arguments = code.parameters
    python, shape = python_objects(code), code.stack(8 * _MOST_DIMENSIONS)
    results = code.call("PyTuple_New", PTR, table[0])

    def made(item: Reg) -> Reg:
        with code.when(item.eq(0)):
            code.call("Py_DecRef", None, results)
            code.ret(0)
        return item

    made(results)
    with code.loop(0, table[0], carry=[table.offset(1, I64)]) as each:
        (entry,) = each.carry
        with code.when(entry[1] >= 0):
            results[_FIRST_ITEM + each.index] = arguments[entry[1]]
            code.call("Py_IncRef", None, arguments[entry[1]].to(PTR))
        with code.when(entry[1] < 0):
            with code.loop(0, entry[3]) as axis:
                shape[axis.index] = frame[entry[4 + axis.index]]
            code.call("Py_IncRef", None, entry[2].to(PTR))  # the array steals this reference
            data, flags = frame[entry[0]], code.constant(_C_CONTIGUOUS | _WRITEABLE, I32)
            described = (python[ARRAY_TYPE], entry[2], entry[3].to(I32), shape, 0, data, flags, 0)
            results[_FIRST_ITEM + each.index] = array = made(code.call(python[NEW_FROM_DESCR].to(PTR), PTR, *described))
            owner = made(code.call("PyCapsule_New", PTR, data, python[CAPSULE_NAME], code.address("drop_capsule")))
            frame[entry[0]] = 0
            code.call(python[SET_BASE].to(PTR), I32, array, owner)
        each.carry = [entry.offset(4 + entry[3], I64)]
    code.ret(results)


def _drop_capsule(module: Module) -> None:
    code = module.function("drop_capsule", None, PTR)
    code.call(
        "release", None, code.call("PyCapsule_GetPointer", PTR, *code.parameters, python_objects(code)[CAPSULE_NAME])
    )


def _enter(module: Module) -> None:
    """`self` is a tuple whose first item is the array of `Header` words. The other items keep things alive."""
    code = module.function("enter", PTR, PTR, PTR, I64)
    bound, arguments, count = code.parameters
    header = bound[_FIRST_ITEM].to(PTR)[_DATA].to(PTR)
    frame = code.call("malloc", I64, header[Header.CELLS] * 8).to(PTR)
    with code.when(frame.eq(0)):
        code.ret(code.call("PyErr_NoMemory", PTR))
    code.call("memcpy", PTR, frame, header[Header.FRAME], header[Header.CELLS] * 8)
    with code.when(code.call("accept_arguments", I64, frame, header[Header.ARGUMENTS].to(PTR), arguments, count).eq(0)):
        code.call("free", None, frame)
        code.call("Py_IncRef", None, none := python_objects(code)[NONE].to(PTR))
        code.ret(none)
    thread = code.call("PyEval_SaveThread", PTR)
    with code.repeat([header[Header.STEPS].to(PTR)]) as (step, until):
        step[0] = code.call(step[0][0].to(PTR), PTR, frame, step[0].offset(1, I64))
        until(step[0].eq(0))
    code.call("PyEval_RestoreThread", None, thread)
    with code.when(frame[Frame.FINISHED].ne(0), [code.constant(0, PTR)]) as results:
        results[0] = code.call("wrap_results", PTR, frame, header[Header.RESULTS].to(PTR), arguments)
    with code.loop(header[Header.OWNED], header[Header.CELLS]) as cell:
        code.call("release", None, frame[cell.index].to(PTR))
    code.call("free", None, frame)
    code.ret(results[0])


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


def builtin_factory(address: int) -> Callable[[tuple[object, ...]], Callable[..., object]]:
    """A function that makes a Python built-in of the entry point, bound to a tuple."""
    meth_fastcall = 0x80
    definition = _MethodDef(b"compiled", address, meth_fastcall, None)
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return lambda bound: new(ctypes.addressof(definition), bound, None)


def define(module: Module) -> None:
    _accept(module)
    _drop_capsule(module)
    _wrap(module)
    _enter(module)
