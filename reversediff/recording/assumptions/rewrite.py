"""Copies of code in which every read and write of a variable, attribute or item is also watched."""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

from bytecode import BinaryOp, Instr
from bytecode.instr import CellVar, FreeVar

from reversediff.recording.assumptions import hooks
from reversediff.recording.assumptions.slots import Use
from reversediff.recording.interception.rewrite import (
    CALLEE_IS_LOWEST,
    LOAD_CELL,
    Rewriter,
    attribute_name,
    is_subscript,
)

_PUSHING = ("LOAD_CONST", "LOAD_SMALL", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME")
_ADDING = frozenset({BinaryOp.INPLACE_ADD, BinaryOp.INPLACE_SUBTRACT})
_LOADING_CELLS = "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"
_FORMATTING = "FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC", "CONVERT_VALUE"
_PHYSICAL = frozenset({"flags", "base", "strides", "ctypes", "attrs"})
_FIRST_OF_CALL = "PRECALL" if sys.version_info < (3, 12) else "CALL"
_FARTHEST = 100


class WatchingRewriter(Rewriter):
    def before(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        if name == "LOAD_ATTR":
            constants = attribute_name(argument), self.use_of(position)
            if constants[0] in _PHYSICAL:
                yield from self.notify(hooks.inspected, 1)
            yield from self.substitute(hooks.attribute, 1, constants=constants)
        elif name == "LOAD_SUPER_ATTR":
            yield from self.notify(hooks.inherited, 2, 1, constants=(attribute_name(argument),))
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
        elif name in ("SET_ADD", "SET_UPDATE", "MAP_ADD"):
            yield from self.notify(hooks.hashed, 1 + (name == "MAP_ADD"))
        elif name in ("BUILD_SET", "BUILD_MAP") and argument:
            step = 1 + (name == "BUILD_MAP")
            yield from self.notify(hooks.hashed, *range(step, step * argument + 1, step))
        elif name == "MATCH_CLASS":
            yield from self.notify(hooks.examined, 3)
        elif name in _FORMATTING:
            has_spec = name == "FORMAT_WITH_SPEC" or (name == "FORMAT_VALUE" and argument & 4)
            yield from self.notify(hooks.examined, 2 if has_spec else 1)
        elif name == "BINARY_OP" and argument == BinaryOp.REMAINDER:
            yield from self.notify(hooks.examined, 1)
        elif name == "YIELD_VALUE" and not self._follows(position, "SEND"):
            yield from self.notify(hooks.yielded, 1)
        elif name == "RAISE_VARARGS" and argument:
            yield from self.notify(hooks.run_unhooked, argument)
        elif name == _FIRST_OF_CALL and not argument and not self._follows(position, "GET_ITER"):
            # A call that is left alone, with its argument where a callee would be: a decorator.
            yield from self.notify(hooks.run_unhooked, 2)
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
            has_names = name == "CALL_KW" or last == "KW_NAMES"
            yield self.make("LOAD_CONST", previous.arg if has_names else ())
            depths = range(above + 1, 1 + (name == "CALL_KW"), -1)
            yield from self.notify(hooks.called, 1, callee + 1, *depths)
            yield self.make("POP_TOP")
        yield from super().before_call(position, name, argument)

    def after(self, position: int, name: str, argument: Any) -> Iterator[Any]:
        if name in ("LOAD_GLOBAL", "LOAD_NAME"):
            hook = hooks.variable if name == "LOAD_GLOBAL" else hooks.named
            constants = attribute_name(argument), self.use_of(position)
            yield from self.substitute(hook, 1, constants=constants)
        elif name == "LOAD_BUILD_CLASS":
            yield from self.substitute(hooks.class_builder, 1)
        elif name == "IMPORT_NAME":
            yield from self.notify(hooks.found_module, 1)
        elif name in _LOADING_CELLS and type(argument) is FreeVar:
            yield self.make(LOAD_CELL, argument)
            yield from self.substitute(hooks.closed_over, 2, 1, constants=(self.use_of(position),))
            yield self.make("POP_TOP")
        elif name == "MAKE_FUNCTION" or (name == LOAD_CELL and type(argument) is CellVar):
            yield from self.notify(hooks.made, 1)
        elif name == "PUSH_EXC_INFO":
            yield from self.notify(hooks.caught, 1)
        yield from super().after(position, name, argument)

    def _follows(self, position: int, name: str) -> bool:
        earlier = reversed(self.original[:position])
        return next(item.name for item in earlier if isinstance(item, Instr)) == name

    def _is_counted(self, position: int) -> bool:
        """Whether this loads the second `n` of `n = n + 1`, or of `a.n = a.n + 1`."""
        window = self.original[max(position - 1, 0) : position + 5]
        if len(window) < 6 or getattr(window[3], "name", None) != "BINARY_OP":
            return False
        holder, (load, name), (step, _), _, *rest = map(_spelt, window)
        store = load.replace("LOAD", "STORE"), name
        is_stored_back = rest == [holder, store] if load == "LOAD_ATTR" else rest[0] == store
        is_step = window[3].arg == BinaryOp.ADD and step in ("LOAD_CONST", "LOAD_SMALL_INT")
        return is_stored_back and is_step

    def use_of(self, position: int) -> Use:
        """Follow the value that this instruction loads, up the stack, to the one that takes it.

        In `data[i] + total`, `data` is a HOLDER, and `i` and `total` are VALUEs.
        """
        if self._is_counted(position):
            return Use.TOTAL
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


def _spelt(item: Any) -> tuple[str, str]:
    if not isinstance(item, Instr):
        return "", ""
    # A constant may be a tuple too, and is no name.
    return item.name, "" if item.name == "LOAD_CONST" else attribute_name(item.arg)
