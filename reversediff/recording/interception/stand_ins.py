"""The builtins and their kin that intercepted code swaps whatever they are given."""

import copy
import functools
import inspect
import itertools
import logging
import math
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from reversediff.functions.python.numbers import as_float
from reversediff.operands.coercion import contains_traced
from reversediff.operands.wrappers import Wrapper
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS, call_implementation
from reversediff.recording.interception import formatting, introspection, signals, writes
from reversediff.recording.interception.integers import SIGNED
from reversediff.recording.interception.libraries import call_library, call_sum
from reversediff.recording.interception.operators import (
    Follow,
    class_attribute,
    container,
    get_directly,
    is_users,
    operand,
    owner,
    unary,
)
from reversediff.recording.interception.python_numbers import PythonOperand, identity
from reversediff.tracked.base import Tracked
from reversediff.tracked.real import TrackedReal
from reversediff.tracked.text import current_texts, parsed_text

Function = Callable[..., Any]

# Listing these spares loops the search for a stand-in.
_NEEDING_NO_HELP = (len, range, int, list, tuple, zip, enumerate, round)
_CONSUMERS = (max, min, sorted, math.fsum)

# Compiled functions that call what they are given, and which of their arguments that is.
_CALLING_BACK = {
    map: 0,
    filter: 0,
    functools.reduce: 0,
    itertools.starmap: 0,
}
_OPERATORS = [
    getattr(operator, name)
    for names in ("add sub mul truediv floordiv mod pow lshift and_ or_ xor", "lt le gt ge eq ne")
    for name in names.split()
]
_MAPPING: dict[Any, int] = {np.apply_along_axis: 0, np.apply_over_axes: 0, np.piecewise: 2}


def stand_ins(follow: Follow, follow_code: Callable[[CodeType], CodeType]) -> dict[Any, Function]:
    """Each callable, with what to call in its place."""
    of_scalars = {f for f in vars(math).values() if callable(f) and f in IMPLEMENTATIONS}
    return {
        **{f: f for f in _NEEDING_NO_HELP},
        **{f: _on_tracked(f) for f in of_scalars - {math.dist, *SIGNED} | {any, all}},
        **{f: _consuming(follow, f) for f in _CONSUMERS},
        **{f: _calling_back(follow, f, n) for f, n in _CALLING_BACK.items()},
        **{f: _calling_back(follow, partial(_map_over_array, f), n) for f, n in _MAPPING.items()},
        **{f: _operating(follow, f) for f in _OPERATORS},
        **{f: partial(formatting.composing, f) for f in (str, repr, format, ascii)},
        **signals.SETTERS,
        sum: partial(_sum, follow),
        math.prod: partial(_product, follow),
        itertools.accumulate: partial(_accumulate, follow),
        pow: lambda base, exp, mod=None: (
            pow(operand(base, exp, follow), exp) if mod is None else pow(base, exp, mod)
        ),
        divmod: partial(_divmod, follow),
        operator.getitem: lambda a, key, /: container(a, key, follow)[key],
        bytes.__eq__: operator.eq,
        bytes.__ne__: operator.ne,
        operator.is_: lambda a, b, /: identity(a) is identity(b),
        operator.is_not: lambda a, b, /: identity(a) is not identity(b),
        id: lambda a, /: id(identity(a)),
        print: formatting.print_,
        float: partial(_float, follow),
        complex: _complex,
        type: introspection.type_of,
        isinstance: introspection.is_instance,
        hasattr: introspection.has_attribute,
        getattr: lambda a, name, /, *default: getattr(owner(a, name, follow), name, *default),
        setattr: partial(writes.set_attribute, follow),
        object.__setattr__: partial(writes.set_directly, follow),
        object.__getattribute__: partial(get_directly, follow),
        abs: lambda x, /: x.__abs__() if type(x) is TrackedReal else unary(x, "abs", follow),
        eval: _running(follow_code, eval),
        exec: _running(follow_code, exec),
        np.sum: call_sum,
        np.fromiter: _from_iterator,
        logging.Logger.makeRecord: formatting.make_record,
    }


