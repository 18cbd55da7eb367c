"""What the user's function leaves behind it, to be dealt with when the recording ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from reversediff.errors import ReverseDiffError
from reversediff.tracked.text import Texts, current_texts


@dataclass
class Leftovers:
    """What the function of the outermost recording in this thread has left so far.

    Attributes:
        refusal: One of our errors that the function caught, perhaps by `except Exception`.
        kept: The namespaces and keys under which it stored untracked arrays.
    """

    refusal: ReverseDiffError | None = None
    kept: dict[tuple[int, Any], dict[Any, Any]] = field(default_factory=dict)


current_leftovers: ContextVar[Leftovers | None] = ContextVar("current_leftovers", default=None)


@contextmanager
def tidied() -> Iterator[None]:
    """Around a recording: restore the plain arrays it kept, and raise a refusal it swallowed."""
    outer = current_leftovers.get()
    leftovers = outer or Leftovers()
    earlier, leftovers.refusal = leftovers.refusal, None
    token = current_leftovers.set(leftovers)
    texts_token = current_texts.set(texts := current_texts.get() or Texts())
    try:
        yield
        texts.examine_loose()
    except SystemError as error:
        # Compiled code that carries on after a failed conversion buries our refusal under this.
        if not isinstance(error.__cause__, ReverseDiffError):
            raise
        leftovers.refusal = error.__cause__
    finally:
        current_leftovers.reset(token)
        current_texts.reset(texts_token)
        refusal, leftovers.refusal = leftovers.refusal, earlier
        if outer is None:
            for (_, key), namespace in leftovers.kept.items():
                if key in namespace:
                    namespace[key] = _restored(namespace[key])
    if refusal is not None:
        # Run plainly, the function would not have taken the path through its handler.
        raise refusal


def is_untracked(value: Any) -> bool:
    """Whether `value` is a TrackedArray into which nothing tracked has been written."""
    return hasattr(type(value), "_plain_view") and bool(value._is_untracked)


def note_if_untracked(namespace: dict[Any, Any], key: Any, value: Any) -> None:
    """Remember that `namespace[key]` may outlive the recording with untracked arrays in it."""
    if _holds_untracked(value) and (leftovers := current_leftovers.get()):
        leftovers.kept[id(namespace), key] = namespace


def _holds_untracked(value: Any) -> bool:
    if type(value) in (tuple, list):
        # Data tends to be all of a kind, and a long list of numbers is not worth searching.
        return any(map(_holds_untracked, value[:8]))
    return is_untracked(value)


def _restored(value: Any) -> Any:
    if not _holds_untracked(value):
        return value
    if type(value) is list:
        value[:] = map(_restored, value)
        return value
    return tuple(map(_restored, value)) if type(value) is tuple else value._plain_view()
