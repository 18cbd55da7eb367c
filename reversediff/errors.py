"""The errors and warnings that users see."""

import inspect
import itertools
import sys
import traceback
import warnings
from types import FrameType

from reversediff.sites import Site, library_call, own_frame, user_frame, user_site

HOW_TO_GIVE_A_RULE = """\
Move this step into a function from arrays to arrays, and give that a rule:

    @reversediff.primitive
    def step(x):  # Each tracked value that it uses must be an argument.
        ...

    @step.vjp
    def step_vjp(adjoint, out, x):
        return (...,)  # The adjoint times the derivative, for each argument.

If no derivative should pass through it, @reversediff.skip is enough."""


class ReverseDiffError(Exception):
    """The base of every error by which reversediff refuses to give a doubtful derivative."""


class LostDerivativeError(ReverseDiffError):
    """A tracked value was about to become a plain one, which would drop its derivative."""


class MissingRuleError(ReverseDiffError):
    """A function, or one of its keywords, has no derivative rule."""


class ImpureFunctionError(ReverseDiffError):
    """A replay or a second run cannot stand for the function, as when `verify=True` fails."""


class PathChangedError(ReverseDiffError):
    """The input takes a path that was not recorded, and there is no function to record again."""


class TapeLimitError(ReverseDiffError):
    """A recording or a result would exceed one of the `limits`."""


class ConvergenceError(ReverseDiffError):
    """A solver's result has no derivative that can be trusted, as when it did not converge."""


class ReverseDiffWarning(UserWarning):
    """Something is slower or less repeatable than the user is likely to expect."""


class NoRegion(BaseException):
    """Why some code must be recorded step by step. No `except Exception` may catch it.

    Inside a region it ends the arm that was running. After one, the function is recorded again.
    """

    def __init__(self, reason: str, site: Site | None = None) -> None:
        super().__init__(reason)
        self.site = site or user_site()

    def __str__(self) -> str:
        return f"{self.site!r}\nThis {self.args[0]}."


def at_user_line(*lines: str) -> str:
    """A message that opens with the user's own line, and any library's call that it is inside."""
    frame = sys._getframe(1)
    own, inner, opening = own_frame(frame), user_frame(frame), []
    if (call := library_call(frame)) is not None:
        place = "" if inner is own else f" at\n{Site.of(inner)!r}"
        opening.append(f"That line calls {call}, which stopped{place or '.'}")
    return "\n".join((repr(Site.of(own)), *opening, *lines))


def own_advice(*lines: str) -> str:
    """How to rewrite the line that failed, unless it is a library's, which users cannot edit."""
    return "\n".join(lines) if library_call(sys._getframe(1)) is None else HOW_TO_GIVE_A_RULE


def raise_if_from_signal(error: BaseException) -> None:
    """Raise `error` again if a signal's handler raised it, as a timeout does.

    It says nothing about the code that it struck, so whoever catches that code's errors must let
    it pass. A handler is known by its arguments: a number, then the frame that it interrupted.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for outer, inner in itertools.pairwise(frames):
        names, rest, _, values = inspect.getargvalues(inner)
        more = values.get(rest or "")
        given = [*map(values.get, names), *(more if type(more) is tuple else ())]
        if any(b is outer and isinstance(a, int) for a, b in itertools.pairwise(given)):
            raise error


def warn_user(*lines: str) -> None:
    """Give a ReverseDiffWarning that points at the user's call."""
    warn_at_user_line(ReverseDiffWarning("\n".join(lines)))


def warn_at_user_line(warning: Warning) -> None:
    frame: FrameType | None = sys._getframe()
    target, level = user_frame(sys._getframe()), 1
    while frame is not None and frame is not target:
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
