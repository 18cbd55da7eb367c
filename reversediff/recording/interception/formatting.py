"""Stand-ins for the calls that make, display or read the text of tracked values."""

import io
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from reversediff.tracked.plain import mapped, shown
from reversediff.tracked.text import (
    COMPOSING,
    current_texts,
    displayed,
    examining,
    made_from,
    parsed_text,
)

Function = Callable[..., Any]

# The packages that parse or search text in code without hooks, which would not notice its mark.
_READERS = frozenset(
    {"ast", "decimal", "fnmatch", "fractions", "json", "locale", "numpy", "pandas", "re", "_io"}
)


def for_text(callee: Any, substitute: Function) -> Function:
    """What to call for `callee`, in place of `substitute`, once tracked values have been shown."""
    owner = getattr(callee, "__self__", None)
    if isinstance(owner, io.IOBase) and not isinstance(owner, io.StringIO):
        return partial(_write, substitute) if callee.__name__ == "write" else substitute
    module = getattr(callee, "__module__", None) or type(owner).__module__
    is_reader = callee is complex or str(module).partition(".")[0] in _READERS
    return partial(read, substitute) if is_reader else substitute


def for_string_method(method: Any) -> Function:
    """A method of a plain string, which may be given marked ones or tracked values."""
    if method.__name__ == "join":
        return lambda items: composing(method, list(items))
    return partial(composing if method.__name__ in COMPOSING else examining, method)


def join_parts(parts: tuple[str, ...]) -> Any:
    return made_from("".join(parts), parts)


def composing(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return made_from(function(*args, **kwargs), (args, kwargs))


def read(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    result = examining(function, *args, **kwargs)
    is_parsed = isinstance(result, float) and args and isinstance(args[0], str)
    if is_parsed and (texts := current_texts.get()) and texts.may_be_in(args[0]):
        raise parsed_text()
    return result


def _write(write: Function, text: Any, /) -> Any:
    return write(displayed(text))


def print_(*values: Any, file: Any = None, **options: Any) -> None:
    if isinstance(file, io.StringIO):  # The function can read this back.
        examining(print, *values, file=file, **options)
        return
    values = tuple(map(displayed, values))
    token = current_texts.set(None)
    try:
        print(*values, file=file, **options)
    finally:
        current_texts.reset(token)


def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
    """Handlers format a record in code of their own, perhaps after the recording has ended."""
    record = logging.Logger.makeRecord(*mapped(shown, args), **kwargs)
    record.msg = displayed(record.msg)
    if type(record.args) is tuple:
        record.args = tuple(map(displayed, record.args))
    return record
