"""The recordings of one function: a path for each way that its branches have gone."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from reversediff.bounds import current_limits
from reversediff.derivatives import products
from reversediff.engine.calls import Call, Function, ResultRule, as_graph
from reversediff.engine.policy import Churn
from reversediff.engine.programs import Policy, Program, logger, optimise
from reversediff.engine.purity import Trail, changed_sources, is_transparent, refuse_changed
from reversediff.engine.ties.function import Subject
from reversediff.engine.ties.guards import Allowance, order_of, with_tie_guards
from reversediff.engine.ties.resolution import judge_ties
from reversediff.errors import raise_if_from_signal, warn_user
from reversediff.graph.loops import all_nodes
from reversediff.graph.nodes import Graph, Node, reapply, throughout
from reversediff.primitives.core import Array, Value
from reversediff.primitives.guards import GuardFailed, expect_error, guard
from reversediff.recording.recorder import Recording
from reversediff.sites import Site
from reversediff.tape.columns import Purpose
from reversediff.tape.hazards import Hazards, Source, raises_float_errors, random_states
from reversediff.tracked.base import Tracked, current_tape, peek

# From `derivatives.products` or `matrices`. A path keeps programs under it, so a tape must pass
# the same object at every call.
Product: TypeAlias = Callable[[Graph, int], Graph]

# Given the path, which knows the result's shape, these give a product's vectors and its targets.
Extras: TypeAlias = Callable[["Path"], tuple[Sequence[Value], Sequence[Array | None]]]

# A new recording is compared with one earlier path after another, up to this many instructions.
_MOST_COMPARED = 100_000


class Outcome(NamedTuple):
    """A product's outputs, the `form` of their recording, and its path if it was replayed."""

    outputs: list[Value]
    form: Any
    path: "Path | None"


@dataclass(eq=False)
class Path:
    """One recording, as a graph whose guards say where it holds.

    Attributes:
        key: The signature of the calls that it may serve.
        count: How many of the graph's inputs are differentiated.
        closed_over: The Params and other tracked values that are the graph's last inputs.
        form: How the function's results were nested, if they were.
        trail, sources: What later recordings must agree with.
        allowance: The ties that its replays may pass, if it was recorded at harmless ones.
    """

    key: Hashable
    graph: Graph
    count: int
    instructions: int
    compile: Policy
    closed_over: Sequence[Tracked]
    form: Any
    trail: Trail
    sources: dict[Hashable, Source]
    allowance: Allowance | None = None
    programs: dict[Product, Program] = field(default_factory=dict)

    @cached_property
    def exits(self) -> tuple[type[BaseException], ...]:
        """What its primitives raise at a point where the function might go another way."""
        return tuple(
            {error for node, _ in all_nodes(self.graph) for error in node.primitive.raises}
        )

    def inputs(self, call: Call) -> list[Value]:
        """The graph's inputs for this call."""
        return [*call.leaves, *map(peek, self.closed_over)]

    def program(self, product: Product) -> Program:
        if (program := self.programs.get(product)) is None:
            graph = with_tie_guards(self.graph, self.count, order_of(product), self.allowance)
            program = Program(product, graph, self.count, self.compile)
            program = self.programs.setdefault(product, program)
        return program

    def interpret(self, graph: Graph, inputs: Sequence[Value]) -> list[Array]:
        """Run this path's graph, or a product of it, where the path is known to hold."""
        with np.errstate(all="ignore"):
            return [np.array(x, order="C") for x in graph(*inputs, visit=without_guards)]


