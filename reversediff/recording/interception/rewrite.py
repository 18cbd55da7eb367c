"""Copying a code object so that its calls, operators and attributes pass through hooks.

Bytecode is rewritten rather than source, which may be missing or may have changed on disk. A
hook never performs the operation. It only swaps the callee or the left operand, and the original
instruction then runs in the user's frame, on the user's line.
"""

import inspect
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from bytecode import BinaryOp, Bytecode, Compare, Instr, Label
from bytecode.instr import CellVar, FreeVar

from reversediff.recording.interception.hooks import Hook, Hooks

_HAS_PRECALL = sys.version_info < (3, 12)
# From 3.13 the callee lies under its `self` slot. Before that it lies over it.
CALLEE_IS_LOWEST = sys.version_info >= (3, 13)

# From 3.13 a cell is loaded as any local variable is.
LOAD_CELL = "LOAD_FAST" if sys.version_info >= (3, 13) else "LOAD_CLOSURE"

CALLS = frozenset({"PRECALL" if _HAS_PRECALL else "CALL", "CALL_KW", "CALL_FUNCTION_EX"})
JUMP_IF_FALSE = "POP_JUMP_FORWARD_IF_FALSE" if _HAS_PRECALL else "POP_JUMP_IF_FALSE"
_COMPREHENSIONS = frozenset({"<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>"})


