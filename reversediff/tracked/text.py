"""Text made from tracked values, which may be displayed freely but must not steer the function.

Such text is marked, and hands its mark on to whatever is made from it. Examining it holds replays
to the values that it shows, and reading a number back from it is refused. Text whose mark was
lost on the way, as in `repr([x])` outside the hooks, counts as examined.
"""

import numbers
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import numpy as np

from reversediff.errors import LostDerivativeError, at_user_line
from reversediff.primitives.core import Value


class Text(str):
    """A string that shows tracked values.

    Attributes:
        sources: The texts of single values that went into it.
        value: If it is the text of a single value, a snapshot of that.
    """

    sources: tuple["Text", ...]
    value: Value

    def __add__(self, other: str) -> Any:
        return joined(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> Any:
        return joined(other, self) if isinstance(other, str) else NotImplemented

    def __bool__(self) -> bool:
        return bool(unmarked(self))

    def __str__(self) -> str:
        return self

    def __reduce__(self) -> Any:
        return str, (unmarked(self),)


class Texts:
    """The texts of the recordings in progress.

    Attributes:
        loose: By identity, those of single values that have not been displayed or joined.
        examined: Those of single values that the function has looked into.
    """

    def __init__(self) -> None:
        self.is_empty = True
        self.loose: dict[int, Text] = {}
        self.examined: set[str] = set()

    def add(self, value: Value, text: str) -> Text:
        marked = Text(text)
        marked.sources, marked.value = (), value
        self.loose[id(marked)], self.is_empty = marked, False
        return marked

    def examine(self, sources: Iterable[Text]) -> None:
        for source in sources:
            self.loose.pop(id(source), None)
            self.examined.add(unmarked(source))
            value = source.value
            while hasattr(value, "tape") and not value.tape.is_open:
                value = value.primal
            getattr(value, "value", None)  # Reading this records the guard.

    def examine_loose(self) -> None:
        self.examine(list(self.loose.values()))

    def may_be_in(self, text: str) -> bool:
        """Whether `text` may show a tracked value, though perhaps it has lost its mark."""
        shown = (*self.examined, *map(unmarked, self.loose.values()))
        return type(text) is Text or any(part in text for part in shown)


# None outside a recording, and while something is being displayed.
current_texts: ContextVar[Texts | None] = ContextVar("current_texts", default=None)


def unmarked(value: Any) -> Any:
    return "".join((value, "")) if type(value) is Text else value


def sources_in(value: Any) -> list[Text]:
    if type(value) is Text:
        return list(value.sources) or [value]
    items = value.values() if type(value) is dict else value
    is_nested = type(value) in (list, tuple, dict)
    return [source for item in items for source in sources_in(item)] if is_nested else []


def joined(*parts: str) -> Any:
    return made_from("".join(parts), parts)


def made_from(result: Any, given: Any) -> Any:
    """A string that was put together from what was `given`, with the marks of that."""
    texts = current_texts.get()
    if texts is None or texts.is_empty or type(result) is not str:
        return result
    sources = sources_in(given)
    for source in sources:
        texts.loose.pop(id(source), None)
    # These were formatted on the way, as the items of a list are.
    found = [text for text in texts.loose.values() if unmarked(text) in result]
    return _marked(result, [*sources, *(texts.loose.pop(id(text)) for text in found)])


def displayed(value: Any) -> Any:
    """`value` as it is to be shown, by code that makes no other use of it."""
    if type(value) is Text and (texts := current_texts.get()) is not None:
        texts.loose.pop(id(value), None)
    return unmarked(value)


def examining(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call something that may look into any text that it is given."""
    sources = sources_in((args, kwargs, getattr(function, "__self__", None)))
    if not sources or (texts := current_texts.get()) is None:
        return function(*args, **kwargs)
    texts.examine(sources)
    return _marked(function(*args, **kwargs), sources)


def _marked(result: Any, sources: list[Text]) -> Any:
    if not sources:
        return result
    if type(result) in (list, tuple):
        return type(result)(_marked(item, sources) for item in result)
    if type(result) is dict:
        return {key: _marked(item, sources) for key, item in result.items()}
    if type(result) is str:
        result = Text(result)
        result.sources = tuple({id(source): source for source in sources}.values())
    elif type(result) is np.ndarray:
        if result.dtype.kind in "fc":
            raise parsed_text()
    elif isinstance(result, numbers.Number) and not isinstance(result, numbers.Integral):
        raise parsed_text()
    return result


def parsed_text() -> LostDerivativeError:
    return LostDerivativeError(
        at_user_line(
            "This reads a number from the text of a tracked value, which would drop its",
            "derivative. Use the value itself. To hold it constant, format stop_gradient(x).",
        )
    )


def _composing(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: made_from(method(*args, **kwargs), (args, kwargs))


def _examining(method: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: examining(method, *args, **kwargs)


def _parse(text: Text, kind: type) -> Any:
    return examining(lambda text: kind(unmarked(text)), text)


# These give one string whatever the digits are, so they decide nothing.
COMPOSING = frozenset(
    {"format", "format_map", "join", "replace", "lower", "upper", "strip", "lstrip", "rstrip"}
    | {"center", "ljust", "rjust", "zfill"}
    | {"__format__", "__repr__", "__mod__", "__rmod__", "__mul__"}
)
_EXAMINING = (
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__hash__"),
    *("__contains__", "__getitem__", "__iter__", "__len__"),
    *(name for name in vars(str) if not name.startswith("_") and name != "maketrans"),
)
for _name in {*_EXAMINING, *COMPOSING}:
    setattr(Text, _name, (_composing if _name in COMPOSING else _examining)(getattr(str, _name)))
for _kind in (float, int, complex):
    setattr(Text, f"__{_kind.__name__}__", lambda text, kind=_kind: _parse(text, kind))
