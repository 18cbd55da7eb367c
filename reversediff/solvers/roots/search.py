"""Running a solver's iterations, which give a result and no derivative."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Any, NoReturn

import numpy as np

from reversediff.errors import MissingRuleError, at_user_line
from reversediff.primitives.core import Spec, Value, is_float, spec_of
from reversediff.solvers import nests
from reversediff.solvers.callbacks.function import Function
from reversediff.solvers.core import Failure, Origin, Solver, Values
from reversediff.solvers.stand_ins import OF_THE_STEPS, Attempt, Call, Problem
from reversediff.tracked.base import record_outcome
from reversediff.tracked.real import as_python_number

Select = Callable[[Any], Any]


class _Withheld:
    """Takes the place of an object in a result, which replays could not bring up to date."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise MissingRuleError(
            at_user_line(
                f"This uses the {self._name} in a solver's result, which cannot be recorded.",
                "Compute it from the solution, with reversediff.jacobian or reversediff.hessian.",
            )
        )

    def __getattr__(self, name: str) -> Any:
        return object.__getattribute__(self, name) if name.startswith("_") else self._refuse()

    __array__ = __call__ = __getitem__ = __mul__ = __rmul__ = __matmul__ = __rmatmul__ = _refuse


def _kind_of_result(value: Any) -> Hashable:
    if isinstance(value, bool | np.bool_ | str | dict | list | tuple) or value is None:
        return None
    if isinstance(value, np.ndarray | np.number | int | float):
        return type(value) in (int, float), spec_of(np.asarray(value))
    return type(value).__name__


def _parts(result: Any) -> tuple[Hashable, tuple[Value, ...]]:
    leaves: list[Any] = []
    form = nests.split(result, _kind_of_result, leaves)
    return form, tuple(np.asarray(x)[()] for x in leaves if type(_kind_of_result(x)) is tuple)


class Search(Solver):
    """Gives the numbers in a solver's result. All else in it must be as it was, or it fails.

    Its operands are the problem's numbers, and then what each callback closes over.
    """

    is_approximate = True

    def __init__(
        self,
        origin: Origin,
        problem: Problem,
        functions: Sequence[Function | None],
        counts: Sequence[int],
        select: Select,
        form: Hashable,
        specs: Sequence[Spec],
    ) -> None:
        super().__init__(origin, list(specs), is_primal=True)
        self.vjp = self.jvp = None
        self.problem, self.functions, self.specs = problem, functions, specs
        self._spans = [slice(*ends) for ends in pairwise(accumulate(counts, initial=0))]
        self._select, self._form = select, form

    def solve(self, operands: Values, natively: bool) -> Value:
        numbers, *captured = (operands[span] for span in self._spans)
        functions = [
            _never_called if function is None else function.bound(values, natively)
            for function, values in zip(self.functions, captured, strict=True)
        ]
        form, found = _parts(self._select(self.problem.run(functions, numbers)))
        if form != self._form:
            raise Failure("It has ended in another way than it did when it was recorded.")
        return found


def _never_called(*_: Any) -> NoReturn:
    raise Failure("It calls a function that it did not call when it was recorded.")


def _whole(result: Any) -> Any:
    return result


def searched(
    call: Call, attempt: Attempt, select: Select = _whole, kind: type[Search] = Search
) -> Any:
    """An attempt's result, or a part of it, with tracked numbers that have no derivative."""
    form, numbers = _parts(select(attempt.result))
    closures = [x.closure if x.is_recorded else None for x in attempt.callbacks]
    functions = tuple(x and x.function for x in closures)
    counts = len(attempt.numbers), *(len(x.captured) if x else 0 for x in closures)
    specs = tuple(map(spec_of, numbers))
    search = call.shared(kind, attempt.problem, functions, counts, select, form, specs)
    found = iter(record_outcome(search, attempt.operands, {}, numbers))

    def leaf(kind: Any) -> Any:
        if type(kind) is str:
            return _Withheld(kind)
        return as_python_number(next(found)) if kind[0] else next(found)

    return nests.joined(form, leaf)


def with_solution(call: Call, attempt: Attempt, result: Any, known: dict[str, Value]) -> Any:
    """A result with the `known` fields, whose other real numbers refuse to be differentiated."""

    def is_real(x: Any) -> bool:
        return not isinstance(x, _Withheld) and hasattr(x, "dtype") and is_float(x)

    for name, value in result.items():
        result[name] = (
            known[name]
            if name in known
            else nests.mapped(
                value, is_real, lambda x: call.unfounded(x, attempt.operands, OF_THE_STEPS)
            )
        )
    return result
