"""astropy's quantities. Its own converters and helpers say what becomes of the units."""

from collections.abc import Hashable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from astropy import units
from astropy.units.quantity_helper import converters_and_unit, function_helpers

from reversediff.errors import at_user_line
from reversediff.functions.wrappers.examples import on_examples
from reversediff.functions.wrappers.subclasses.adapter import CONVERSIONS, NdarrayMethod, Subclasses
from reversediff.functions.wrappers.subclasses.labels import changes_no_meaning
from reversediff.functions.wrappers.subclasses.subarray import Subarray, not_covered
from reversediff.operands.coercion import checked_operand
from reversediff.operands.out_argument import store
from reversediff.operands.wrappers import (
    ADAPTERS,
    OPERATORS,
    Call,
    Following,
    Keywords,
    NotRealError,
    Opened,
    python_operator,
)
from reversediff.primitives.core import Value
from reversediff.primitives.registry import public_name
from reversediff.tracked.plain import as_guarded, has_derivative, mapped

_Unit = units.UnitBase | units.FunctionUnitBase
_GENERAL = units.Quantity, units.SpecificTypeQuantity

# The modules of the subclasses of Quantity whose arithmetic is Quantity's own.
_KNOWN = "astropy.constants", "astropy.coordinates.angles", "astropy.coordinates.distances"

# For these astropy has no helper, since NumPy's own code converts as it goes. They give their
# leading arguments one unit: so many of them, or those in the one list.
_JOINING = frozenset({np.stack, np.hstack, np.vstack, np.dstack, np.column_stack})
_IN_ONE_UNIT: dict[Any, int] = {np.clip: 3, np.linspace: 2, np.searchsorted: 2}
# And these multiply units, or keep them apart.
_UNCONVERTED = frozenset(
    {np.average, np.trapezoid, np.meshgrid, np.broadcast_arrays, np.atleast_1d, np.atleast_2d}
    | {np.linalg.cross, np.linalg.matmul, np.linalg.vecdot, np.linalg.multi_dot, np.result_type}
)
_WRITING = frozenset({np.put, np.fill_diagonal, np.put_along_axis, np.apply_along_axis})


class Measured(Subarray):
    __slots__ = ()

    unit = property(lambda self: vars(self).get("_unit"))

    def __iter__(self) -> Any:
        iter(self._example())
        return super().__iter__()


