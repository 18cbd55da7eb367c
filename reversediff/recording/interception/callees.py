"""Swapping the callables that NumPy's dispatch cannot reach, and following calls into Python.

`np.zeros(n)`, `math.exp(x)` and `float(x)` never ask their arguments what to do. So the user's
function runs as a copy in which each `g(...)` is `intercepted(g)(...)`. Nothing shared is
patched, and outside a recording every hook hands back what it was given.
"""

from functools import partial
from queue import Queue
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any

import numpy as np

from reversediff.errors import MissingRuleError
from reversediff.loading import load_whole
from reversediff.operands.coercion import contains_traced
from reversediff.operands.wrappers import (
    Following,
    adapter_for_subclass,
    is_unknown_subclass,
    unknown_subclass,
)
from reversediff.primitives.core import Value
from reversediff.primitives.registry import IMPLEMENTATIONS, find_implementation, solver_module
from reversediff.recording.interception import (
    formatting,
    introspection,
    operators,
    python_numbers,
    signals,
    writes,
)
from reversediff.recording.interception.following import CACHED, Follower, Home, home_of, is_jitted
from reversediff.recording.interception.hooks import Hooks, Unhooked
from reversediff.recording.interception.indices import is_geometry
from reversediff.recording.interception.libraries import (
    DISPATCHER,
    WRITERS,
    call_array_method,
    call_library,
    call_ufunc,
    call_ufunc_method,
    call_writer,
)
from reversediff.recording.interception.operators import class_attribute, is_users
from reversediff.recording.interception.searches import call_search, is_search
from reversediff.recording.interception.stand_ins import Function, call_vectorized, stand_ins
from reversediff.recording.interception.workers import with_marked_workers
from reversediff.recording.leftovers import WHOLE, note_stored
from reversediff.tape.columns import Tape
from reversediff.tracked.base import current_tape
from reversediff.tracked.plain import DECLINED, call_on_guarded, call_on_untracked, is_tracked
from reversediff.tracked.text import current_texts

_CYTHON_FUNCTION = "cython_function_or_method"


def intercepted(callee: Any) -> Any:
    """What to call in place of `callee` during a recording."""
    if (tape := current_tape.get()) is None:
        return callee
    if (texts := current_texts.get()) is None or texts.is_empty:
        return _substitute(callee, tape)
    return formatting.for_text(callee, _substitute(callee, tape))


def _substitute(callee: Any, tape: Tape) -> Any:
    kind = type(callee)
    if kind is np.ufunc:
        return MethodType(call_ufunc, callee)
    if id(callee) in _STAND_INS:
        return _STAND_INS[id(callee)]
    if kind is FunctionType:
        return _for_function(callee, tape)
    if kind is BuiltinFunctionType and type(callee.__self__) in writes.CONTAINERS:
        return writes.container_method(callee)
    if kind is DISPATCHER:
        return MethodType(call_writer if id(callee) in WRITERS else _call_numerical, callee)
    if isinstance(callee, Unhooked):
        return callee
    if tape.watchers and signals.is_setter_of_scipy(callee):
        return partial(signals.set_modes, callee)
    return _ROUTES.get(kind, _for_object)(callee)


def _for_function(function: FunctionType, tape: Tape) -> Function:
    home = home_of(function.__globals__.get("__name__"))
    if home is not Home.USER and _decorates_users_function(function):
        home = Home.USER
    if home is Home.NUMERICAL and (module := solver_module(function)):
        return partial(getattr(load_whole(module), function.__name__), function)
    if is_search(function):
        return partial(call_search, _call_numerical, intercepted, function)
    if home is Home.NUMERICAL or function in IMPLEMENTATIONS:
        return MethodType(_call_numerical, function)
    if home is not Home.USER:
        return with_marked_workers(function)
    return tape.watchers[0].follow(function) if tape.watchers else plain_follower.function(function)


def _for_code(code: CodeType) -> CodeType:
    tape = current_tape.get()
    watchers = () if tape is None else tape.watchers
    follower: Follower = watchers[0].follower if watchers else plain_follower
    return follower.code(code)


def _decorates_users_function(function: FunctionType) -> bool:
    """As what `np.errstate` makes of one does. Our own decorators follow it by themselves."""
    is_ours = function.__globals__.get("__name__", "").startswith("reversediff.")
    return not is_ours and is_users(function.__dict__.get("__wrapped__"))


def _for_method(method: MethodType) -> Function:
    if issubclass(type(owner := method.__self__), Queue):
        note_stored(getattr(owner, "queue", None), WHOLE, method)
    function = intercepted(method.__func__)
    return method if function is method.__func__ else MethodType(function, method.__self__)


def _for_builtin(builtin: BuiltinFunctionType) -> Function:
    owner = builtin.__self__
    if isinstance(owner, np.ndarray):
        return MethodType(call_array_method, builtin)
    if type(owner) is str:
        return formatting.for_string_method(builtin)
    if type(owner) is np.ufunc:
        return MethodType(call_ufunc_method, builtin)
    if type(owner).__name__ == "SuperLU" and builtin.__name__ == "solve":
        return partial(call_library, None, type(owner).solve, owner)  # type: ignore[attr-defined]
    if owner is not None and type(owner) is not ModuleType:
        return partial(call_library, None, builtin) if is_geometry(type(owner)) else builtin
    if builtin in writes.INSERTING:
        return partial(writes.insert, builtin)
    is_foreign = builtin.__module__ is not None and home_of(builtin.__module__) is not Home.TOOL
    return (
        partial(call_library, None, builtin)
        if is_foreign or builtin in IMPLEMENTATIONS
        else builtin
    )


