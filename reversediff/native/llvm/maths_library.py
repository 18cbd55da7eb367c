"""The elementary functions as routines, compiled once for all the programs of a process."""

from functools import cache

from reversediff.native.ir.expressions import Pool
from reversediff.native.llvm.jit import MachineCode
from reversediff.native.llvm.values import UNLIKELY, Value, ValueWriter
from reversediff.native.maths import DEFINITIONS
from reversediff.primitives.core import FLOAT

_kept: list[MachineCode] = []


@cache
def routine_address(name: str, arity: int, width: int) -> int:
    """A function of `arity` vectors of `width` doubles, with the bits that inlining would give."""
    declarations, pool = {UNLIKELY}, Pool()
    writer = ValueWriter(str, declarations, routine_address)
    exprs = [pool.make("parameter", FLOAT, (), k) for k in range(arity)]
    parameters = [Value(f"%x{k}", FLOAT, width) for k in range(arity)]
    writer.floor.known.update(zip(exprs, parameters, strict=True))
    result = writer.value(DEFINITIONS[name](*exprs))
    kind = str(result).removesuffix(result.name)
    head = f"define {kind} @routine({', '.join(map(str, parameters))}) nounwind {{"
    code = MachineCode("\n".join([*declarations, head, *writer.floor.lines, f"ret {result}", "}"]))
    _kept.append(code)
    return code.address_of("routine")
