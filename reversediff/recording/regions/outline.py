"""A function taken apart into blocks, each of which Python can run alone, in the sandbox."""

import inspect
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from types import CodeType
from typing import Any

from bytecode import BinaryOp, Bytecode, Compare, Instr
from bytecode.instr import CellVar, FreeVar

from reversediff.recording.assumptions.rewrite import WatchingRewriter
from reversediff.recording.assumptions.slots import Use
from reversediff.recording.interception.callees import HOOKS
from reversediff.recording.interception.rewrite import (
    CALLEE_IS_LOWEST,
    CALLS,
    LOAD_CELL,
    attribute_name,
    is_subscript,
    simplified,
)
from reversediff.recording.regions.flow import Block, Ending, Flow, Slot
from reversediff.recording.regions.sandbox import SANDBOXED, hook
from reversediff.sites import Site

_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SEEING_FRAMES = frozenset({"locals", "vars", "eval", "exec", "dir", "_getframe", "currentframe"})

# These move values about, and run nothing.
_MOVES = """
    LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR STORE_FAST LOAD_CONST LOAD_SMALL_INT LOAD_GLOBAL
    LOAD_COMMON_CONSTANT LOAD_DEREF LOAD_CLOSURE PUSH_NULL POP_TOP COPY SWAP NOP NOT_TAKEN RESUME
    COPY_FREE_VARS BUILD_TUPLE BUILD_SLICE LIST_TO_TUPLE MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE
    RETURN_VALUE RETURN_CONST RETURN_GENERATOR YIELD_VALUE RERAISE FOR_ITER END_FOR POP_ITER
    BUILD_LIST BUILD_CONST_KEY_MAP INTRINSIC_LIST_TO_TUPLE INTRINSIC_STOPITERATION_ERROR
    """
# These run as they are, once the sandbox has seen their operands.
_CHECKED = """
    PRECALL CALL CALL_KW CALL_FUNCTION_EX GET_ITER UNPACK_SEQUENCE UNPACK_EX IS_OP BUILD_MAP
    """
_HARMLESS = frozenset(f"{_MOVES} {_CHECKED}".split())
_UNARY = {
    "UNARY_NEGATIVE": "neg",
    "UNARY_POSITIVE": "pos",
    "INTRINSIC_UNARY_POSITIVE": "pos",
    "UNARY_INVERT": "invert",
}
_BINARY = {
    "SUBTRACT": "sub",
    "MULTIPLY": "mul",
    "TRUE_DIVIDE": "truediv",
    "FLOOR_DIVIDE": "floordiv",
    "REMAINDER": "mod",
    "POWER": "pow",
    "MATRIX_MULTIPLY": "matmul",
}
_REFUSED = {
    "STORE_GLOBAL": "assigns a global variable",
    "LOAD_ASSERTION_ERROR": "raises an error",
    "BEFORE_WITH": "opens a `with`",
    "LOAD_SPECIAL": "opens a `with`",
    **dict.fromkeys(("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"), "formats text"),
}


def _name_of(item: Instr) -> str:
    return str(item.arg.name) if item.name == "CALL_INTRINSIC_1" else item.name  # type: ignore[union-attr]


