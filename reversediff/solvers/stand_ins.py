"""A call of a solver from a function that is being recorded."""

import inspect
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

import numpy as np

from reversediff.errors import ReverseDiffError, raise_if_from_signal
from reversediff.operands.coercion import as_array
from reversediff.primitives.core import FLOAT, Value, is_float, spec_of
from reversediff.primitives.elementwise import as_dtype
from reversediff.primitives.registry import unsupported
from reversediff.recording.assumptions.reads import Depth
from reversediff.recording.structures.reach import reachable
from reversediff.sites import user_site
from reversediff.solvers import nests
from reversediff.solvers.callbacks.callback import Callback
from reversediff.solvers.callbacks.capture import Invocation
from reversediff.solvers.callbacks.sharing import shared
from reversediff.solvers.core import Origin, Unfounded, Values
from reversediff.tape.numpy_state import raises_float_errors
from reversediff.tracked.base import (
    Recorded,
    Tracked,
    carries_derivative,
    current_tape,
    guarded_value,
    peek,
    present,
    snapshot,
)
from reversediff.tracked.enclosures import Enclosure
from reversediff.tracked.plain import DECLINED, call_on_guarded, call_on_untracked, is_untracked
from reversediff.tracked.real import is_python

Keywords = dict[str, Any]

OF_THE_STEPS = ("This part of the result of {solver} describes its steps, and has no derivative.",)

_signature = cache(inspect.signature)


class _Touched(BaseException):
    """A solver that was left to itself has met a tracked value. No callback may catch this."""


class _Unsolved(Exception):
    """Carries the result of a solver that has failed past the code that would give it a rule."""


class Problem(NamedTuple):
    """A call of a solver, with blanks for its callbacks and its numbers."""

    solver: Callable[..., Any]
    form: Hashable

    def run(self, functions: Sequence[Callable[..., Any]], numbers: Values) -> Any:
        callbacks, values = iter(functions), iter(numbers)

        def leaf(kind: Any) -> Any:
            if type(kind) is tuple:
                vars(function := partial(next(callbacks))).update(kind)
                return function
            return next(values).item() if kind is float else next(values).copy()

        return self.solver(**nests.joined(self.form, leaf))


class Attempt(NamedTuple):
    """A problem, what went into its blanks, and what SciPy gave."""

    problem: Problem
    callbacks: Sequence[Callback]
    numbers: Values
    result: Any

    @property
    def operands(self) -> list[Value]:
        closures = (x.closure for x in self.callbacks if x.is_recorded)
        return [*self.numbers, *(value for x in closures for value in x.captured)]


def _kind_of_argument(value: Any) -> Hashable:
    if isinstance(value, Callback):
        return value.attributes
    if isinstance(value, Tracked) or type(value) is float:
        return float if is_python(value) else np.ndarray
    is_numeric = type(value) in (np.ndarray, np.float64) and value.dtype.kind in "fiub"
    return np.ndarray if is_numeric else None


class Call:
    """The arguments of one call by name, which a stand-in edits before it makes an `attempt`."""

    def __init__(self, solver: Callable[..., Any], arguments: Keywords) -> None:
        self.solver, self.arguments = solver, arguments
        self.origin = Origin(solver.__name__, user_site())

    def __getitem__(self, name: str) -> Any:
        if name in self.arguments:
            return self.arguments[name]
        parameter = _signature(self.solver).parameters.get(name)
        return None if parameter is None else parameter.default

    def __setitem__(self, name: str, value: Any) -> None:
        self.arguments[name] = value

    def take_args(self) -> tuple[Any, ...]:
        """Remove `args`, which the callbacks close over instead."""
        args = self.arguments.pop("args", ())
        return args if isinstance(args, tuple) else (args,)

    def callback(self, name: str, args: Sequence[Any], **how: Any) -> Callback:
        callback = self.arguments[name] = Callback(Invocation(self[name], args, **how))
        return callback

    def callback_with_jac(self, name: str, args: Sequence[Any], **how: Any) -> Callback:
        """Likewise, and make one of `jac`, which is True if the function gives that as well."""
        if callable(self["jac"]):
            self.callback("jac", args, **how)
        elif self["jac"] is True:
            self["jac"] = Callback(Invocation(self[name], args, finish=itemgetter(1), **how))
            return self.callback(name, args, finish=itemgetter(0), **how)
        return self.callback(name, args, **how)

    def refuse(self, *names: str) -> None:
        """Raise if any of these options is in use."""
        for name in names:
            value = self.arguments.get(name)
            if value is not None and not (isinstance(value, int | list | tuple) and not value):
                self.cannot(f"{name}= is not honoured")

    def cannot(self, what: str) -> NoReturn:
        raise unsupported(self.origin.solver, what)

    def attempt(self, is_solved: Callable[[Any], bool], **overrides: Any) -> Attempt:
        """Run SciPy. If it fails, that ends the call, with what the call as written would give.

        Args:
            overrides: The options that make it say whether it has converged.
        """
        attempt = self._run(self.arguments | overrides)
        recorded = [x for x in attempt.callbacks if x.is_recorded]
        work = sum(x.calls * x.closure.function.work for x in recorded)
        self.origin = self.origin._replace(work=work)
        if is_solved(attempt.result):
            return attempt
        attempt = self._run(self.arguments) if overrides else attempt
        rule_out_replay("calls a solver that fails")
        reason = "{solver} did not converge here, so its result has no derivative."
        is_real = lambda x: isinstance(x, np.ndarray | float) and is_float(np.asarray(x))  # noqa: E731
        change = partial(self.unfounded, sources=attempt.operands, reason=[reason])
        raise _Unsolved(nests.mapped(attempt.result, is_real, change))

    def _run(self, arguments: Keywords) -> Attempt:
        leaves: list[Any] = []
        problem = Problem(self.solver, nests.split(arguments, _kind_of_argument, leaves))
        callbacks = [x for x in leaves if isinstance(x, Callback)]
        numbers = [
            np.float64(x) if type(x) is float else snapshot(x)
            for x in leaves
            if not isinstance(x, Callback)
        ]
        # The graph of a callback runs arms that the function itself would not.
        with nullcontext() if raises_float_errors() else np.errstate(all="ignore"):
            result = problem.run(callbacks, list(map(peek, numbers)))
        return Attempt(problem, callbacks, numbers, result)

    def shared(self, make: Callable[..., Any], *key: Hashable) -> Any:
        """`make(origin, *key)`, which is the same each time that this line gives the same key."""
        site = self.origin.site
        return shared((make, site.code, site.offset, *key), lambda: make(self.origin, *key))

    def unfounded(self, value: Any, sources: Values, reason: Sequence[str]) -> Value:
        """`value`, marked so that it is an error if a derivative needs it."""
        if not (sources := [present(x) for x in map(snapshot, sources) if carries_derivative(x)]):
            return value
        value = value if isinstance(value, Tracked) else np.asarray(value)[()]
        specs = tuple(map(spec_of, (value, *sources)))
        return self.shared(Unfounded, specs, tuple(reason))(value, *sources)