def _for_descriptor(method: MethodDescriptorType) -> Function:
    """As in `np.ndarray.sum(x)`."""
    if method.__objclass__ is not np.ndarray:
        return method

    def call(array: Any, /, *args: Any, **kwargs: Any) -> Any:
        bound = getattr(array, method.__name__) if contains_traced(array) else method.__get__(array)
        return intercepted(bound)(*args, **kwargs)

    return call


def _for_slot(method: Any) -> Function:
    """As in `super().__setattr__`."""
    slot = vars(object).get(method.__name__) if method.__objclass__ is object else None
    return partial(_STAND_INS[id(slot)], method.__self__) if id(slot) in _STAND_INS else method


def _for_partial(bound: partial[Any]) -> Function:
    return partial(intercepted(bound.func), *bound.args, **bound.keywords)


def _for_cached(cached: Any) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        # A cache would hand tracked results to later recordings, and miss on every replay.
        is_traced = contains_traced((args, kwargs))
        return (intercepted(cached.__wrapped__) if is_traced else cached)(*args, **kwargs)

    return call


def _for_object(callee: Any) -> Any:
    """A class, or an instance that can be called."""
    kind = type(callee)
    if isinstance(callee, np.vectorize):
        return partial(call_vectorized, intercepted, callee)
    if is_jitted(callee):
        return MethodType(_call_jitted, callee)
    method = class_attribute(kind, "__call__")
    if type(method) is FunctionType:
        is_tool = home_of(method.__module__) is Home.TOOL
        return callee if is_tool else MethodType(intercepted(method), callee)
    if type(method).__name__ == _CYTHON_FUNCTION and find_implementation(method):
        return MethodType(intercepted(method), callee)
    if isinstance(callee, type):
        if is_unknown_subclass(callee):
            return MethodType(_construct_subclass, callee)
        if home_of(callee.__module__) is Home.NUMERICAL:
            return MethodType(_call_numerical, callee)
        if issubclass(callee, np.ndarray) and adapter_for_subclass(callee):
            return MethodType(_construct_known_subclass, callee)
        is_followed = is_users(callee.__new__) or is_users(class_attribute(callee, "__init__"))
        return MethodType(_construct, callee) if is_followed else callee
    # The functions of `scipy.fft` are uarray's.
    is_compiled = kind.__name__ in (_CYTHON_FUNCTION, "fortran") or kind.__module__ == "uarray"
    return partial(call_library, None, callee) if is_compiled else callee


_ROUTES: dict[type, Function] = {
    MethodType: _for_method,
    BuiltinFunctionType: _for_builtin,
    MethodDescriptorType: _for_descriptor,
    MethodWrapperType: _for_slot,
    partial: _for_partial,
    CACHED: _for_cached,
}


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `type.__call__` does, with `__new__` and `__init__` followed."""
    create, initialise = kind.__new__, class_attribute(kind, "__init__")
    if FunctionType not in (type(create), type(initialise)):
        return kind(*args, **kwargs)
    instance = intercepted(create)(kind, *args, **kwargs)
    if isinstance(instance, kind):
        intercepted(class_attribute(type(instance), "__init__"))(instance, *args, **kwargs)
    return instance


def _construct_subclass(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (result := call_on_guarded(kind, args, kwargs)) is DECLINED:
        # Not as a TypeError, which the operators that call a constructor would swallow.
        raise MissingRuleError(*unknown_subclass(kind).args)
    return result


def _construct_known_subclass(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_tracked((args, kwargs)):
        return _construct(kind, *args, **kwargs)
    return call_on_untracked(kind, args, kwargs)


def _entered(function: Any) -> Function:
    """A numerical library's function as Python code that we follow, where it has any."""
    if isinstance(function, type):
        return MethodType(_construct, function)
    function = getattr(function, "_implementation", function)
    return plain_follower.function(function) if type(function) is FunctionType else function


_call_numerical = MethodType(call_library, _entered)


def _call_jitted(jitted: Any, /, *args: Any, **kwargs: Any) -> Value:
    if (result := call_on_untracked(jitted, args, kwargs)) is not DECLINED:
        return result
    return intercepted(jitted.py_func)(*args, **kwargs)


def _following(hook: Any) -> Function:
    """A hook with its last parameter bound. Python calls this far quicker than a `partial`."""
    return FunctionType(hook.__code__, hook.__globals__, None, (intercepted,))


HOOKS = Hooks(
    callee=intercepted,
    owner=_following(operators.owner),
    operand=_following(operators.operand),
    negated=_following(operators.negated),
    identity=python_numbers.identity,
    container=_following(operators.container),
    accumulator=writes.accumulator,
    target=_following(writes.target),
    local_target=writes.local_target,
    attribute_target=_following(writes.attribute_target),
    global_value=writes.global_value,
    cell_value=writes.cell_value,
    pattern=introspection.pattern,
    caught=writes.caught,
    joined=formatting.join_parts,
)
plain_follower = Follower(HOOKS)
Following.hook = intercepted

# Keyed by identity, since not everything that can be called can be hashed.
_STAND_INS = {id(f): ours for f, ours in stand_ins(intercepted, _for_code).items()}
