"""Derivatives as functions."""

import copy
import numbers
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np

from reversediff.api.wrapper import Wrapper
from reversediff.derivatives import products
from reversediff.engine.calls import Call, Function, ResultRule, scalar_result
from reversediff.engine.destinations import unboxed
from reversediff.engine.eager import one_product
from reversediff.engine.results import scalar_and_aux_result
from reversediff.pickles import Fields
from reversediff.primitives.core import Value
from reversediff.recording.interception.callees import intercepted
from reversediff.recording.regions.derivatives import vetted
from reversediff.recording.regions.purity import differentiating, wrapping
from reversediff.recording.structures.generated import FunctionText, as_tuple


class Keywords(dict[str, Any]):
    """A call's keyword arguments, travelling as its last positional one."""


class Rearranged:
    """`f` as a tape calls it: the differentiated arguments first, and the keywords last.

    Args:
        argnums: The position of the differentiated argument, or a tuple of positions.
    """

    _WRAPPED = ("f",)

    def __init__(self, f: Function, argnums: int | tuple[int, ...]) -> None:
        self.f = f
        self.__name__ = getattr(f, "__name__", type(f).__name__)
        self.argnums = argnums

    def arguments(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, tuple[Any, ...]]:
        """The `x` and `args` that stand for a call of `f`."""
        positions = self._positions(len(args))
        chosen = tuple([args[position] for position in positions])
        rest = tuple([arg for position, arg in enumerate(args) if position not in positions])
        is_bare = len(chosen) == 1 and isinstance(chosen[0], np.ndarray)
        return chosen[0] if is_bare else chosen, (*rest, Keywords(kwargs)) if kwargs else rest

    def spell_arguments(
        self, text: FunctionText, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[str, str]:
        """`arguments` for calls like this one, in an entry given `args` and `kwargs`."""
        names, positions = text.unpack("x", len(args)), self._positions(len(args))
        rest = [name for position, name in enumerate(names) if position not in positions]
        if kwargs:
            rest.append(f"{text.constant(Keywords)}(args)")
        else:
            text.require("not args")
        chosen = [names[position] for position in positions]
        is_bare = type(self.arguments(args, kwargs)[0]) is not tuple
        return chosen[0] if is_bare else text.let(as_tuple(chosen)), text.let(as_tuple(rest))

    def gradients(self, call: Call, leaves: Sequence[Value]) -> Any:
        """The gradient for one argument, or a tuple of them, as `argnums` was given."""
        found = call.structure.filled_with_derivatives(leaves)
        found = found if type(call.x) is tuple else (found,)
        return found if type(self.argnums) is tuple else found[0]

    def __call__(self, *given: Any) -> Any:
        kwargs: dict[str, Any] = {}
        if given and type(given[-1]) is Keywords:
            given, kwargs = given[:-1], given[-1]
        positions = self._positions(len(given))
        args = list(given[len(positions) :])
        for position, chosen in sorted(zip(positions, given, strict=False), key=itemgetter(0)):
            args.insert(position, chosen)
        return intercepted(self.f)(*args, **kwargs)

    def __repr__(self) -> str:
        return repr(self.f)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Rearranged":
        f = copy.deepcopy(self.f, memo)
        return self if f is self.f else Rearranged(f, self.argnums)

    def _positions(self, count: int) -> list[int]:
        argnums = self.argnums if isinstance(self.argnums, tuple) else (self.argnums,)
        if not all(-count <= number < count for number in argnums):
            raise TypeError(
                f"argnums={self.argnums} needs more positional arguments than the {count} given"
            )
        positions = [number % count for number in argnums]
        if len(set(positions)) < len(positions):
            raise ValueError(f"argnums={self.argnums} names an argument twice")
        return positions


class Gradient(Wrapper):
    """What `grad` and `value_and_grad` return. Each call records the function anew."""

    def __init__(
        self, function: Function, argnums: Any, *, with_value: bool, has_aux: bool
    ) -> None:
        if not callable(function):
            got = type(function).__name__
            raise TypeError(f"expected a function to differentiate, got a {got}")
        is_several = isinstance(argnums, tuple | list)
        listed = argnums if is_several else [argnums]
        if not all(isinstance(number, numbers.Integral) for number in listed):
            raise TypeError(f"expected argnums to be an int or a tuple of ints, got {argnums!r}")
        super().__init__(function)
        argnums = tuple(map(int, listed)) if is_several else int(argnums)
        self.rearranged = Rearranged(function, argnums)
        self.with_value, self.has_aux = with_value, has_aux

    def _decorator(self) -> str:
        return "value_and_grad" if self.with_value else "grad"

    def _arguments(self) -> Fields:
        options = {"with_value": self.with_value, "has_aux": self.has_aux}
        return super()._arguments() | options | {"argnums": self.rearranged.argnums}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._differentiate(self.rearranged.f, *args, **kwargs)

    def _inlined(self) -> Function:
        return partial(self._differentiate, self.rearranged.f)

    @differentiating
    def _differentiate(self, f: Function, /, *args: Any, **kwargs: Any) -> Any:
        rearranged = Rearranged(f, self.rearranged.argnums)
        x, rest = rearranged.arguments(args, kwargs)
        call = Call(vetted(x), rest)
        rule: ResultRule = scalar_and_aux_result if self.has_aux else scalar_result
        require_leaves(call)
        return self.arranged(call, *one_product(call, rearranged, rule, products.gradient))

    def arranged(self, call: Call, outputs: Sequence[Value], form: Any) -> Any:
        """What to return, given the value, the leaves of any aux, and the gradient's leaves."""
        value, *rest = unboxed(outputs)
        middle = len(rest) - call.count
        gradients = self.rearranged.gradients(call, rest[middle:])
        if self.has_aux:
            value = value, form.filled_with(rest[:middle])
        return (value, gradients) if self.with_value else gradients

    def __repr__(self) -> str:
        return f"{self._decorator()}({self.rearranged!r})"


def require_leaves(call: Call) -> None:
    if not call.count:
        raise TypeError(f"expected numbers or arrays to differentiate, got {call.x!r}")


@wrapping
def grad(f: Function, argnums: int | Sequence[int] = 0) -> Gradient:
    """A function that takes the arguments of the scalar `f`, and returns its gradient.

    Args:
        f: A function written in NumPy.
        argnums: Which argument to differentiate. It may be a number, an array, or any nest of
            tuples, lists, dicts and dataclasses, and its gradient has the same form. A tuple of
            positions gives a tuple of gradients.
    """
    return Gradient(f, argnums, with_value=False, has_aux=False)


@wrapping
def value_and_grad(
    f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Gradient:
    """Like `grad`, but the function returns `(value, gradient)`.

    Args:
        has_aux: `f` returns `(value, aux)`, and the function `((value, aux), gradient)`. The aux
            is any nest of values, and is not differentiated.
    """
    return Gradient(f, argnums, with_value=True, has_aux=bool(has_aux))
