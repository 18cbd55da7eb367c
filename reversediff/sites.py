"""Places in the user's source, for error messages and for telling loop bodies apart."""

import linecache
import sys
import sysconfig
from types import CodeType, FrameType

# The packages whose functions have stand-ins. Like our own, their code is never the user's.
NUMERICAL_PACKAGES = frozenset({"numpy", "scipy", "pandas", "statistics"})
_LIBRARIES = NUMERICAL_PACKAGES | {"reversediff"}
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Site:
    """One operation in the user's source. Two sites may share a line.

    Attributes:
        uses_libm: Whether it takes an elementary function from the C library, not from NumPy.
    """

    # Holding the code keeps its id, by which tapes look sites up, from being reused.
    __slots__ = ("code", "lineno", "offset", "uses_libm")

    def __init__(self, code: CodeType, lineno: int | None, offset: int = 0) -> None:
        self.code, self.lineno, self.offset = code, lineno or code.co_firstlineno, offset
        self.uses_libm = False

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


def is_installed(path: str) -> bool:
    return path.startswith((*_INSTALLED, "<frozen")) or "site-packages" in path


def own_frame(frame: FrameType) -> FrameType:
    """As `user_frame`, and past installed packages too, unless there is nothing beyond them."""
    outer: FrameType | None = frame
    while outer and (is_library(outer) or is_installed(outer.f_code.co_filename)):
        outer = outer.f_back
    return outer or user_frame(frame)


def library_call(frame: FrameType) -> str | None:
    """The function of another package that the user's own line has called, if `frame` is in it."""
    own, entry = own_frame(frame), None
    while frame is not own and frame.f_back:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        # As a decorator, `np.errstate` leaves a frame of NumPy's around a function of ours.
        is_ours = package == "reversediff" or frame.f_code.co_qualname.startswith("errstate.")
        if not is_ours and package not in sys.stdlib_module_names:
            entry = frame
        frame = frame.f_back
    if entry is None:
        return None
    code = entry.f_code
    if code.co_varnames[:1] == ("self",) and code.co_argcount:
        kind = type(entry.f_locals.get("self"))
        return shortest_name(kind.__module__, f"{kind.__qualname__}.{code.co_name}")
    return shortest_name(str(entry.f_globals.get("__name__")), code.co_qualname)


def shortest_name(module: str, qualname: str) -> str:
    """As the user would write it: `xarray.DataArray`, for that class's `__init__`."""
    qualname = qualname.partition(".<locals>")[0].removesuffix(".__init__").removesuffix(".__new__")
    first, parts = qualname.partition(".")[0], module.split(".")
    item = getattr(sys.modules.get(module), "__dict__", {}).get(first)
    for home in (".".join(parts[:k]) for k in range(1, len(parts))) if item is not None else ():
        if getattr(sys.modules.get(home), "__dict__", {}).get(first) is item:
            return f"{home}.{qualname}"
    return ".".join([*(part for part in parts if part[:1] not in ("", "_")), qualname])