class Quantities(Subclasses):
    wrapper = Measured

    def owns(self, kind: type) -> bool:
        if kind is Measured or issubclass(kind, _Unit):
            return True
        if not issubclass(kind, units.Quantity):
            return False
        is_known = (x for x in kind.__mro__ if x.__module__.startswith(_KNOWN))
        base = next(is_known, None) or next(x for x in kind.__mro__ if x in _GENERAL)
        return changes_no_meaning(kind, base)

    def as_array(self, value: Any) -> Value:
        if not _is_pure(value):
            raise NotRealError(
                at_user_line(
                    f"expected plain numbers, got a {on_examples(type, value).__name__}.",
                    "Say which unit you mean, by quantity.to_value(unit).",
                )
            )
        return self.numbers(value)[()]

    def as_number(self, value: Any) -> Value:
        float(value._example())
        return value.to_value(units.one)

    def binary(self, left: Any, name: str, right: Any) -> Any:
        function = python_operator(name)
        if isinstance(right, _Unit | Fraction) or isinstance(left, _Unit):
            expected = on_examples(function, left, right)
            if name == "lshift" and _is_quantity(left):
                return self.shaped_like(expected, left.to_value(expected.unit))
            return self.shaped_like(expected, self._with_a_unit(left, name, right))
        try:
            return self.ufunc(OPERATORS[name], "__call__", (left, right), {})
        except units.UnitsError:
            if name not in ("eq", "ne"):
                raise
            return name == "ne"

    def _with_a_unit(self, left: Any, name: str, right: Any) -> Value:
        """The numbers of an operation between an array and a unit, or of a power by a fraction."""
        is_left = isinstance(left, _Unit)
        numbers = checked_operand(self.numbers(right if is_left else left))
        if name == "pow" and not is_left:
            return numbers ** float(right)
        if name == "truediv" and is_left:
            return 1.0 / numbers
        if name in ("mul", "truediv") and not isinstance(right, Fraction):
            return numbers.copy()
        if name == "lshift" and not is_left:
            return numbers
        raise not_covered(units.Quantity, f"{name} with a unit or a fraction")

    def in_place(self, left: Any, name: str, right: Any) -> Any:
        if not isinstance(right, _Unit):
            return super().in_place(left, name, right)
        result = self.binary(left, name, right)
        return self._stored(left, result) if type(left) is Measured else result

    def _stored(self, out: Any, result: Any) -> Any:
        if type(out) is Measured and _is_quantity(result):
            store(out._bare, self.numbers(result))
            out._set_unit(result.unit)
            return out
        if _is_quantity(out):
            raise not_covered(units.Quantity, "it writes into a quantity that holds plain numbers")
        if _is_quantity(result) and not _is_pure(result):
            raise units.UnitTypeError("Cannot store a quantity with a dimension in a plain array.")
        return store(out, self.numbers(result))

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: Keywords) -> Any:
        outs, options = kwargs.get("out", ()), {k: v for k, v in kwargs.items() if k != "out"}
        if method == "at" or len(outs) > 1 or "initial" in options or (outs and "where" in options):
            raise not_covered(units.Quantity, f"{ufunc.__name__} with these arguments")
        if (
            ufunc in (np.power, np.float_power)
            and _is_quantity(inputs[0])
            and not _is_pure(inputs[0])
        ):
            if has_derivative(inputs[1]):
                raise not_covered(units.Quantity, "its unit would depend on a tracked exponent")
            inputs = inputs[0], mapped(as_guarded, inputs[1])
        function = getattr(ufunc, method)
        # Any unit suits a zero or an infinity, so this may look at a bare number, under a guard.
        converters, _ = converters_and_unit(ufunc, method, *inputs)
        arrays = [x._bare[()] if type(x) is Measured else self.numbers(x) for x in inputs]
        pairs = zip(converters, arrays, strict=True)
        numbers = function(*(convert(x) if convert else x for convert, x in pairs), **options)
        result = self.shaped_like(on_examples(function, *inputs, **options), numbers)
        return self._stored(outs[0], result) if outs else result

    def apply(self, function: Any, args: Sequence[Any], kwargs: Keywords, proceed: Call) -> Any:
        if kwargs.get("out") is not None or function in _WRITING:
            raise not_covered(units.Quantity, f"{public_name(function)} writes into an array")
        if isinstance(function, NdarrayMethod) and function.__name__ == "clip":
            return np.clip(*args, **kwargs)
        if function not in CONVERSIONS and (
            helper := function_helpers.FUNCTION_HELPERS.get(function)
        ):
            arrays, options, _, _ = Following.hook(helper)(*args, **kwargs)
            call, arrays = Following.hook(function), list(arrays)
            while arrays and arrays[-1] is vars(np)["_NoValue"]:
                arrays.pop()
            numbers = call(*self.numbers(tuple(arrays)), **self.numbers(options))
        elif helper := function_helpers.DISPATCHED_FUNCTIONS.get(function):
            numbers = self.numbers(Following.hook(helper)(*args, **kwargs)[0])
        else:
            arrays, options = self._converted(function, args, kwargs)
            numbers = proceed(function, self.numbers(arrays), self.numbers(options))
            if numbers is not None:
                self._compare(function, (args, kwargs), self.numbers((arrays, options)))
        if numbers is None:
            return None
        return self.shaped_like(on_examples(function, *args, **kwargs), numbers)

    def _compare(self, function: Any, given: Any, bare: Any) -> None:
        """NumPy's code may convert where we have not, as `np.i0` does a ratio of km to m."""
        results = (on_examples(function, *args, **kwargs) for args, kwargs in (given, bare))
        for pair in zip(*(_flattened([self.numbers(x)]) for x in results), strict=True):
            a, b = map(np.asarray, pair)
            if a.dtype.kind == "f" and not np.allclose(a, b, 1e-5, 0, equal_nan=True):
                raise not_covered(units.Quantity, f"{public_name(function)} converts its units")

    def _converted(self, function: Any, args: Any, kwargs: Keywords) -> tuple[Any, Keywords]:
        """The arguments of a function that astropy leaves to NumPy, in the units of its result."""
        quantities = [x for x in _flattened((*args, *kwargs.values())) if _is_quantity(x)]
        is_left = function in function_helpers.SUBCLASS_SAFE_FUNCTIONS or function in CONVERSIONS
        is_alone = len(quantities) == 1 and bool(args) and quantities[0] is args[0]
        if all(map(_is_pure, quantities)) or function in _UNCONVERTED:
            return args, kwargs
        if function in _JOINING or function in _IN_ONE_UNIT:
            model = on_examples(function, *args, **kwargs)
            model = next(x for x in (model, *quantities) if _is_quantity(x))

            def convert(value: Any) -> Any:
                return None if value is None else Following.hook(model._to_own_unit)(value)

            if function in _JOINING:
                return ([*map(convert, args[0])], *args[1:]), kwargs
            count, names = _IN_ONE_UNIT[function], ("a_min", "a_max", "min", "max", "stop", "v")
            options = {k: convert(v) if k in names else v for k, v in kwargs.items()}
            return (*map(convert, args[:count]), *args[count:]), options
        if (
            is_alone
            and "initial" not in kwargs
            and (is_left or isinstance(function, NdarrayMethod))
        ):
            return args, kwargs
        raise not_covered(units.Quantity, f"{public_name(function)} is given these units")

    def open(self, value: Any) -> Opened | None:
        return super().open(value) if _is_quantity(value) else None

    def key(self, value: Any) -> Hashable:
        # Equal units may yet differ, as newtons do from their base units, or in a last digit.
        is_simple = vars(value).keys() <= {"_unit"} and isinstance(value.unit, units.UnitBase)
        unit = value.unit
        if not is_simple:
            return None
        enabled = frozenset(units.get_current_unit_registry().equivalencies)
        return unit.scale, *map(id, unit.bases), *unit.powers, unit, enabled


def _is_quantity(value: Any) -> bool:
    return isinstance(value, Measured | units.Quantity)


def _is_pure(value: Any) -> bool:
    """Whether it is a quantity with no dimension and no scale."""
    return _is_quantity(value) and value.unit == units.one


def _flattened(values: Sequence[Any]) -> list[Any]:
    nested = (_flattened(x) if type(x) in (list, tuple) else [x] for x in values)
    return [x for items in nested for x in items]


ADAPTERS.append(Quantities())