def floats(value: Any) -> Value:
    return as_dtype(as_array(value), FLOAT)


def watchers() -> Sequence[Any]:
    tape = current_tape.get()
    return () if tape is None else tape.watchers


def rule_out_replay(reason: str) -> None:
    for watcher in watchers():
        watcher.reads.rule_out(reason)


class StandIn:
    """What is called in place of a solver, with the solver as its first argument.

    Args:
        differentiate: Gives the result of a call in which something is tracked.
        followed: The arguments that it only ever calls, or passes on, with hooks.
    """

    def __init__(self, differentiate: Callable[[Call], Any], followed: Collection[str]) -> None:
        self._differentiate, self._followed = differentiate, followed

    def __call__(self, solver: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def plainly(*args: Any, **kwargs: Any) -> Any:
            _assume_whole((*args, *kwargs.values()))
            return solver(*args, **kwargs)

        return self.run(solver, plainly, args, kwargs)

    def run(
        self,
        solver: Callable[..., Any],
        plainly: Callable[..., Any],
        args: Any,
        kwargs: Keywords,
        complete: Callable[[Keywords], None] = lambda arguments: None,
    ) -> Any:
        """`plainly` makes a call with nothing to differentiate, and `complete` edits any other."""
        arguments = dict(_signature(solver).bind(*args, **kwargs).arguments)
        for name, parameter in _signature(solver).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                arguments |= arguments.pop(name, {})
        if all(map(is_untracked, reachable(arguments, Tracked))):
            try:
                return call_on_untracked(partial(_enclosed, plainly, _refuse), args, kwargs)
            except _Touched:
                pass  # It has found a tracked value among its globals.
        _assume_whole([x for name, x in arguments.items() if name not in self._followed])
        complete(arguments)
        try:
            return self._differentiate(Call(solver, arguments))
        except _Unsolved as failure:
            return failure.args[0]
        except ReverseDiffError as error:
            refusal = error
        except Exception as error:
            raise_if_from_signal(error)
            rule_out_replay("catches an error from a solver")
            raise
        # What cannot be differentiated may not need to be.
        try:
            result = call_on_guarded(partial(_enclosed, plainly, _guarded), args, kwargs)
        except _Touched:
            result = DECLINED
        if result is DECLINED:
            raise refusal
        return result


def stand_in(*followed: str) -> Callable[[Callable[[Call], Any]], StandIn]:
    return lambda differentiate: StandIn(differentiate, {"args", *followed})


def _assume_whole(values: Sequence[Any]) -> None:
    for watcher in watchers():
        for value in values:
            watcher.walks.assume(value, Depth.WHOLE)


def _enclosed(
    function: Callable[..., Any], substitute: Callable[[Recorded], Value], /, *args: Any, **kw: Any
) -> Any:
    with Enclosure(substitute).shut():
        return function(*args, **kw)


def _refuse(value: Recorded) -> NoReturn:
    raise _Touched


def _guarded(value: Recorded) -> Value:
    return _refuse(value) if carries_derivative(value) else guarded_value(value)