def _calling_back(follow: Follow, function: Any, position: int) -> Function:
    def stand_in(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        if position < len(given):
            callback = given[position]
            is_several = type(callback) in (list, tuple)
            given[position] = list(map(follow, callback)) if is_several else follow(callback)
        return function(*given, **kwargs)

    return stand_in


def _map_over_array(function: Function, /, *args: Any, **kwargs: Any) -> Value:
    callbacks = args[_MAPPING[function] : _MAPPING[function] + 1]
    if _closes_over_traced(callbacks):
        return call_implementation(function, args, kwargs)
    return call_library(None, function, *args, **kwargs)


def call_vectorized(follow: Follow, vectorized: Any, /, *args: Any, **kwargs: Any) -> Value:
    if not contains_traced((args, kwargs)) and not _closes_over_traced(vectorized.pyfunc):
        return vectorized(*args, **kwargs)
    followed = copy.copy(vectorized)
    followed.pyfunc = follow(vectorized.pyfunc)
    return call_implementation(np.vectorize.__call__, (followed, *args), kwargs, "numpy.vectorize")


def _closes_over_traced(callback: Any) -> bool:
    if type(callback) in (list, tuple):
        return any(map(_closes_over_traced, callback))
    if type(callback) is partial:
        bound = callback.args, callback.keywords
        return contains_traced(bound) or _closes_over_traced(callback.func)
    if type(callback) is not FunctionType:
        return False
    cells = dict(inspect.getclosurevars(callback).nonlocals)
    return contains_traced((cells, callback.__defaults__))


def _consuming(follow: Follow, function: Any) -> Function:
    """A stand-in for a function of an iterable, whose items cannot be seen until it is run."""

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("key") is not None:
            kwargs["key"] = follow(kwargs["key"])
        if len(args) == 1 and not isinstance(args[0], Tracked | list | tuple):
            args = (list(args[0]),)
        is_tracked = contains_traced(args)
        return (IMPLEMENTATIONS[function] if is_tracked else function)(*args, **kwargs)

    return stand_in


def _from_iterator(iter: Any, dtype: Any, count: int = -1, **options: Any) -> Value:
    items = list(itertools.islice(iter, count if count >= 0 else None))
    return call_library(None, np.fromiter, items, dtype, count, **options)


def _operating(follow: Follow, function: Function) -> Function:
    """A function of `operator`, as the operator itself acts under hooks."""
    return lambda a, b, /: function(operand(a, b, follow), b)


def _divmod(follow: Follow, a: Any, b: Any, /) -> Any:
    left = operand(a, b, follow)
    return divmod(left if type(left) is PythonOperand else a, b)


def _sum(follow: Follow, items: Any, /, start: Any = 0) -> Value:
    if isinstance(items, Tracked):
        return IMPLEMENTATIONS[sum](items, start)
    # From Python 3.12 the builtin compensates for rounding, so it gets as many floats as it can.
    numbers: list[float] = []
    for item in (rest := iter(items)):
        if type(item) is not float and type(item) is not int:
            total = operand(sum(numbers, start), item, follow) + item
            for item in rest:
                total = operand(total, item, follow) + item
            return total
        numbers.append(item)
    return sum(numbers, start)


def _product(follow: Follow, items: Any, /, *, start: Any = 1) -> Value:
    return functools.reduce(follow(operator.mul), items, start)


def _accumulate(follow: Follow, iterable: Any, func: Any = None, **options: Any) -> Any:
    return itertools.accumulate(iterable, follow(operator.add if func is None else func), **options)


def _on_tracked(function: Any) -> Function:
    """A stand-in that costs little, for functions of scalars that loops call again and again."""
    ours = IMPLEMENTATIONS[function]

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        for argument in args:
            if isinstance(argument, Tracked):
                return ours(*args, **kwargs)
            if isinstance(argument, Wrapper) and argument._as_number() is not argument:
                numbers = [x._as_number() if isinstance(x, Wrapper) else x for x in args]
                return stand_in(*numbers, **kwargs)
        return function(*args, **kwargs)

    return stand_in


def _float(follow: Follow, x: Any = 0.0, /) -> Value:
    if isinstance(x, Wrapper):
        x = x._as_number()
    if isinstance(x, Tracked):
        return as_float(x)
    if isinstance(x, str):
        return formatting.read(float, x)
    method = class_attribute(type(x), "__float__")
    return follow(method)(x) if is_users(method) else float(x)


def _complex(*args: Any, **kwargs: Any) -> Value:
    return (IMPLEMENTATIONS[complex] if contains_traced((args, kwargs)) else complex)(
        *args, **kwargs
    )


def _running(follow_code: Callable[[CodeType], CodeType], run: Function) -> Function:
    """A stand-in for `eval` or `exec`, which take their namespaces from the caller's frame."""

    def stand_in(source: Any, globals: Any = None, locals: Any = None, **options: Any) -> Any:
        if globals is None:
            frame = sys._getframe(1)
            globals, locals = frame.f_globals, _locals_of(frame) if locals is None else locals
        if isinstance(source, str):
            if (texts := current_texts.get()) and texts.may_be_in(source):
                raise parsed_text()
            source = _compiled(source, run.__name__)
        code = follow_code(source) if isinstance(source, CodeType) else source
        return run(code, globals, locals, **options)

    return stand_in


def _locals_of(frame: FrameType) -> Any:
    """What `locals()` gives. From Python 3.13, a function's `f_locals` would write through."""
    writes_through = sys.version_info >= (3, 13) and frame.f_code.co_flags & inspect.CO_OPTIMIZED
    return dict(frame.f_locals) if writes_through else frame.f_locals


@functools.lru_cache(maxsize=256)
def _compiled(source: str, mode: str) -> CodeType:
    return compile(source.lstrip(" \t") if mode == "eval" else source, "<string>", mode)
