"""Attributes that a dataclass computed from its fields before those were tracked.

A differentiated dataclass is copied, not built again, so such an attribute has lost its link to
the fields. Building it again would repeat whatever else its constructor does. So the constructor's
source is read instead, and using an attribute that may have come from a tracked field is refused.
"""

import ast
import dataclasses
import inspect
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from reversediff.errors import LostDerivativeError, at_user_line
from reversediff.operands.wrappers import ARITHMETIC, COMPARISONS
from reversediff.primitives.core import FLOAT
from reversediff.recording.structures.reach import reachable
from reversediff.tracked.base import Tracked, carries_derivative, seen_class

_CONSTRUCTORS = ("__init__", "__post_init__")
# What these give does not depend on an array's contents.
_DESCRIPTIONS = frozenset({"len", "shape", "size", "ndim", "dtype", "zeros_like", "ones_like"})
# Stands for the instance, and so for all of its attributes.
_WHOLE = "<self>"


class Withheld:
    """Takes the place of a value whose derivative is gone, and refuses every use."""

    __class__ = property(seen_class)

    def __init__(self, kind: type, name: str, *reason: str) -> None:
        self._kind, self._name, self._reason = kind, name, reason

    def _plain_type(self) -> type:
        return self._kind

    def __repr__(self) -> str:
        return f"<{self._name}, withheld>"

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise LostDerivativeError(at_user_line(*self._reason))


for _name in (
    *ARITHMETIC,
    *(f"r{name}" for name in ARITHMETIC),
    *COMPARISONS,
    *("neg", "pos", "abs", "round", "bool", "int", "float", "array", "call", "getitem", "len"),
):
    setattr(Withheld, f"__{_name}__", Withheld._refuse)


def withhold_derived(value: Any, *, every_float_moves: bool = False) -> None:
    """Withhold such attributes throughout a nested input, which must be a copy of the user's.

    Args:
        every_float_moves: Whether plain fields too may have changed since the object was made.
    """
    is_moving = _holds_floats if every_float_moves else _is_moving
    kind: Any = type(value)
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    if kind in (list, tuple) or issubclass(kind, dict) or is_named_tuple:
        for item in value.values() if issubclass(kind, dict) else value:
            withhold_derived(item, every_float_moves=every_float_moves)
    elif hasattr(kind, "__dataclass_fields__"):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        withhold_derived(fields, every_float_moves=every_float_moves)
        attributes = getattr(value, "__dict__", {})
        if others := attributes.keys() - fields.keys():
            tracked = frozenset(name for name, field in fields.items() if is_moving(field))
            derived = _computed_from(tracked, kind) if tracked else ()
            for name in others:
                if (derived is None or name in derived) and _holds_floats(attributes[name]):
                    attributes[name] = _withheld(attributes[name], f"{kind.__name__}.{name}")


def _withheld(value: Any, name: str) -> Withheld:
    return Withheld(
        value._plain_type() if isinstance(value, Withheld) else type(value),
        name,
        f"This uses {name}, which was computed from the fields when the object was",
        "made, so it does not follow them. Make it a property or a cached_property.",
    )


def _is_moving(value: Any) -> bool:
    return any(map(carries_derivative, reachable(value, Tracked)))


def _holds_floats(value: Any) -> bool:
    kinds: Any = float | np.floating | np.ndarray | Tracked
    dtypes = (getattr(part, "dtype", FLOAT) for part in reachable(value, kinds))
    return any(dtype.kind in "fcO" for dtype in dtypes)


class _Flow(NamedTuple):
    """The names that one statement reads and those that it may change. `self.a` counts as `a`."""

    reads: set[str]
    writes: set[str]


@lru_cache(maxsize=256)
def _computed_from(fields: frozenset[str], kind: Any) -> set[str] | None:
    """The names that the constructors may compute from these fields, or None if any may be.

    The order of statements is ignored. From the field `scale`, this finds `twice` and `variance`:

        self.grid = np.linspace(0, 1, len(self.scale))
        twice = 2 * self.scale
        self.variance = twice**2
    """
    flows: list[_Flow] = []
    pending, seen = list(_CONSTRUCTORS), set()
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        for method in _methods(kind, name):
            try:
                definition = ast.parse(textwrap.dedent(inspect.getsource(method))).body[0]
            except (OSError, SyntaxError):
                if name == "__init__":  # The one that `dataclass` writes has no source.
                    continue
                return None
            if not isinstance(definition, ast.FunctionDef) or not definition.args.args:
                return None
            flows += _flows(definition, is_helper=name not in _CONSTRUCTORS)
            pending += [node.attr for node in ast.walk(definition) if type(node) is ast.Attribute]
    if any(_WHOLE in flow.writes for flow in flows):
        return None
    derived = {*fields, _WHOLE}
    while new := {name for flow in flows if flow.reads & derived for name in flow.writes} - derived:
        derived |= new
    return derived


def _methods(kind: type, name: str) -> Iterator[FunctionType]:
    for base in kind.__mro__:
        member = vars(base).get(name)
        function = getattr(member, "fget", getattr(member, "func", member))
        if type(function) is FunctionType:
            yield function


def _flows(definition: ast.FunctionDef, *, is_helper: bool) -> Iterator[_Flow]:
    instance, *parameters = [arg.arg for arg in ast.walk(definition.args) if type(arg) is ast.arg]

    def reads(node: ast.AST | None) -> set[str]:
        match node:
            case None:
                return set()
            case ast.Attribute(attr=name) | ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if (
                name in _DESCRIPTIONS
            ):
                return set()
            case ast.Attribute(ast.Name(owner), name) if owner == instance:
                is_one = name not in ("__dict__", "__setattr__")
                return {name if is_one else _WHOLE}
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                return {_WHOLE if name == "__setattr__" else name}
            case ast.Name(name):
                return {_WHOLE if name == instance else name}
        return set().union(*map(reads, ast.iter_child_nodes(node)))

    variables = {_WHOLE, *parameters}
    for node in ast.walk(definition):
        if type(node) is ast.Attribute and reads(node) == {node.attr}:
            variables.add(node.attr)
        elif type(node) is ast.Name and type(node.ctx) is ast.Store:
            variables.add(node.id)
    if is_helper:
        yield _Flow({_WHOLE}, set(parameters))
    for node in ast.walk(definition):
        match node:
            case ast.Assign(targets, value):
                yield _Flow(reads(value), set().union(*map(reads, targets)))
            case (
                ast.For(target, value) | ast.withitem(value, target) | ast.NamedExpr(target, value)
            ):
                yield _Flow(reads(value), reads(target))
            case ast.AugAssign(target, _, value) | ast.AnnAssign(target, _, value):
                yield _Flow(reads(value), reads(target))
            case ast.Return(value):
                yield _Flow(reads(value), {definition.name})
            case ast.FunctionDef(name) if node is not definition:
                yield _Flow(reads(node), {name})
            case ast.Expr(
                ast.Call(
                    ast.Name("setattr") | ast.Attribute(attr="__setattr__"),
                    [*_, ast.Constant(str(name)), value],
                )
            ):
                yield _Flow(reads(value), {name})
            case ast.Expr(ast.Call() as call):
                # It is called for its effect, which may be on its owner or on any argument.
                yield _Flow(reads(call), reads(call) & variables)