class PathCache:
    """Finds the recorded path that a call takes, or records it.

    Threads share it without a lock. `paths` is only ever replaced whole, so the worst that a race
    can do is to forget a path, which is then recorded again.

    Attributes:
        paths: The most recently used first.
        obstacle: Why no replay can stand for the function, once a recording has shown that.
    """

    def __init__(self, f: Function, rule: ResultRule, compile: Policy) -> None:
        self.f = f
        self.rule = rule
        self.compile = compile
        self.paths: tuple[Path, ...] = ()
        self.recordings = 0
        self.churn = Churn()
        self.obstacle: str | None = None
        self._last_fork: Site | None = None
        self._warned: set[str] = set()

    @property
    def is_replaying(self) -> bool:
        """Whether a replay may serve a call made now, or it must be differentiated afresh.

        Inside another recording, the function may close over values that are being tracked.
        """
        is_fit = self.obstacle is None and not self.churn.is_unsettled
        return is_fit and current_tape.get() is None and not raises_float_errors()

    def with_compile(self, compile: Policy) -> "PathCache":
        """A cache with the same recordings and programs of its own."""
        twin = PathCache(self.f, self.rule, compile)
        twin.recordings, twin.obstacle = self.recordings, self.obstacle
        twin.paths = tuple(replace(path, compile=compile, programs={}) for path in self.paths)
        twin._warned = set(self._warned)
        return twin

    def run(self, call: Call, product: Product, extras: Extras | None = None) -> Outcome | None:
        """Replay the call's path, recording it if need be. None at an obstacle or a tie."""
        key = call.key
        for path in self.paths:
            if path.key == key and (outputs := _attempt(path, call, product, extras)) is not None:
                self._put_first(path)
                if self.churn.debt:
                    self.count_replays(1)
                return Outcome(outputs, path.form, path)
        # If `f` would raise here, it does so now.
        if (new := self.record(call, order_of(product))) is None or self.obstacle is not None:
            return None
        path = new
        self.churn.missed()
        if self.churn.is_unsettled:
            self._warn_of_churn()
        if (outputs := _attempt(path, call, product, extras)) is None:
            # A replay may round differently, which matters at the very edge of a branch.
            inputs = [*path.inputs(call), *(extras(path)[0] if extras else ())]
            outputs = path.interpret(path.program(product).graph, inputs)
        return Outcome(outputs, path.form, path)

    def record(self, call: Call, order: int) -> Path | None:
        """Add the path that `call` takes, provided that it agrees with the others.

        None if the call is at a tie, where no replay gives its derivatives of this order.
        """
        recording, hazards = self._observe(call)
        is_tied, allowance = judge_ties(Subject.of(call, self.f, self.rule), recording, order)
        if is_tied and any(path.key == call.key for path in self.paths):
            return None
        tape = recording.tape
        trail = Trail(tape)
        self._compare(call.key, trail)
        if hazards.raising is not None:
            self.obstacle = (
                f"{hazards.raising!r}\nHere NumPy is set to raise floating-point errors."
            )
        elif recording.captured:
            self.obstacle = "The function closes over a value that is tracked by hand."
        is_cautious = self.compile is True and self.churn.is_on_trial
        path = Path(
            key=call.key,
            graph=optimise(as_graph(recording)[0]),
            count=call.count,
            instructions=len(tape),
            compile="auto" if is_cautious else self.compile,
            closed_over=[*tape.params, *map(tape.value_of, recording.captured)],
            form=recording.form,
            trail=trail,
            sources=hazards.lasting_sources(but=map(peek, tape.params)),
            allowance=allowance,
        )
        logger.debug("recorded %d instructions of %r", path.instructions, self.f)
        self._put_first(path)
        return None if is_tied else path

    def check_sources(self, call: Call) -> None:
        """Raise if `f` would now read other closed-over arrays than the latest path holds."""
        for path in self.paths[:1]:
            if changed := changed_sources(path.sources):
                self._observe(call)
                # They made no difference, and to go on checking them would double each call.
                path.sources = {key: s for key, s in path.sources.items() if key not in changed}

    def warn_once(self, topic: str, *lines: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warn_user(*lines)

    def _observe(self, call: Call) -> tuple[Recording, Hazards]:
        # An array inside an argument may change as it likes, since that changes the signature.
        hides_arrays = not is_transparent((call.x, call.args))
        known: dict[Hashable, Source] = {}
        for path in self.paths:
            if path.key == call.key or not hides_arrays:
                known |= path.sources
        changed, states = changed_sources(known), random_states()
        if threading.active_count() > 1:
            # Event loops, such as a Dask worker's, draw from this one all the time.
            states.pop("random", None)
        # A path is for calls in which NumPy raises nothing, unless the function itself says so.
        modes: Any = {name: "ignore" for name, mode in np.geterr().items() if mode == "raise"}
        with np.errstate(**modes):
            recording = call.record(self.f, self.rule, keeps_values=False, purpose=Purpose.REPLAY)
        hazards = recording.tape.hazards
        assert hazards is not None
        self.recordings += 1
        if hazards.drawing or not states.items() <= random_states().items():
            self.warn_once(
                "random",
                repr(hazards.drawing or self.f),
                "This draws random numbers while it is recorded, and replays will use the same",
                "ones. Draw them outside the function and pass them in args.",
            )
        refuse_changed(changed, hazards.sources)
        return recording, hazards

    def _compare(self, key: Hashable, trail: Trail) -> None:
        forks: list[int] = []
        for path in self.paths:
            is_due = path.key == key and sum(forks) < _MOST_COMPARED
            if is_due and (fork := trail.fork_from(path.trail)) is not None:
                forks.append(fork)
        self._last_fork = trail.sites[max(forks)] if forks else None

    def count_replays(self, count: int) -> None:
        was_on_trial = self.churn.is_on_trial
        self.churn.replayed(count)
        if was_on_trial and not self.churn.is_on_trial:
            self.paths = tuple(
                p if p.compile == self.compile else replace(p, compile=self.compile, programs={})
                for p in self.paths
            )

    def _warn_of_churn(self) -> None:
        if self._last_fork is None:
            cause = (
                "The shapes or settings of the arguments change at nearly every call. Numbers that",
                "change can be passed as floats or arrays, which are read afresh.",
            )
        else:
            cause = (
                repr(self._last_fork),
                "This goes another way at nearly every call. np.where(condition, a, b) in place of "
                "a branch\nor a mask would let one recording serve them all.",
            )
        self.warn_once("churn", *cause, "Until that settles, each call is differentiated afresh.")

    def _put_first(self, path: Path) -> None:
        paths = self.paths
        if not paths or paths[0] is not path:
            others = [other for other in paths if other is not path]
            self.paths = (path, *others)[: current_limits().paths]


def _attempt(path: Path, call: Call, product: Product, extras: Extras | None) -> list[Array] | None:
    try:
        vectors, targets = extras(path) if extras else ((), ())
    except ValueError:
        # The result's shape may be this path's alone. If the path holds, the mistake is real.
        if _attempt(path, call, products.value, None) is None:
            return None
        raise
    program = path.program(product)
    try:
        return program.run([*path.inputs(call), *vectors], targets)
    except GuardFailed:
        return None
    except path.exits as error:
        raise_if_from_signal(error)
        return None


@throughout
def without_guards(node: Node, operands: list[Value]) -> Any:
    """Evaluate a node of a path that is known to hold."""
    return np.True_ if node.primitive in (guard, expect_error) else reapply(node, operands)