class SandboxRewriter(WatchingRewriter):
    """Hands every instruction that could do anything to the sandbox, or refuses it."""

    def code(self) -> CodeType:
        code = super().code()
        SANDBOXED[id(code)] = code
        return code

    def before(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        if name in ("GET_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"):
            yield from self.substitute(hook("iterable" if name == "GET_ITER" else "unpacked"), 1)
        elif name == "IS_OP":
            yield from self.notify(hook("identical"), 1, 2)
            yield from super().before(position, name, argument)
        elif name == "BUILD_MAP":
            for depth in range(2, 2 * argument + 1, 2):
                yield from self.notify(hook("inert"), depth)
        elif "_IF_" in name and not name.endswith("_NONE"):
            yield from self.notify(hook("truth"), 1)
        elif name in CALLS and not self._follows(position, "GET_ITER"):
            yield from self.call(hook("refuse"), (), ("applies a decorator",))
            yield self.make("POP_TOP")
        elif name == "LOAD_DEREF" and self.use_of(position) is Use.TOTAL:
            yield self.make(LOAD_CELL, argument)
            yield from self._replacing("writable", 1, keeps=False)

    def before_call(self, position: int, name: str, argument: Any) -> Iterator[Instr]:
        above = self.above_callee(name, argument)
        if name == "CALL_FUNCTION_EX":
            yield from self.substitute(hook("unpacked"), above)
        yield from self.substitute(hook("callee"), above + 1 + CALLEE_IS_LOWEST)

    def perform(self, position: int, item: Instr) -> Iterable[Any]:
        name, argument = _name_of(item), item.arg
        if name in _HARMLESS or item.has_jump():
            # The walk goes through a `for` by itself.
            return () if name == "GET_ITER" and self._is_last(position) else (item,)
        return self._by_sandbox(position, name, argument)

    def _is_last(self, position: int) -> bool:
        following = (x for x in self.original[position + 1 :] if isinstance(x, Instr))
        return next(following).name not in ("PRECALL", "CALL", "FOR_ITER")

    def _by_sandbox(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        if is_subscript(name, argument):
            yield from self._replacing("item", 2, self.use_of(position))
        elif name == "BINARY_OP":
            operation = (full := BinaryOp(argument).name).removeprefix("INPLACE_")
            method = "binary" if operation == full else "in_place"
            yield from self._replacing(method, 2, _BINARY.get(operation, operation.lower()))
        elif name == "COMPARE_OP":
            yield from self._replacing("binary", 2, Compare(argument).name.lower())
        elif name == "CONTAINS_OP":
            yield from self._replacing("contains", 2, bool(argument))
        elif name in _UNARY:
            yield from self._replacing("unary", 1, _UNARY[name])
        elif name in ("UNARY_NOT", "TO_BOOL"):
            yield from self._replacing("negation" if name == "UNARY_NOT" else "truth", 1)
            if self._is_tested(position):
                yield self.make("TO_BOOL")
        elif name == "LOAD_ATTR":
            yield from self._replacing(
                "attribute", 1, attribute_name(argument), self.use_of(position)
            )
        elif name == "STORE_ATTR":
            yield from self._replacing("store_attribute", 2, argument, keeps=False)
        elif name == "STORE_SUBSCR":
            yield from self._replacing("store_item", 3, keeps=False)
        elif name == "STORE_DEREF":
            yield self.make(LOAD_CELL, argument)
            yield from self._replacing("store_cell", 2, keeps=False)
        elif name == "LIST_APPEND":
            yield self.make("COPY", argument + 1)
            yield from self._replacing("append", 2, keeps=False)
        elif name == "LIST_EXTEND":
            yield self.make("COPY", argument + 1)
            yield self.make("SWAP", 2)
            yield from self._replacing("in_place", 2, "add", keeps=False)
        else:
            reason = _REFUSED.get(name, "does something that only Python can do")
            yield from self.call(hook("refuse"), (), (reason,))
            yield self.make("POP_TOP")
            yield self.original[position]

    def _is_tested(self, position: int) -> bool:
        """From 3.13 a jump must be given a bool. Only nested code still has its jumps."""
        following = next(x for x in self.original[position + 1 :] if isinstance(x, Instr))
        return sys.version_info >= (3, 13) and "_IF_" in following.name

    def _replacing(self, method: str, count: int, *constants: Any, keeps: bool = True) -> Any:
        """Pass the top `count` values to a method of the sandbox, which takes their place."""
        yield from self.call(hook(method), range(count, 0, -1), constants)
        if keeps:
            yield self.make("SWAP", count + 1)
        yield from [self.make("POP_TOP") for _ in range(count + (not keeps))]

    def after(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        if name in ("BUILD_LIST", "BUILD_MAP", "BUILD_CONST_KEY_MAP"):
            yield from self.notify(hook("born"), 1)
        elif name in ("LOAD_GLOBAL", "LOAD_DEREF"):
            yield from self.notify(hook("loaded"), 1)
        elif name == "MAKE_FUNCTION":
            yield from self.notify(hook("defined"), 1)
        yield from super().after(position, name, argument)


class Outline:
    """One code object's blocks.

    Attributes:
        cells: The names of its own cells, and then of those that it closes over.
        is_plain: False if it cannot be taken apart, as a generator cannot.
    """

    def __init__(self, code: CodeType) -> None:
        # A copy, so that the original can die and take this with it.
        self.code = code.replace()
        self.bytecode = Bytecode.from_code(code)
        self.cells = (*code.co_cellvars, *code.co_freevars)
        self.items = simplified(self.bytecode)
        shadows = (x.arg for x in self.items if getattr(x, "name", "") == "LOAD_FAST_AND_CLEAR")
        self.is_plain = (
            code.co_flags & (_SUSPENDING | inspect.CO_OPTIMIZED) == inspect.CO_OPTIMIZED
            and _SEEING_FRAMES.isdisjoint(code.co_names)
            and all(type(name) is str and name not in self.cells for name in shadows)
        )
        self._compiled: dict[Block, CodeType] = {}

    @cached_property
    def flow(self) -> Flow:
        return Flow(self.items)

    def site(self, position: int) -> Site:
        found = (getattr(x, "lineno", None) for x in self.items[position:])
        return Site(self.code, next((x for x in found if type(x) is int), None), position)

    @cached_property
    def parameters(self) -> list[str]:
        return list(self.bytecode.argnames)

    @cached_property
    def binder(self) -> CodeType:
        """Takes the function's arguments, and returns them as a tuple."""
        loads = [Instr("LOAD_FAST", name) for name in self.parameters]
        binder = self._function(self.parameters, (), [*loads, Instr("BUILD_TUPLE", len(loads))])
        for name in ("argcount", "posonlyargcount", "kwonlyargcount"):
            setattr(binder, name, getattr(self.bytecode, name))
        binder.flags |= self.bytecode.flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        return binder.to_code()

    def compiled(self, block: Block) -> CodeType:
        """From the stack's values and the variables read, to its values and those stored."""
        if block not in self._compiled:
            self._compiled[block] = SandboxRewriter(self._outlined(block), HOOKS).code()
        return self._compiled[block]

    def _outlined(self, block: Block) -> Bytecode:
        def values(stack: Sequence[Slot]) -> list[str]:
            return [f".{k}s" for k, slot in enumerate(stack) if slot is not Slot.NULL]

        items = [
            Instr("PUSH_NULL") if slot is Slot.NULL else Instr("LOAD_FAST", f".{k}s")
            for k, slot in enumerate(block.stack)
        ]
        body = self.flow.body(block)
        if block.ending is Ending.RETURN and (last := self.items[block.end]).name == "RETURN_CONST":
            body.append(Instr("LOAD_CONST", last.arg, location=last.location))
        for item in body:
            items += _inside_a_block(item)
        # A null can be stored, though it cannot be loaded.
        items += [Instr("STORE_FAST", f".{k}s") for k in reversed(range(len(block.final_stack)))]
        results = [*values(block.final_stack), *sorted(block.stores)]
        items += [
            *(Instr("LOAD_FAST", name) for name in results),
            Instr("BUILD_TUPLE", len(results)),
        ]
        return self._function([*values(block.stack), *sorted(block.reads)], self.cells, items)

    def _function(self, parameters: list[str], cells: Sequence[str], body: list[Instr]) -> Bytecode:
        start = [Instr("COPY_FREE_VARS", len(cells))] if cells else []
        function = Bytecode([*start, Instr("RESUME", 0), *body, Instr("RETURN_VALUE")])
        for name in ("name", "qualname", "filename", "first_lineno"):
            setattr(function, name, getattr(self.bytecode, name))
        function.argnames, function.argcount = list(parameters), len(parameters)
        function.freevars = list(cells)
        function.flags |= inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS
        return function


def _inside_a_block(item: Instr) -> list[Instr]:
    """The walk has made the cells, and gives an unassigned variable a value that says so."""
    name, argument, location = item.name, item.arg, item.location
    if name in ("MAKE_CELL", "COPY_FREE_VARS", "RESUME", "NOT_TAKEN"):
        return []
    if name in ("END_FOR", "POP_ITER"):
        return [Instr("POP_TOP", location=location) for _ in range(-item.stack_effect())]
    if name == "LOAD_FAST_AND_CLEAR":
        return [Instr("LOAD_FAST", argument, location=location)]
    return [
        Instr(name, FreeVar(argument.name), location=location)
        if type(argument) is CellVar
        else item
    ]


_outlines: dict[int, Outline] = {}


def outline_of(code: CodeType) -> Outline:
    if (known := _outlines.get(id(code))) is None:
        known = _outlines[id(code)] = Outline(code)
        weakref.finalize(code, _outlines.pop, id(code), None).atexit = False
    return known
