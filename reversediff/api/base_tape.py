"""What every reusable tape does: check a call, find its path, and deliver the results."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from reversediff.api.calls import Call, Function, ResultRule, as_arguments
from reversediff.api.destinations import destinations, fill
from reversediff.api.inspection import Inspectable
from reversediff.api.one_call import evaluate_once
from reversediff.api.paths import Path, PathCache, Product
from reversediff.api.programs import Tier
from reversediff.derivatives import products
from reversediff.errors import ReverseDiffError
from reversediff.primitives.core import Shape, Spec, Value
from reversediff.replay.steps import Array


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


def _as_shapes(x: Any) -> Any:
    """Stand-in arrays if `x` is a shape or a tuple of shapes, and otherwise None."""

    def is_length(item: Any) -> bool:
        return isinstance(item, int | np.integer) and not isinstance(item, bool)

    def is_shape(item: Any) -> bool:
        return type(item) is tuple and all(map(is_length, item))

    if is_length(x) or is_shape(x):
        return np.broadcast_to(0.0, x)
    if type(x) is not tuple or not any(is_shape(item) or is_length(item) for item in x):
        return None
    if not all(map(is_shape, x)):
        raise TypeError(f"expected either shapes, as tuples, or example inputs, got a mix: {x!r}")
    return tuple(np.broadcast_to(0.0, shape) for shape in x)


class BaseTape(Inspectable):
    """A function recorded once and replayed at new inputs."""

    _rule: ClassVar[ResultRule]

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
        stand_in = _as_shapes(x)
        self._shapes = [spec.shape for spec in Call(x if stand_in is None else stand_in).specs]
        if stand_in is None and (as_arguments(args) or _can_be_called_without_args(f, x)):
            self._cache.record(Call(x, args, reads_args=True))
            if compile is True:
                self._build()

    @property
    def _main_product(self) -> Product:
        raise NotImplementedError

    def prepare(self, x: Any, *args: Any) -> Self:
        """Record at `x` now, and compile unless that is turned off, so that no later call waits."""
        call = self._call(x, args)
        if not any(path.key == call.key for path in self._cache.paths):
            self._cache.record(call)
        if self._cache.compile:
            self._path.program(self._main_product).switch(Tier.NATIVE)
        self._run(self._main_product, call)
        return self

    def reset(self) -> None:
        """Forget all recordings. The next call records again, reading closed-over data anew."""
        self._cache = PathCache(self._f, type(self)._rule, self._cache.compile)

    def value(self, x: Any, *args: Any) -> Any:
        """`f(x, *args)`, replayed."""
        return self._run(products.value, self._call(x, args))[0]

    @property
    def stats(self) -> Stats:
        paths = self._cache.paths
        current = list(paths[0].programs.values()) if paths else []
        return Stats(
            self._cache.recordings,
            paths[0].instructions if paths else 0,
            any(program.tier is Tier.NATIVE for program in current),
            sum(program.bytes for path in paths for program in list(path.programs.values())),
        )

    @property
    def _path(self) -> Path:
        """The path taken most recently."""
        if not (paths := self._cache.paths):
            raise ReverseDiffError("this tape has no recording yet; call its prepare(x, *args)")
        return paths[0]

    def _build(self) -> None:
        self._path.program(self._main_product).executor()

    def _compiled(self) -> Self:
        """A tape with the same recordings that always runs native code."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        twin._cache = self._cache.with_compile(True)
        if twin._cache.paths:
            twin._build()
        return twin

    def _call(self, x: Any, args: tuple[Any, ...]) -> Call:
        call = Call(x, args, reads_args=True)
        shapes = [spec.shape for spec in call.specs]
        if shapes != self._shapes:
            expected, got = (", ".join(map(str, listed)) for listed in (self._shapes, shapes))
            raise ValueError(f"expected x of shape {expected}, got shape {got}")
        return call

    def _run(
        self,
        product: Product,
        call: Call,
        vectors: Callable[[Spec], Sequence[Value]] = lambda result: (),
        out: Any = None,
        out_shapes: Callable[[Spec], Sequence[Shape]] = lambda result: (),
    ) -> list[Value]:
        """A product's outputs. The last of them are also written to `out`, if it is given.

        `vectors` and `out_shapes` receive the Spec of the function's result.
        """
        inputs: list[Value] = []

        def extras(path: Path) -> tuple[Sequence[Value], Sequence[Array | None]]:
            result = path.graph.outputs[0].spec
            inputs[:] = vectors(result)
            if out is None:
                return inputs, ()
            arrays = destinations(out, out_shapes(result))
            specs = path.program(product).output_specs[-len(arrays) :]
            others = [*call.leaves, *inputs]
            return inputs, [_direct(a, s, others) for a, s in zip(arrays, specs, strict=True)]

        if call.is_tracked:
            outputs = evaluate_once(call, self._f, type(self)._rule, product, vectors)
        else:
            outputs = self._cache.run(call, product, extras)
        if out is not None:
            arrays = destinations(out, out_shapes(Spec(outputs[0].shape, outputs[0].dtype)))
            fill(arrays, outputs[-len(arrays) :])
        return [x[()] if type(x) is np.ndarray and not x.shape else x for x in outputs]


def _direct(array: Value, spec: Spec, inputs: Sequence[Value]) -> Array | None:
    """`array`, if an executor can write straight into it."""
    is_plain = type(array) is np.ndarray and array.dtype == spec.dtype and array.flags.carray
    return array if is_plain and not any(np.may_share_memory(array, x) for x in inputs) else None


def _can_be_called_without_args(f: Function, x: Any) -> bool:
    try:
        signature = inspect.signature(f)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*(x if type(x) is tuple else (x,)))
    except TypeError:
        return False
    return True
