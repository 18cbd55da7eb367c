"""What every reusable tape does: check a call, find its path, and deliver the results."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

from reversediff.api.inspection import Inspectable
from reversediff.derivatives import products
from reversediff.engine.alignment import aligned
from reversediff.engine.calls import Call, Function, ResultRule, plain_signature
from reversediff.engine.destinations import destinations, direct_target, fill, unboxed
from reversediff.engine.direct import Route, takes_one_array
from reversediff.engine.eager import Vectors
from reversediff.engine.examples import Wants, as_shapes, container_of, wants_beyond
from reversediff.engine.paths import Extras, Outcome, Path, PathCache, Product
from reversediff.engine.programs import Tier
from reversediff.engine.unreplayed import evaluate_afresh, verify_replay
from reversediff.errors import ReverseDiffError
from reversediff.pickles import Fields, added_attributes, read_state, state_of
from reversediff.primitives.core import Array, Shape, Spec, Value
from reversediff.tracked.base import current_tape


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


class BaseTape(Inspectable):
    """A function recorded once and replayed at new inputs."""

    _rule: ClassVar[ResultRule]

    # The highest order of derivative that it gives.
    _order: ClassVar[int] = 1

    # What a pickle holds beside `compile`, by name. Each is in the attribute `_name`.
    _OPTIONS: ClassVar[tuple[str, ...]] = ("f", "shapes", "container", "verify")

    # The attributes that only make calls quicker. A copy starts without them.
    _SHORT_CUTS: ClassVar[tuple[str, ...]] = ("_usual", "_route")

    # The plain signature of the latest call that had one, and a Call to repeat.
    _usual: tuple[list[Any], Call] | None = None

    # For one array and no `args`, the way straight to the main product on the latest path.
    _route: Route | None = None

    def __init__(
        self,
        f: Function,
        x: Any,
        args: Any = (),
        *,
        compile: bool | str = "auto",
        verify: bool = False,
    ) -> None:
        if not callable(f):
            raise TypeError(f"expected a function to record, got a {type(f).__name__}")
        if not isinstance(compile, bool) and compile != "auto":
            raise ValueError(f"expected compile to be True, False or 'auto', got {compile!r}")
        self._f, self._verify = f, verify
        self._cache = PathCache(f, type(self)._rule, compile)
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
            self._cache.record(call, self._order)
        except (TypeError, ValueError, IndexError):
            if wants is Wants.NOTHING:
                raise
        else:
            self._build()

    @property
    def _main_product(self) -> Product:
        raise NotImplementedError

    def prepare(self, x: Any, *args: Any) -> Self:
        """Record at `x` now, and compile unless that is turned off, so that no later call waits."""
        call = self._call(x, args)
        if call.is_tracked or current_tape.get() is not None:
            return self
        if any(path.key == call.key for path in self._cache.paths):
            self._cache.run(call, products.value)
        else:
            self._cache.record(call, self._order)
        if self._cache.compile is True or self._cache.compile == "auto":
            self._path.program(self._main_product).switch(Tier.NATIVE)
        self._run(self._main_product, call)
        self._build()
        return self

    def reset(self) -> None:
        """Forget all recordings. The next call records again, reading closed-over data anew."""
        self.__dict__ = self._lasting_fields()
        self._cache = PathCache(self._f, type(self)._rule, self._cache.compile)

    def value(self, x: Any, *args: Any) -> Any:
        """`f(x, *args)`, replayed."""
        return self._run(products.value, self._call(x, args))[0]

    @property
    def stats(self) -> Stats:
        """The tape's `recordings`, `instructions`, `compiled` and `bytes`, as a named tuple."""
        paths = self._cache.paths
        current = list(paths[0].programs.values()) if paths else []
        return Stats(
            self._cache.recordings,
            paths[0].instructions if paths else 0,
            self._cache.is_replaying and any(program.tier is Tier.NATIVE for program in current),
            sum(program.bytes for path in paths for program in list(path.programs.values())),
        )

    @property
    def _path(self) -> Path:
        """The path taken most recently."""
        if not (paths := self._cache.paths):
            raise ReverseDiffError("this tape has no recording yet; call its prepare(x, *args)")
        return paths[0]

    def _build(self) -> None:
        """Compile now, if the tape is to run native code from its first call."""
        if self._cache.compile is True and self._cache.paths and self._cache.is_replaying:
            self._path.program(self._main_product).executor()

    def _direct_route(self, product: Product) -> Route | None:
        """The way into a product of the latest path, if calls may skip the general route."""
        cache, paths = self._cache, self._cache.paths
        # The direct route counts nothing, so it waits until replays have paid for the paths built.
        if self._verify or cache.churn.debt or not paths:
            return None
        program = paths[0].programs.get(product)
        if program is None or (direct := program.direct) is None or not cache.is_replaying:
            return None
        return Route(direct, program.output_specs[-1]) if takes_one_array(paths[0]) else None

    def _compiled(self) -> Self:
        """A tape with the same recordings that always runs native code."""
        twin = copy.copy(self)
        twin._cache = self._cache.with_compile(True)
        twin._build()
        return twin

    def _call(self, x: Any, args: tuple[Any, ...]) -> Call:
        signature, usual = plain_signature(x, args), self._usual
        if usual is not None and usual[0] == signature:
            return usual[1].repeated(x, args)
        call = Call(x, args, reads_args=True)
        self._check(call)
        if signature is not None:
            self._usual = signature, call.repeated(None, ())
        return call

    def _check(self, call: Call) -> None:
        if (container := container_of(call)) != self._container:
            raise TypeError(f"expected x to be {self._container}, got {container}")
        shapes = [spec.shape for spec in call.specs]
        if shapes != self._shapes:
            expected, got = (", ".join(map(str, listed)) for listed in (self._shapes, shapes))
            raise ValueError(f"expected x of shape {expected}, got shape {got}")

    def _run(
        self,
        product: Product,
        call: Call,
        vectors: Vectors | None = None,
        out: Any = None,
        out_shapes: Callable[[Spec], Sequence[Shape]] = lambda result: (),
    ) -> list[Value]:
        """A product's outputs. The last of them are also written to `out`, if it is given.

        `vectors` and `out_shapes` receive the Spec of the function's result.
        """
        out = out if out is None else aligned(out, call.x)

        def extras(path: Path) -> tuple[Sequence[Value], Sequence[Array | None]]:
            result = path.graph.outputs[0].spec
            inputs = vectors(result) if vectors else ()
            if out is None:
                return inputs, ()
            arrays = destinations(out, out_shapes(result))
            if self._verify:
                # The call may yet raise, which must leave `out` as it was.
                return inputs, ()
            specs = path.program(product).output_specs
            specs = specs[len(specs) - len(arrays) :]
            others = [*path.inputs(call), *inputs]
            return inputs, [direct_target(a, s, others) for a, s in zip(arrays, specs, strict=True)]

        is_bare = vectors is None and out is None
        outputs = self._evaluate(product, call, vectors, None if is_bare else extras).outputs
        if out is not None:
            arrays = destinations(out, out_shapes(Spec(outputs[0].shape, outputs[0].dtype)))
            fill(arrays, outputs[len(outputs) - len(arrays) :])
        return unboxed(outputs)

    def _evaluate(
        self,
        product: Product,
        call: Call,
        vectors: Vectors | None = None,
        extras: Extras | None = None,
    ) -> Outcome:
        cache, outcome = self._cache, None
        if not call.is_tracked and cache.is_replaying:
            outcome = cache.run(call, product, extras)
        if outcome is None:
            return evaluate_afresh(cache, call, product, vectors)
        if self._verify and outcome.path is not None:
            verify_replay(cache, outcome.path, call, outcome.outputs[0])
        return outcome

    # Copies. They have the recordings but not the programs, so they compile for themselves.

    def _lasting_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in self._SHORT_CUTS}

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self._lasting_fields()
        twin._cache = self._cache.with_compile(self._cache.compile)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        cache = twin._cache
        twin._f = cache.f = copy.deepcopy(self._f, memo)
        if twin._f is not self._f:
            # The copy of a callable object has Params and arrays of its own.
            cache.paths = tuple(replace(p, sources={}) for p in cache.paths if not p.closed_over)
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
        vars(self).update(attributes, **{f"_{name}": arguments[name] for name in self._OPTIONS})
        self._cache = PathCache(self._f, type(self)._rule, arguments["compile"])
