"""Copies of code in which every read and write of a variable, attribute or item is also watched."""

import itertools
from collections.abc import Iterator
from typing import Any

from bytecode import BinaryOp, Instr
from bytecode.instr import CellVar, FreeVar

from reversediff.recording.assumptions import hooks
from reversediff.recording.assumptions.watcher import Use
from reversediff.recording.interception.rewrite import (
    CALLEE_IS_LOWEST,
    LOAD_CELL,
    Rewriter,
    attribute_name,
    is_subscript,
)

_PUSHING = ("LOAD_CONST", "LOAD_SMALL", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
_ADDING = frozenset({BinaryOp.INPLACE_ADD, BinaryOp.INPLACE_SUBTRACT})
_FARTHEST = 100


class WatchingRewriter(Rewriter):
    def before(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        if name == "LOAD_ATTR":
            constants = attribute_name(argument), self.use_of(position)
            yield from self.substitute(hooks.attribute, 1, constants=constants)
        elif is_subscript(name, argument):
            yield from self.substitute(hooks.item, 2, 1, constants=(self.use_of(position),))
        elif name == "IMPORT_FROM":
            yield from self.notify(hooks.imported, 1, constants=(argument,))
        elif name == "STORE_ATTR":
            yield from self.notify(hooks.set_attribute, 1, constants=(argument,))
        elif name == "STORE_SUBSCR":
            yield from self.notify(hooks.set_item, 2, 1)
        elif name == "STORE_GLOBAL":
            yield from self.notify(hooks.set_variable, constants=(argument,))
        elif name == "STORE_DEREF" and type(argument) is FreeVar:
            yield self.make(LOAD_CELL, argument)
            yield from self.notify(hooks.set_attribute, 1, constants=(None,))
            yield self.make("POP_TOP")
        elif name in ("DELETE_ATTR", "DELETE_SUBSCR"):
            yield from self.notify(hooks.deleted, 1 + (name == "DELETE_SUBSCR"))
        elif name in ("COMPARE_OP", "CONTAINS_OP"):
            yield from self.notify(hooks.examined, 1, 2)
        elif name == "MATCH_CLASS":
            yield from self.notify(hooks.examined, 3)
        elif name == "IS_OP":
            yield from self.notify(hooks.compared, 1, 2)
        yield from super().before(position, name, argument)

    def before_call(self, position: int, name: str, argument: Any) -> Iterator[Instr]:
        above = self.above_callee(name, argument)
        callee = above + 1 + CALLEE_IS_LOWEST
        previous = self.original[position - 1]
        last = previous.name if isinstance(previous, Instr) else None
        if name == "CALL_FUNCTION_EX":
            # From 3.14 a null stands for no keywords, and cannot be copied.
            depths = range(above, last == "PUSH_NULL", -1)
            yield from self.notify(hooks.called_with_stars, callee, *depths)
        else:
            yield self.make("LOAD_CONST", name == "CALL_KW" or last == "KW_NAMES")
            depths = range(above + 1, 1 + (name == "CALL_KW"), -1)
            yield from self.notify(hooks.called, 1, callee + 1, *depths)
            yield self.make("POP_TOP")
        yield from super().before_call(position, name, argument)

    def after(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        if name in ("LOAD_GLOBAL", "LOAD_NAME"):
            hook = hooks.variable if name == "LOAD_GLOBAL" else hooks.named
            constants = attribute_name(argument), self.use_of(position)
            yield from self.substitute(hook, 1, constants=constants)
        elif name == "LOAD_DEREF" and type(argument) is FreeVar:
            yield self.make(LOAD_CELL, argument)
            yield from self.substitute(hooks.closed_over, 2, 1, constants=(self.use_of(position),))
            yield self.make("POP_TOP")
        elif name == "MAKE_FUNCTION" or (name == LOAD_CELL and type(argument) is CellVar):
            yield from self.notify(hooks.made, 1)
        elif name == "PUSH_EXC_INFO":
            yield from self.notify(hooks.caught, 1)
        yield from super().after(position, name, argument)

    def use_of(self, position: int) -> Use:
        """Follow the value that this instruction loads, up the stack, to the one that takes it."""
        following = self.original[position + 1 : position + _FARTHEST]
        following = [
            item for item in following if type(item).__name__ not in ("TryBegin", "TryEnd")
        ]
        depth = 1
        for item, then in itertools.pairwise(following):
            if not isinstance(item, Instr) or item.has_jump():
                break
            name, argument = item.name, item.arg
            if name == "COPY" and argument == depth and isinstance(then, Instr):
                # The holder of an augmented assignment is copied, to be read and then written.
                is_twice = depth == 2 and then.name == "COPY" and then.arg == 2
                is_held = is_twice or (depth == 1 and then.name == "LOAD_ATTR")
                return Use.HOLDER if is_held else Use.VALUE
            if depth == 1 and name in ("LOAD_ATTR", "STORE_ATTR"):
                return Use.HOLDER
            if depth == 2 and (name == "STORE_SUBSCR" or is_subscript(name, argument)):
                return Use.HOLDER
            if depth == 2 and name == "BINARY_OP" and argument in _ADDING:
                return Use.TOTAL
            is_reached = name in ("SWAP", "COPY") and int(argument) >= depth  # type: ignore[arg-type]
            is_pushing = name.startswith(_PUSHING) or name == "PUSH_NULL"
            if is_reached or (depth == 1 and not is_pushing):
                break
            if (depth := depth + item.stack_effect()) <= 1:
                break
        return Use.VALUE
