"""What every reusable tape does: check a call, find its path, and deliver the results."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from reversediff.api.devices import checked_device, offload_to
from reversediff.api.inspection import Inspectable
from reversediff.derivatives import products
from reversediff.engine.alignment import aligned
from reversediff.engine.calls import Call, Function, ResultRule
from reversediff.engine.destinations import destinations, direct_targets, fill, unboxed
from reversediff.engine.eager import Vectors
from reversediff.engine.entries import Example, entry_for
from reversediff.engine.examples import ARRAY, Wants, as_shapes, container_of, wants_beyond
from reversediff.engine.path import Path, Product
from reversediff.engine.paths import Outcome, PathCache, Request
from reversediff.engine.programs import Tier
from reversediff.engine.verify import verify_replay
from reversediff.errors import ReverseDiffError
from reversediff.loading import load_whole
from reversediff.pickles import Fields, added_attributes, read_state, state_of
from reversediff.primitives.core import Array, Shape, Spec, Value
from reversediff.tracked.base import current_tape

if TYPE_CHECKING:
    from reversediff.engine.offloading import Offload


class Stats(NamedTuple):
    """What a tape has done and holds.

    Attributes:
        recordings: How many times the function has been recorded.
        instructions: The length of the recording in use.
        compiled: Whether that recording runs as native code.
        bytes: The working memory of all its recordings.
    """

    recordings: int
    instructions: int
    compiled: bool
    bytes: int


class Run(NamedTuple):
    """A call that has gone the general way. Its outputs have a scalar for each 0-d array."""

    call: Call
    product: Product
    outputs: list[Value]
    form: Any
    path: Path | None


class BaseTape(Inspectable):
    """A function recorded once and replayed at new inputs."""

    _rule: ClassVar[ResultRule]

    # What a pickle holds beside `compile`, by name. Each is in the attribute `_name`.
    _OPTIONS: ClassVar[tuple[str, ...]] = ("f", "shapes", "container", "verify", "device")

    _sparse = False

    _WRAPPED: ClassVar[tuple[str, ...]] = ("_f",)

    def __init__(
        self,
        f: Function,
        x: Any,
        args: Any = (),
        *,
        compile: bool | str = "auto",
        verify: bool = False,
        device: str = "cpu",
    ) -> None:
        if not callable(f):
            raise TypeError(f"expected a function to record, got a {type(f).__name__}")
        if not isinstance(compile, bool) and compile != "auto":
            raise ValueError(f"expected compile to be True, False or 'auto', got {compile!r}")
        self._f, self._verify, self._device = f, verify, checked_device(device)
        self._cache = PathCache(f, type(self)._rule, compile)
        if offload := self._offload((x, args)):
            x, args = offload.fetched()
        stand_in = as_shapes(x)
        example = Call(x if stand_in is None else stand_in)
        self._shapes = [spec.shape for spec in example.specs]
        self._container = container_of(example)
        if stand_in is None and not example.is_tracked and current_tape.get() is None:
            self._record_example(Call(x, args, reads_args=True))

    def _record_example(self, call: Call) -> None:
        """Record now, unless the function is still owed `args` that the first call will bring."""
        wants = Wants.NOTHING if call.args else wants_beyond(self._f, call.x)
        if wants is Wants.MORE or call.is_tracked:
            return
        try:
            self._cache.record(call)
        except (TypeError, ValueError, IndexError):
            if wants is Wants.NOTHING:
                raise
        else:
            self._build()

    @property
    def _main_product(self) -> Product:
        raise NotImplementedError

    @property
    def _exported_product(self) -> Product:
        return self._main_product

    def to_c(self, name: str = "model") -> str:
        """The value and the derivative as one file of C99, which needs only the standard library.

        It defines `int name(const double *x, double *value, double *derivative, double *work)`,
        with further inputs and the arrays and floats of `args` after `x`, and
        `size_t name_work_size(void)`. The comment at its head explains the arguments and statuses.
        The function may run once more, so that both arms of its branches are exported.
        """
        load_whole("reversediff.engine.exporting")
        from reversediff.engine.exporting import as_c

        if current_tape.get() is not None:
            raise ReverseDiffError("a tape cannot be exported while a function is being recorded")
        cache, product = self._cache, self._exported_product
        cache.merge_branches(keeps_indices=self._sparse)
        if obstacle := cache.obstacle or cache.passing_obstacle:
            raise ReverseDiffError(f"{obstacle}\nThat rules out C.")
        return as_c(self._path, product, name, self._function_name)

    def prepare(self, x: Any, *args: Any) -> Self:
        """Record at `x` now, and compile unless that is turned off, so that no later call waits."""
        call = self._call(x, args)
        if call.is_tracked or current_tape.get() is not None:
            return self
        cache = self._cache
        if any(path.key == call.key for path in cache.paths):
            cache.evaluate(call, Request(products.value, is_sparse=self._sparse))
        else:
            seen, path = cache.record(call)
            if seen is not None and seen.is_fit and path is None and cache.obstacle is None:
                cache.record(call)  # The first call may only have filled a cache.
        if cache.paths and cache.is_replaying:
            if not call.offload and (cache.compile is True or cache.compile == "auto"):
                self._path.program(self._main_product).switch(Tier.NATIVE)
            cache.evaluate(
                call, Request(self._main_product, None, None, self._sparse, call.offload)
            )
        return self

    def reset(self) -> None:
        """Forget all recordings, which frees their memory. The next call records again."""
        self._cache = PathCache(self._f, type(self)._rule, self._cache.compile)

    def value(self, x: Any, *args: Any) -> Any:
        """`f(x, *args)`, replayed."""
        if (found := self._cache.entries["value"](x, args, None)) is not None:
            return found
        run = self._run(products.value, self._call(x, args))
        return self._answer("value", run, run.outputs[0])

    @property
    def stats(self) -> Stats:
        """The tape's `recordings`, `instructions`, `compiled` and `bytes`, as a named tuple."""
        paths = self._cache.paths
        current = list(paths[0].programs.values()) if paths else []
        is_compiled = any(x.tier is Tier.NATIVE or x.on_devices for x in current)
        return Stats(
            self._cache.recordings,
            paths[0].instructions if paths else 0,
            self._cache.is_replaying and is_compiled,
            sum(path.bytes for path in paths),
        )

    @property
    def _path(self) -> Path:
        """The path taken most recently."""
        cache = self._cache
        if paths := cache.paths:
            return paths[0]
        if obstacle := cache.obstacle or cache.passing_obstacle:
            raise ReverseDiffError(f"{obstacle}\nSo this tape keeps no recording.")
        raise ReverseDiffError("this tape has no recording yet; call its prepare(x, *args)")

    def _build(self) -> None:
        """Compile now, if the tape is to run native code from its first call."""
        cache = self._cache
        if cache.compile is True and cache.paths and cache.is_replaying and self._device == "cpu":
            self._path.program(self._main_product).executor()

    def _compiled(self, device: str) -> Self:
        """A tape with the same recordings that always runs native code."""
        twin = copy.copy(self)
        twin._cache, twin._device = self._cache.with_compile(True), device
        twin._build()
        return twin

    def _call(self, x: Any, args: tuple[Any, ...]) -> Call:
        if offload := self._offload((x, args)):
            x, args = offload.fetched()
        call = Call(x, args, reads_args=True, is_one_array=self._container == ARRAY)
        call.offload = offload
        self._check(call)
        return call

    def _offload(self, given: Any) -> "Offload | None":
        return offload_to(self._device, given)

    def _on_host(self, vector: Any) -> Any:
        return offload.fetched() if (offload := self._offload(vector)) else vector

    def _check(self, call: Call) -> None:
        if (container := container_of(call)) != self._container:
            raise TypeError(f"expected x to be {self._container}, got {container}")
        shapes = [spec.shape for spec in call.specs]
        if shapes != self._shapes:
            pairs = zip(call.specs, self._shapes, strict=False)
            if wide := [x for x, shape in pairs if call.is_complex and x.shape == (*shape, 2)]:
                raise TypeError(
                    f"expected real numbers, got {np.result_type(wide[0].dtype, 1j)}; "
                    "a tape for complex inputs must be made from a complex example"
                )
            expected, got = (", ".join(map(str, listed)) for listed in (self._shapes, shapes))
            raise ValueError(f"expected x of shape {expected}, got shape {got}")

    def _run(
        self,
        product: Product,
        call: Call,
        vectors: Vectors | None = None,
        out: Any = None,
        out_shapes: Callable[[Spec], Sequence[Shape]] = lambda result: (),
    ) -> Run:
        """A product's outputs. The last of them are also written to `out`, if it is given.

        `vectors` and `out_shapes` receive the Spec of the function's result.
        """
        out = out if out is None else aligned(out, call.x)

        def targets(specs: Sequence[Spec], inputs: Sequence[Value]) -> Sequence[Array | None]:
            arrays = destinations(out, out_shapes(specs[0]))
            if self._verify:
                # The call may yet raise, which must leave `out` as it was.
                return ()
            return direct_targets(arrays, specs[len(specs) - len(arrays) :], inputs)

        wanted = None if out is None else targets
        request = Request(product, vectors, wanted, self._sparse, call.offload)
        outcome = self._evaluate(call, request)
        outputs = outcome.outputs
        if out is not None:
            arrays = destinations(out, out_shapes(Spec(outputs[0].shape, outputs[0].dtype)))
            fill(arrays, outputs[len(outputs) - len(arrays) :])
        return Run(call, product, unboxed(outputs), outcome.form, outcome.path)

    def _evaluate(self, call: Call, request: Request) -> Outcome:
        outcome = self._cache.evaluate(call, request)
        if self._verify:
            verify_replay(self._f, type(self)._rule, call, outcome)
        if outcome.writes is not None:
            outcome.writes.make(outcome.inputs)
        return outcome

    def _answer(self, method: str, run: Run, result: Any, **given: Any) -> Any:
        """A method's result, from which an entry is made for the next call of the same form."""
        cache, offload = self._cache, run.call.offload
        # An entry counts nothing, so it waits until replays have paid for the paths built.
        if cache.paths[:1] == (run.path,) and not (self._verify or cache.misses.unpaid):
            assert run.path is not None
            example = Example(run.call, run.product, run.outputs, result, **given)
            if not offload:
                cache.entries[method] = entry_for(run.path, method, example)
            elif offload.arrays:
                load_whole("reversediff.engine.resident_entries")
                from reversediff.engine.resident_entries import resident_entry

                entry = resident_entry(run.path, example, self._device, self._arguments)
                cache.entries[method] = entry
        return offload.returned(result) if offload and given.get("out") is None else result

    @property
    def _arguments(self) -> Callable[[Any, Any], Any]:
        """Gives `x` and `args`, from the first two things that an entry is given."""
        return lambda x, args: (x, args)

    # Copies. They have the recordings but not the programs, so they compile for themselves.

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _cache=self._cache.with_compile(self._cache.compile))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        twin._f = copy.deepcopy(self._f, memo)
        if twin._f is not self._f:
            # The recordings' assumptions are about the original and its data.
            twin.reset()
        return twin

    # A pickle has no recordings, since it could not tell whether they hold where it is opened.

    def __getstate__(self) -> Fields:
        arguments = {name: getattr(self, f"_{name}") for name in self._OPTIONS}
        arguments["compile"] = self._cache.compile
        ours = next(kind for kind in type(self).__mro__ if kind.__module__ == "reversediff")
        fresh: BaseTape = object.__new__(ours)
        fresh.__setstate__(state_of(arguments, {}))
        return state_of(arguments, added_attributes(self, fresh))

    def __setstate__(self, state: Fields) -> None:
        arguments, attributes = read_state(state)
        arguments.setdefault("device", "cpu")
        vars(self).update(attributes, **{f"_{name}": arguments[name] for name in self._OPTIONS})
        self._cache = PathCache(self._f, type(self)._rule, arguments["compile"])
