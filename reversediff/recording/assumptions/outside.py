"""What a function gets from beyond the program's objects: random numbers, the time and files."""

import io
import pickle
import sys
import threading
from collections.abc import Collection, Sequence
from types import ModuleType
from typing import Any

from reversediff.recording.interception.following import Home, home_of

_MODULES = frozenset(
    {"time", "os", "posix", "nt", "genericpath", "glob", "shutil", "tempfile", "fileinput"}
    | {"secrets", "uuid", "socket", "subprocess", "urllib", "http", "sqlite3", "shelve", "mmap"}
    | {"gzip", "bz2", "lzma", "zipfile", "tarfile", "configparser", "h5py", "netCDF4"}
)
_HARMLESS = frozenset({"sleep", "fspath", "cpu_count", "write", "writelines", "flush", "getpid"})
_READERS = frozenset(
    {"open", "input", "now", "utcnow", "today", "exists", "is_file", "stat", "iterdir", "glob"}
    | {"load", "loadtxt", "genfromtxt", "fromfile", "memmap", "loadmat", "load_npz", "mmread"}
)
# With no seed, these take one from the operating system.
_SEEDED = frozenset(
    {"default_rng", "seed", "SeedSequence", "RandomState", "Random", "SystemRandom"}
    | {"PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64"}
)
_SAMPLERS = frozenset({"Sobol", "Halton", "LatinHypercube", "PoissonDisk"})

# What these give shows a generator's state without advancing it.
STATE_READERS = frozenset({"state", "get_state", "getstate", "jumped"})

_SUSPECTS = _SEEDED | _SAMPLERS | (_READERS - {"stat", "exists"}) | {"perf_counter", "globals"}


def may_read_outside(names: Collection[str]) -> bool:
    """Code that no hook watches may do any of that if it so much as names it."""
    return any(name in _SUSPECTS or name.startswith("read_") for name in names)


def is_readable(value: Any) -> bool:
    """Whether this is an open file that a loop could take lines from, with no call to see."""
    is_log = value is sys.stdout or value is sys.stderr
    return isinstance(value, io.IOBase) and not (is_log or value.closed) and value.readable()


def reads_outside(callee: Any, arguments: Sequence[Any]) -> bool:
    """Whether a call of a library's routine may give something else next time, whatever we test."""
    name, owner = getattr(callee, "__name__", ""), getattr(callee, "__self__", None)
    module = getattr(callee, "__module__", None) or type(owner).__module__
    if isinstance(owner, io.IOBase) or str(module).partition(".")[0] in _MODULES:
        return name not in _HARMLESS
    if home_of(module) is Home.USER:
        return False
    if name in _SEEDED:
        return all(argument is None for argument in arguments)
    if name in _SAMPLERS:
        # The first number is the dimension.
        return sum(type(x) is int or hasattr(x, "bit_generator") for x in arguments) < 2
    return name in _READERS or str(name).startswith("read_")


def is_outside_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and value.__name__.partition(".")[0] in _MODULES


class Draws:
    """Whether any random generator that outlives the call has been drawn from."""

    def __init__(self) -> None:
        self._states: dict[int, tuple[Any, Any]] = {}
        self._seeded: set[int] = set()
        self._has_drawn = False
        self._had_numpy = "numpy.random" in sys.modules
        # Libraries draw from the two global generators with no hook to see it. Other threads'
        # event loops draw from the standard one all the time.
        if self._had_numpy:
            self.watch(_global_of_numpy())
        if "random" in sys.modules and threading.active_count() == 1:
            self.watch(sys.modules["random"].random.__self__)

    def watch(self, generator: Any) -> None:
        if id(generator) not in self._states and id(generator) not in self._seeded:
            self._states[id(generator)] = generator, _state_of(generator)

    def reseed(self, generator: Any) -> None:
        """What it gives from here on is a constant."""
        self._seeded.add(id(generator))
        if (known := self._states.pop(id(generator), None)) is not None:
            self._has_drawn |= _state_of(generator) != known[1]

    def is_seeded(self, generator: Any) -> bool:
        return id(generator) in self._seeded

    def drawn_from(self) -> list[Any]:
        return [x for x, old in self._states.values() if _state_of(x) != old]

    def rewind(self) -> None:
        """Take back what has been drawn."""
        for generator in self.drawn_from():
            _set_state(generator, self._states[id(generator)][1])

    @property
    def has_drawn(self) -> bool:
        if not self._had_numpy and "numpy.random" in sys.modules:
            generator = _global_of_numpy()
            is_seen = id(generator) in self._states or id(generator) in self._seeded
            # A generator that has only been seeded stands at the end of its block of words.
            if not is_seen and generator.get_state(legacy=False)["state"]["pos"] < 623:
                return True
        return self._has_drawn or bool(self.drawn_from())


def _global_of_numpy() -> Any:
    return sys.modules["numpy.random"].random.__self__


def _state_of(generator: Any) -> Any:
    try:
        return generator.getstate() if hasattr(generator, "getstate") else pickle.dumps(generator)
    except (NotImplementedError, TypeError, AttributeError, pickle.PicklingError):
        return object()  # It equals nothing.


def _set_state(generator: Any, state: Any) -> None:
    if type(state) is tuple:
        generator.setstate(state)
    elif type(state) is bytes:
        old = pickle.loads(state)
        if hasattr(old, "set_state"):
            generator.set_state(old.get_state(legacy=False))
        else:
            bits, old_bits = (getattr(x, "bit_generator", x) for x in (generator, old))
            bits.state = old_bits.state
