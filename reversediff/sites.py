"""Places in the user's source, for error messages and for telling loop bodies apart."""

import linecache
import sys
from types import CodeType, FrameType

# The packages whose functions have stand-ins. Like our own, their code is never the user's.
NUMERICAL_PACKAGES = frozenset({"numpy", "scipy", "pandas", "statistics"})
_LIBRARIES = NUMERICAL_PACKAGES | {"reversediff"}


class Site:
    """One operation in the user's source. Two sites may share a line."""

    # Holding the code keeps its id, by which tapes look sites up, from being reused.
    __slots__ = ("code", "lineno", "offset")

    def __init__(self, code: CodeType, lineno: int | None, offset: int = 0) -> None:
        self.code, self.lineno, self.offset = code, lineno or code.co_firstlineno, offset

    @staticmethod
    def of(frame: FrameType) -> "Site":
        return Site(frame.f_code, frame.f_lineno, frame.f_lasti)

    @property
    def filename(self) -> str:
        return self.code.co_filename

    @property
    def line(self) -> str:
        """The text of the line, or nothing where the source is not at hand."""
        return linecache.getline(self.filename, self.lineno).strip()

    def __repr__(self) -> str:
        return f"{self.filename}:{self.lineno}: {self.line}".rstrip(": ")


class _IsLibrary(dict[str | None, bool]):
    def __missing__(self, module: str | None) -> bool:
        return self.setdefault(module, (module or "").partition(".")[0] in _LIBRARIES)


_is_library = _IsLibrary()


def is_library(frame: FrameType) -> bool:
    """Whether `frame` runs this package's code, or that of one which it covers."""
    return _is_library[frame.f_globals.get("__name__")]


def user_frame(frame: FrameType) -> FrameType:
    """Walk out from `frame` to the first caller outside this package and those it covers."""
    while _is_library[frame.f_globals.get("__name__")] and (caller := frame.f_back):
        frame = caller
    return frame


def user_site() -> Site:
    """The line of the user's code that is running now."""
    return Site.of(user_frame(sys._getframe(1)))
