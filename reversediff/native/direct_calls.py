"""Programs as built-in functions of Python's, which cost a tenth as much to call as ctypes does."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from reversediff.native.llvm import builtins
from reversediff.native.llvm.jit import MachineCode
from reversediff.native.schedule.arena import Workspace
from reversediff.primitives.core import FLOAT, Spec

_METH_FASTCALL = 0x80

_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@cache
def _definitions() -> tuple[dict[str, _MethodDef], MachineCode]:
    code = MachineCode(builtins.TEXT)
    names = "run", "quickly_same", "all_pass"
    made = {x: _MethodDef(x.encode(), code.address_of(x), _METH_FASTCALL, None) for x in names}
    return made, code


def _builtin(name: str, *bound: object) -> Callable[..., Any]:
    """One of `builtins`, whose `self` is a tuple that starts with `bound`."""
    definitions = _definitions()
    address = ctypes.addressof(definitions[0][name])
    function: Callable[..., Any] = _new_function(address, (*bound, definitions), None)
    return function


class DirectCall:
    """Makes built-in functions that run one program, each with its own choice of outputs.

    They share an arena. A call that finds it in use gives None, as for anything it cannot serve.

    Args:
        core: The address of the program's code.
        has_checksum: Whether there is one more output, which must be finite.
        held: What that code needs kept alive.

    Attributes:
        gives_value: Whether the first output is returned, as a Python float.
    """

    def __init__(
        self,
        core: int,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        *,
        has_checksum: bool,
        arena_bytes: int,
        threads: int,
        releases_gil: bool,
        held: object,
    ) -> None:
        self.inputs, self.outputs, self._has_checksum = inputs, outputs, has_checksum
        self.gives_value = bool(outputs) and outputs[0] == Spec((), FLOAT)
        self.quickly_same = _builtin("quickly_same")
        arena, is_busy = Workspace(arena_bytes), np.zeros(1, np.int64)
        self._header = core, arena.address, threads, releases_gil, is_busy.ctypes.data
        self._held = held, arena, is_busy

    @staticmethod
    def all_pass(checks: Sequence[tuple[Any, Any, Any, Any]]) -> Callable[[], bool]:
        """A function that goes through these checks. False means only that it cannot tell."""
        return _builtin("all_pass", tuple(part for check in checks for part in check))

    def function(
        self, arrays: Sequence[int], scalars: Sequence[int], given: int | None
    ) -> Callable[..., float | None]:
        """`run(*inputs, *arrays, [scalars], [given])`, which fills the outputs with these numbers.

        The float64 `scalars` go into one array. `given` is the caller's own, and so may overlap an
        input. The other outputs are dropped.
        """
        count, specs = len(self.inputs), self.outputs
        objects = [*self.inputs, *(specs[index] for index in arrays)]
        places = {index: (count + position, 0) for position, index in enumerate(arrays)}
        if scalars:
            places |= {index: (len(objects), 8 * k) for k, index in enumerate(scalars)}
            objects.append(Spec((len(scalars),), FLOAT))
        if given is not None:
            places[given] = len(objects), 0
            objects.append(specs[given])
        if self.gives_value:
            places[0] = builtins.VALUE
        dropped = {i: Workspace(8 * spec.size) for i, spec in enumerate(specs) if i not in places}
        places |= {index: (builtins.NO_OBJECT, space.address) for index, space in dropped.items()}
        operands = [(k, 0) for k in range(count)] + [places[k] for k in range(len(specs))]
        operands += [builtins.CHECKSUM] * self._has_checksum
        table = builtins.table(self._header, objects, count, operands, given is not None)
        return _builtin("run", table, self._held, dropped)