class Rewriter:
    """Rewrites one code object."""

    def __init__(self, code: CodeType | Bytecode, hooks: Hooks) -> None:
        self._bytecode = Bytecode.from_code(code) if isinstance(code, CodeType) else code
        self.original = simplified(self._bytecode)
        self.hooks = hooks
        self.location: Any = None

    def code(self) -> CodeType:
        """A copy that calls the hooks, with the same lines, variables and handlers."""
        rewritten = self._bytecode.copy()
        rewritten.clear()
        rewritten.extend(self.instructions())
        return rewritten.to_code()

    def instructions(self) -> Iterator[Any]:
        keyword_names: list[Instr] = []
        is_defining, previous = False, ""
        for position, item in enumerate(self.original):
            if not isinstance(item, Instr):
                yield item
                continue
            name, argument, self.location = item.name, item.arg, item.location
            yield from self.at(position)
            if name == "KW_NAMES":
                # It must come straight before its own call, so it waits for the hook's.
                keyword_names.append(item)
                continue
            if name == "BUILD_STRING":
                yield self.make("BUILD_TUPLE", argument)
                yield from self.substitute(self.hooks.joined, 1)
                continue
            if name == "LOAD_CONST" and isinstance(argument, CodeType):
                # Nested functions are rewritten when called, so those that escape stay plain.
                is_class_body = not argument.co_flags & inspect.CO_OPTIMIZED
                if is_class_body or argument.co_name in _COMPREHENSIONS:
                    item = self.make(name, type(self)(argument, self.hooks).code())
                is_defining |= argument.co_name not in (*_COMPREHENSIONS, "<lambda>")
            elif name.startswith("STORE_"):
                is_defining = False
            # A decorator and a comprehension find their argument lying where a callee would.
            if name in CALLS and not is_defining and previous not in ("GET_ITER", "GET_AITER"):
                yield from self.before_call(position, name, argument)
            else:
                yield from self.before(position, name, argument)
            if name in CALLS:
                yield from keyword_names
                keyword_names.clear()
            yield from self.perform(position, item)
            yield from self.after(position, name, argument)
            previous = name

    def at(self, position: int) -> Iterable[Any]:
        """What to run on reaching an instruction, before any of its hooks."""
        return ()

    def perform(self, position: int, item: Instr) -> Iterable[Any]:
        return (item,)

    def above_callee(self, name: str, argument: Any) -> int:
        """How many values a call takes from above its callee and that one's `self` slot."""
        if name == "CALL_FUNCTION_EX":
            return 2 if sys.version_info >= (3, 14) else 1 + int(argument & 1)
        return int(argument) + (name == "CALL_KW")

    def before_call(self, position: int, name: str, argument: Any) -> Iterator[Instr]:
        depth = self.above_callee(name, argument) + 1 + CALLEE_IS_LOWEST
        yield from self.substitute(self.hooks.callee, depth)

    def before(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        hooks = self.hooks
        if name == "LOAD_ATTR":
            yield from self.substitute(hooks.owner, 1, constants=(attribute_name(argument),))
        elif name == "STORE_ATTR":
            yield from self.substitute(hooks.attribute_target, 1, 2, constants=(argument,))
        elif name == "MATCH_CLASS":
            yield from self.substitute(hooks.pattern, 2, 3)
        elif name == "STORE_GLOBAL":
            yield from self.notify(hooks.global_value, 1, constants=(argument,))
        elif name == "STORE_DEREF" and type(argument) is FreeVar:
            yield self.make(LOAD_CELL, argument)
            yield from self.notify(hooks.cell_value, 1, 2)
            yield self.make("POP_TOP")
        elif is_subscript(name, argument):
            yield from self.substitute(hooks.container, 2, 1)
        elif name in ("BINARY_OP", "COMPARE_OP"):
            is_in_place = name == "BINARY_OP" and BinaryOp(argument).name.startswith("INPLACE")
            if is_in_place and self.is_stored_back(position):
                yield from self.substitute(hooks.accumulator, 2, 1)
            yield from self.substitute(hooks.operand, 2, 1)
        elif name == "UNARY_NEGATIVE":
            yield from self.substitute(hooks.negated, 1)
        elif name == "IS_OP":
            yield from self.substitute(hooks.identity, 1)
            yield from self.substitute(hooks.identity, 2)
        elif name == "STORE_SUBSCR":
            yield from self.before_store(position)

    def after(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        if name == "PUSH_EXC_INFO":
            yield from self.notify(self.hooks.caught, 1)

    def before_store(self, position: int) -> Iterator[Any]:
        if (source := self.source_of_target(position)) is not None:
            # A walrus in the key, or a call in the value, may have rebound the variable since.
            rebound = Label()
            yield self.make("COPY", 2)
            yield self.make(source.name, source.arg)
            yield self.make("IS_OP", 0)
            yield self.make(JUMP_IF_FALSE, rebound)
            yield from self.substitute(self.hooks.local_target, 2, 1, 3)
            yield self.make("COPY", 2)
            yield self.make(source.name.replace("LOAD", "STORE").removesuffix("_CHECK"), source.arg)
            yield rebound
        yield from self.substitute(self.hooks.target, 2, 1, 3)

    def source_of_target(self, position: int) -> Instr | None:
        """The instruction that loaded `a` for `a[key] = value`, if `a` is a local variable."""
        depth = 2
        for item in reversed(self.original[max(position - 200, 0) : position]):
            if not isinstance(item, Instr) or item.has_jump():
                return None
            argument: Any = item.arg
            if item.name == "SWAP":
                depth = {1: argument, argument: 1}.get(depth, depth)
            elif depth == 1 and item.name.startswith(("LOAD_FAST", "LOAD_DEREF")):
                return item if _is_local(item) else None
            elif (depth := depth - item.stack_effect()) < 1:
                return None
        return None

    def is_stored_back(self, position: int) -> bool:
        for item in self.original[position + 1 :]:
            if isinstance(item, Instr) and item.name not in ("SWAP", "BUILD_SLICE"):
                return _is_local(item) or item.name.startswith(("STORE_ATTR", "STORE_SUBSCR"))
        return False

    def substitute(
        self, hook: Hook, *depths: int, constants: Sequence[Any] = ()
    ) -> Iterator[Instr]:
        """Pass the values at these depths of the stack to `hook`, and replace the first."""
        yield from self.call(hook, depths, constants)
        yield self.make("SWAP", depths[0] + 1)
        yield self.make("POP_TOP")

    def notify(self, hook: Hook, *depths: int, constants: Sequence[Any] = ()) -> Iterator[Instr]:
        yield from self.call(hook, depths, constants)
        yield self.make("POP_TOP")

    def call(self, hook: Hook, depths: Sequence[int], constants: Sequence[Any]) -> Iterator[Instr]:
        """Push what `hook` gives for the values at these depths, and then the constants."""
        yield self.make("LOAD_CONST", hook)
        for count, depth in enumerate(depths, 1):
            yield self.make("COPY", depth + count)
        for constant in constants:
            yield self.make("LOAD_CONST", constant)
        yield from self.invoke(len(depths) + len(constants))

    def invoke(self, count: int) -> Iterator[Instr]:
        """Call what lies under the top `count` values, of which there is at least one."""
        # The first argument lies in the `self` slot, which is spelt alike in every version.
        if _HAS_PRECALL:
            yield self.make("PRECALL", count - 1)
        yield self.make("CALL", count - 1)

    def make(self, *parts: Any) -> Instr:
        return Instr(*parts, location=self.location)


def attribute_name(argument: Any) -> str:
    """The name in a load's argument, which some versions pair with a flag."""
    return str(argument[-1] if type(argument) is tuple else argument)


def is_subscript(name: str, argument: Any) -> bool:
    return name == "BINARY_SUBSCR" or (name == "BINARY_OP" and BinaryOp(argument).name == "SUBSCR")


def _is_local(instruction: Instr) -> bool:
    if instruction.name.endswith("_DEREF"):
        return isinstance(instruction.arg, CellVar)
    return instruction.name in ("LOAD_FAST", "LOAD_FAST_CHECK", "STORE_FAST")


def simplified(code: Bytecode) -> list[Any]:
    """The instructions as plainer ones that do the same, so that there are fewer kinds to hook."""
    return [_with_cell(part, code.cellvars) for item in code for part in _plainer(item)]


def _with_cell(item: Any, cells: Sequence[str]) -> Any:
    """From 3.13, the cell of a parameter may be named as a local variable is."""
    is_access = isinstance(item, Instr) and (item.name == "LOAD_FAST" or "_DEREF" in item.name)
    if is_access and type(item.arg) is str and item.arg in cells:
        return Instr(item.name, CellVar(item.arg), location=item.location)
    return item


def _plainer(item: Any) -> list[Any]:
    if not isinstance(item, Instr):
        return [item]
    name: str = item.name
    argument: Any = item.arg
    parts: list[tuple[Any, ...]]
    under_callee = [("PUSH_NULL",)] if CALLEE_IS_LOWEST else [("PUSH_NULL",), ("SWAP", 2)]
    if name == "LOAD_METHOD":
        parts = [("LOAD_ATTR", argument), *under_callee]
    elif name in ("LOAD_ATTR", "LOAD_SUPER_ATTR") and type(argument) is tuple and argument[0]:
        parts = [(name, (False, *argument[1:])), *under_callee]
    elif name == "LOAD_GLOBAL" and argument[0]:
        load = name, (False, attribute_name(argument))
        parts = [load, ("PUSH_NULL",)] if CALLEE_IS_LOWEST else [("PUSH_NULL",), load]
    elif name in ("BINARY_SLICE", "STORE_SLICE"):
        read = ("BINARY_OP", BinaryOp["SUBSCR"]) if sys.version_info >= (3, 14) else None
        access = ("STORE_SUBSCR",) if name == "STORE_SLICE" else read or ("BINARY_SUBSCR",)
        parts = [("BUILD_SLICE", 2), access]
    elif name.count("_FAST") == 2:
        first, second = name.replace("_BORROW", "").split("_FAST")[:2]
        parts = [(f"{first}_FAST", argument[0]), (f"{second[1:]}_FAST", argument[1])]
    elif name == "COMPARE_OP" and (relation := Compare(argument).name).endswith("_CAST"):
        parts = [(name, Compare[relation.removesuffix("_CAST")]), ("TO_BOOL",)]
    elif name == "LOAD_FAST_BORROW":
        # The hooks count references, and a borrowed one would be missed.
        parts = [("LOAD_FAST", argument)]
    else:
        return [item]
    return [Instr(*part, location=item.location) for part in parts]
