"""Asking a library itself what a call gives, on plain objects in place of the traced ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from reversediff.errors import MissingRuleError
from reversediff.operands.coercion import as_array
from reversediff.operands.wrappers import Keywords, Wrapper
from reversediff.tracked.array import TrackedArray
from reversediff.tracked.base import peek
from reversediff.tracked.plain import DECLINED, call_on_guarded, mapped
from reversediff.tracked.real import is_python


def on_examples(function: Any, *args: Any, **kwargs: Any) -> Any:
    """What the plain library gives here. Nothing is guarded, so its numbers must not be used."""

    def example(value: Any) -> Any:
        if isinstance(value, Wrapper):
            return value._example()
        if type(value) is TrackedArray:
            return np.array(peek(value))
        return peek(value).item() if is_python(value) else np.array(peek(as_array(value)))[()]

    with np.errstate(all="ignore"):
        return function(*mapped(example, args), **mapped(example, kwargs))


def or_else_plainly(attempt: Callable[[], Any], function: Any, args: Any, kwargs: Keywords) -> Any:
    try:
        return attempt()
    except MissingRuleError:
        if (result := call_on_guarded(function, args, kwargs)) is DECLINED:
            raise
        return result
