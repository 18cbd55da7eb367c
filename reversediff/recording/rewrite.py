"""Copying a code object so that every call in it first passes its callee through a hook.

Bytecode is rewritten rather than source, which may be missing or may have changed on disk.
"""

import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from bytecode import BinaryOp, Bytecode, Instr

# From 3.13 the callee lies under its `self` slot. Before that it lies over it.
_CALLEE_IS_LOWEST = sys.version_info >= (3, 13)
_CALL = "PRECALL" if sys.version_info < (3, 12) else "CALL"


def with_hooked_calls(code: CodeType, hook: Any) -> CodeType:
    """A copy of `code` in which each `g(...)` is `(hook << g)(...)`, on the same lines.

    An operator is used because it is spelt alike in every version of the bytecode.
    """
    original = Bytecode.from_code(code)
    rewritten = original.copy()
    rewritten.clear()
    for instruction in original:
        is_plain = isinstance(instruction, Instr)
        rewritten.extend(_expanded(instruction, hook) if is_plain else [instruction])
    _move_keyword_names(rewritten)
    return rewritten.to_code()


def _expanded(instruction: Any, hook: Any) -> Iterator[Instr]:
    def make(*parts: Any) -> Instr:
        return Instr(*parts, location=instruction.location)

    name, argument = instruction.name, instruction.arg
    if name == "LOAD_METHOD" or (name == "LOAD_ATTR" and type(argument) is tuple and argument[0]):
        # A bound method can be hooked like any other callee.
        yield make("LOAD_ATTR", argument if name == "LOAD_METHOD" else (False, argument[1]))
        yield make("PUSH_NULL")
        if not _CALLEE_IS_LOWEST:
            yield make("SWAP", 2)
        return
    if name in (_CALL, "CALL_KW", "CALL_FUNCTION_EX"):
        above = 1 + (argument & 1) if name == "CALL_FUNCTION_EX" else argument + (name == "CALL_KW")
        depth = above + 1 + _CALLEE_IS_LOWEST
        swap = [make("SWAP", depth)] if depth > 1 else []
        yield from swap
        yield from (make("LOAD_CONST", hook), make("SWAP", 2), make("BINARY_OP", BinaryOp.LSHIFT))
        yield from (instr.copy() for instr in swap)
    yield instruction


def _move_keyword_names(instructions: Bytecode) -> None:
    """KW_NAMES must come straight before its call, so it moves past the hook."""
    pending = None
    for position, instruction in enumerate(list(instructions)):
        if isinstance(instruction, Instr) and instruction.name == "KW_NAMES":
            pending = position
        elif isinstance(instruction, Instr) and instruction.name == _CALL and pending is not None:
            instructions.insert(position - 1, instructions.pop(pending))
            pending = None
