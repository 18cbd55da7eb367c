"""Asking for native code, for a tape or for any function."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar, overload

from reversediff.api.base_tape import BaseTape, Stats
from reversediff.api.devices import checked_device
from reversediff.api.functional import Gradient, Rearranged, require_leaves
from reversediff.api.wrapper import Wrapper
from reversediff.derivatives import products
from reversediff.engine.calls import Call, Function, scalar_result
from reversediff.engine.path import Product
from reversediff.engine.paths import PathCache
from reversediff.engine.programs import Policy
from reversediff.engine.results import nested_result, scalar_and_aux_result
from reversediff.pickles import Fields
from reversediff.tracked.base import peek

T = TypeVar("T", bound=BaseTape)


class _SignatureTape(BaseTape):
    """A tape that takes any signature, and differentiates nothing."""

    _rule = nested_result
    _container = "anything"

    def __init__(self, f: Rearranged, compile: Policy, device: str) -> None:
        self._f, self._verify, self._device = f, False, device
        self._cache = PathCache(f, type(self)._rule, compile)

    @property
    def _main_product(self) -> Product:
        return products.value

    @property
    def _arguments(self) -> Callable[[Any, Any], Any]:
        return self._f.arguments  # type: ignore[attr-defined, no-any-return]

    def _check(self, call: Call) -> None:
        """Another signature is just another path."""


class _GradientSignatureTape(_SignatureTape):
    _rule = scalar_result  # type: ignore[assignment]

    @property
    def _main_product(self) -> Product:
        return products.gradient

    def _check(self, call: Call) -> None:
        require_leaves(call)


class _AuxSignatureTape(_GradientSignatureTape):
    _rule = scalar_and_aux_result


class CompiledFunction(Wrapper):
    """What `compile` makes of a function: it keeps a recording for each signature and path."""

    _POLICY: ClassVar[Policy] = True

    def __init__(self, function: Function, device: str = "cpu") -> None:
        super().__init__(function)
        self._device = device
        # A gradient is better derived from the graph of its function than recorded as it is swept.
        self._gradient = function if isinstance(function, Gradient) else None

    def _decorator(self) -> str:
        return "compile"

    def _arguments(self) -> Fields:
        return super()._arguments() | {"device": self._device}

    def _inlined(self) -> Function | None:
        return self._gradient

    # These wait for the first call, since a pickle with a cycle may fill in the gradient later.

    @cached_property
    def _tape(self) -> _SignatureTape:
        if self._gradient is None:
            return _SignatureTape(Rearranged(self._function, ()), self._POLICY, self._device)
        kind = _AuxSignatureTape if self._gradient.has_aux else _GradientSignatureTape
        return kind(self._gradient.rearranged, self._POLICY, self._device)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        tape: Any = self._tape
        if (found := tape._cache.entries["call"](args, kwargs, None)) is not None:
            return found
        run = tape._run(tape._main_product, tape._call(*tape._f.arguments(args, kwargs)))
        if self._gradient is None:
            result = run.form.filled_with(run.outputs)
        else:
            result = self._gradient.arranged(run.call, run.outputs, run.form)
        spell = partial(tape._f.spell_arguments, args=args, kwargs=kwargs)
        return tape._answer("call", run, result, spell_arguments=spell)

    def cache_clear(self) -> None:
        """Forget all recordings, which frees their memory. The next call records again."""
        self._tape.reset()

    @property
    def stats(self) -> Stats:
        """As for a tape, but counting the recordings of every signature."""
        return self._tape.stats

    def source(self) -> str:
        """As for a tape: the latest recording as plain NumPy, differentiated arguments first."""
        return self._tape.source()

    def to_dot(self) -> str:
        """As for a tape: the latest recording as a drawing."""
        return self._tape.to_dot()

    def __repr__(self) -> str:
        return f"compile({self._gradient or self._tape._f!r})"


class ReplayedFunction(CompiledFunction):
    """One that is compiled only once its calls have paid for that."""

    _POLICY = "auto"

    def witness(self, *args: Any) -> Callable[[], bool] | None:
        """After a call: a test that all it read is still the same. None if it was not a replay."""
        tape: Any = self._tape
        objects, paths = tape._call(*tape._f.arguments(args, {})).objects, tape._cache.paths
        if not (paths and tape._cache.is_replaying) or tape._cache.passing_obstacle:
            return None
        read = paths[0].assumptions.read

        def state() -> list[bytes] | None:
            found = (
                None
                if (inputs := read(objects)) is None
                else [*inputs, *map(peek, paths[0].params)]
            )
            return None if found is None else [x.tobytes() for x in found]

        return None if (before := state()) is None else lambda: state() == before


@overload
def compile(target: T, *, device: str = "cpu") -> T: ...
@overload
def compile(target: Function, *, device: str = "cpu") -> CompiledFunction: ...
def compile(target: Any, *, device: str = "cpu") -> Any:
    """A tape or a function that runs native code from its first call.

    Given a tape, this returns a new one with the same methods and recordings. Given a function,
    it returns one that keeps a tape for each signature of its arguments, until `cache_clear()`.
    Arrays and floats among them are inputs, and may change without a new recording.
    `compile(grad(f))` is the fast form of `grad(f)`. With `device` as "opencl" or "cuda", the
    result runs there.
    """
    checked_device(device)
    if isinstance(target, BaseTape):
        return target._compiled(device)
    if isinstance(target, CompiledFunction):
        return target if target._device == device else CompiledFunction(target._function, device)
    if not callable(target):
        raise TypeError(f"expected a tape or a function to compile, got a {type(target).__name__}")
    return CompiledFunction(target, device)
