"""The recordings of one function, and the choice of how to serve each call of it."""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from reversediff.derivatives import products
from reversediff.engine.calls import Call, Function, ResultRule, as_graph
from reversediff.engine.eager import Vectors, evaluate_once, product_of
from reversediff.engine.entries import Entry, no_entries
from reversediff.engine.observation import Observation, Variables
from reversediff.engine.path import Path, Product, interpret
from reversediff.engine.policy import Misses, outline_of, worth_keeping
from reversediff.engine.programs import Policy, logger, optimise
from reversediff.engine.regions.policy import Habits
from reversediff.engine.ties.function import Subject
from reversediff.engine.ties.guards import order_of
from reversediff.engine.ties.resolution import judge_ties
from reversediff.engine.writes import Writes
from reversediff.errors import ImpureFunctionError, at_user_line, warn_user
from reversediff.graph.nodes import Graph
from reversediff.passes.rounding import with_rounding_chosen
from reversediff.primitives.core import Array, Spec, Value
from reversediff.progress import stage
from reversediff.recording.assumptions import NotACopy, Place
from reversediff.tape.contents import agree
from reversediff.tape.numpy_state import raises_float_errors
from reversediff.tracked.base import current_tape

if TYPE_CHECKING:
    from reversediff.engine.offloading import Offload

# Given the Specs of a product's outputs and its inputs, this gives arrays for the last outputs.
Targets: TypeAlias = Callable[[Sequence[Spec], Sequence[Value]], Sequence[Array | None]]

# A function that cannot be replayed is worth a warning once it has been called this often.
_CALLS_WORTH_A_WARNING = 32

# A call of more elements is not worth a copy, on the chance that its path will be exported.
_LARGEST_EXAMPLE = 2**20

_SHARED_STATE = (
    "One way through the function reads what another stores. Replays store nothing, so what\n"
    "it has just read may be out of date."
)


class Request(NamedTuple):
    """What is asked of one call. A sparse matrix needs its function's indices to be constants."""

    product: Product
    vectors: Vectors | None = None
    targets: Targets | None = None
    is_sparse: bool = False
    offload: "Offload | None" = None


class Outcome(NamedTuple):
    """A product's outputs and the `form` of their recording. If replayed, the path and inputs.

    Its `writes` have still to be made.
    """

    outputs: list[Value]
    form: Any
    path: Path | None = None
    inputs: Sequence[Value] = ()
    writes: Writes | None = None


class PathCache:
    """Finds the recorded path that a call takes, or records it.

    Threads share it without a lock. `paths` is only ever replaced whole, so the worst that a race
    can do is to forget a path, which is then recorded again.

    Attributes:
        paths: The most recently used first.
        entries: By the name of a tape's method, the quick way into the first of them.
        obstacle: Why no replay can stand for the function, once a recording has shown that.
        passing_obstacle: Why the latest recording served only its own call, if it did.
    """

    def __init__(self, f: Function, rule: ResultRule, compile: Policy) -> None:
        self.f = f
        self.rule = rule
        self.compile = compile
        self.paths: tuple[Path, ...] = ()
        self.entries: dict[str, Entry] = no_entries()
        self.recordings = 0
        self.misses = Misses()
        self.obstacle: str | None = None
        self.passing_obstacle: str | None = None
        self._variables = Variables()
        self._habits = Habits(may_compile=compile is True or compile == "auto")
        self._has_warned = False

    @property
    def is_replaying(self) -> bool:
        """Whether a replay may serve a call made now, or it must be differentiated eagerly.

        Inside another recording, the function may close over values that are being tracked.
        """
        is_fit = self.obstacle is None and not self.misses.is_thrashing
        return is_fit and current_tape.get() is None and not raises_float_errors()

    def with_compile(self, compile: Policy) -> "PathCache":
        """A cache with the same recordings and programs of its own."""
        twin = PathCache(self.f, self.rule, compile)
        twin.recordings, twin.obstacle = self.recordings, self.obstacle
        twin.paths = tuple(replace(path, compile=compile) for path in self.paths)
        twin._habits = replace(self._habits, may_compile=twin._habits.may_compile)
        twin._variables, twin._has_warned = copy.copy(self._variables), self._has_warned
        return twin

    def start_afresh(self, dropped: Collection[Path], changing: Collection[Place]) -> None:
        """For another job, with its other paths. The data at these places is likely to change."""
        self.recordings, self.misses, self._has_warned = 0, Misses(), False
        self._variables.expect(changing)
        if dropped:
            self.paths = tuple(path for path in self.paths if path not in dropped)
            self.entries = no_entries()

    def evaluate(self, call: Call, request: Request) -> Outcome:
        if call.is_tracked or not self.is_replaying:
            return self._eagerly(call, request)
        for path in self.paths:
            if (inputs := path.inputs(call)) and (outcome := _replay(path, inputs, request)):
                self._put_first(path)
                self.count_replays(1)
                return outcome
        return self._after_miss(call, request)

    def _after_miss(self, call: Call, request: Request) -> Outcome:
        previous, had_obstacle = self._latest_like(call), self.passing_obstacle is not None
        is_first_fork = not self._habits.merges and previous is not None and previous.inputs(call)
        self._habits.merges |= bool(is_first_fork)
        had_regions = self._habits.obstacle is None
        # If `f` would raise here, it does so now.
        seen, path = self.record(call, order_of(request.product), keeps_indices=request.is_sparse)
        if seen is None or not seen.is_fit:
            again = self._eagerly(call, request)
            if seen is not None and seen.assumptions is None:
                _require_same_value(seen, again)
            return again
        recording, inputs = seen.recording, seen.inputs(call)
        has_dropped_regions = had_regions and self._habits.obstacle is not None
        self.misses.missed(is_hopeless=path is None and had_obstacle and not has_dropped_regions)
        if path is None:
            # The function has had its effects, such as drawing numbers, and must not run again.
            outputs = product_of(recording, request.product, call.count, request.vectors)
            return Outcome(outputs, recording.form, None, inputs, seen.writes)
        if self.misses.is_thrashing:
            self._warn_of_thrashing(call, previous)
        if previous and is_first_fork and (old := previous.programs.get(request.product)):
            # With its branches merged, it takes over the other's calls.
            path.program(request.product).switch(old.tier)
        if (outcome := _replay(path, inputs, request)) is None:
            # A replay may round differently, which matters at the very edge of a branch.
            vectors = request.vectors(path.graph.outputs[0].spec) if request.vectors else ()
            program = path.program(request.product)
            graph = with_rounding_chosen(program.graph, program.primal_outputs, is_native=False)
            outputs = interpret(graph, [*inputs, *vectors])
            outcome = Outcome(outputs, path.form, path, inputs, path.writes)
        return outcome

    def record(
        self, call: Call, order: int = 1, *, keeps_indices: bool = False
    ) -> tuple[Observation | None, Path | None]:
        """Record `call`, and keep its path if that can serve other calls.

        The observation is unfit, or None, if only an eager call can give this order of derivative.
        """
        if (previous := self._latest_like(call)) is not None:
            self._variables.learn(previous, call, keeps_indices=keeps_indices)
        try:
            with stage("recording"):
                seen = self._variables.observe(self.f, self.rule, call, self._habits)
        except NotACopy as error:
            self._rule_out(str(error))
            return None, None
        self.recordings += 1
        recording, tape = seen.recording, seen.recording.tape
        with stage("checking special cases"):
            is_tied, allowance = judge_ties(Subject.of(call, self.f, self.rule), recording, order)
        if tape.raising is not None:
            self._rule_out(f"{tape.raising!r}\nHere NumPy is set to raise floating-point errors.")
        elif recording.captured:
            self._rule_out("The function closes over a value that is tracked by hand.")
        is_fit = not (is_tied or self.obstacle)
        is_fit = is_fit and (seen.writes is None or seen.writes.suits(seen.inputs(call)))
        seen, self.passing_obstacle = seen._replace(is_fit=is_fit), seen.obstacle or None
        if self._shares_state(seen):
            self._rule_out(_SHARED_STATE)
            self._warn_once(_SHARED_STATE, "So from now on the function runs at each call.")
            return seen, None
        if seen.assumptions is None or (previous is not None and not is_fit):
            return seen, None
        with stage("simplifying"):
            graph = optimise(as_graph(recording)[0])
        path = Path(
            key=call.key,
            floats=call.floats,
            graph=graph,
            count=call.count,
            instructions=len(tape),
            compile="auto" if self.compile is True and self.misses.is_on_trial else self.compile,
            form=recording.form,
            assumptions=seen.assumptions,
            footprint=seen.footprint,
            params=list(tape.params),
            writes=seen.writes,
            has_python_numbers=tape.has_python_numbers,
            allowance=allowance,
            unrolled=seen.unrolled,
            labels=call.labels,
            has_plain_args=call.has_plain_args,
            example=call.copied() if self._might_merge(call, graph) else None,
        )
        logger.debug("recorded %d instructions of %r", path.instructions, self.f)
        self._put_first(path)
        return seen, path if is_fit else None

    def _might_merge(self, call: Call, graph: Graph) -> bool:
        if not graph.effects or self._habits.merges or call.objects or not call.has_plain_args:
            return False
        return sum(x.size for x in call.leaves) <= _LARGEST_EXAMPLE

    def merge_branches(self, *, keeps_indices: bool) -> None:
        """Record the latest path again with both arms of each branch, as its first miss would."""
        if self.paths and (call := self.paths[0].example) is not None:
            self._habits.merges = True
            self.record(call, keeps_indices=keeps_indices)

    def _shares_state(self, seen: Observation) -> bool:
        """Whether this recording reads what a path stores, or would be such a path itself."""
        new, is_kept = seen.footprint, seen.assumptions is not None
        others = (path.footprint for path in self.paths)
        return any(old.feeds(new) or (is_kept and new.feeds(old)) for old in others)

    def count_replays(self, count: int) -> None:
        if not self.misses.unpaid:
            return
        was_on_trial = self.misses.is_on_trial
        self.misses.replayed(count)
        if was_on_trial and not self.misses.is_on_trial:
            self.paths = tuple(
                path if path.compile == self.compile else replace(path, compile=self.compile)
                for path in self.paths
            )

    def _eagerly(self, call: Call, request: Request) -> Outcome:
        """A product from a recording of its own, at the cost of a one-call derivative."""
        outputs, recording = evaluate_once(
            Call(call.x, call.args), self.f, self.rule, request.product, request.vectors
        )
        if not call.is_tracked and current_tape.get() is None:
            self.recordings += 1
            if self.recordings >= _CALLS_WORTH_A_WARNING and not self.is_replaying:
                self._warn_once(
                    self.obstacle
                    or self.passing_obstacle
                    or "NumPy is set to raise floating-point errors.",
                    "That rules out replays, so the function runs at each call of this tape.",
                )
            if self.misses.is_thrashing:
                self.misses.ran_eagerly(outline_of(recording.tape))
        return Outcome(outputs, recording.form)

    def _latest_like(self, call: Call) -> Path | None:
        return next((path for path in self.paths if path.key == call.key), None)

    def _put_first(self, path: Path) -> None:
        paths = self.paths
        if not paths or paths[0] is not path:
            ordered = (path, *[other for other in paths if other is not path])
            self.paths = ordered if len(ordered) == len(paths) else worth_keeping(ordered)
            self.entries = no_entries()

    def _rule_out(self, obstacle: str) -> None:
        self.obstacle, self.entries = obstacle, no_entries()

    def _warn_of_thrashing(self, call: Call, previous: Path | None) -> None:
        inputs = previous and previous.inputs(call)
        if previous and inputs and (site := previous.fork(inputs)):
            cause = (
                f"{site!r}\nThis goes another way at nearly every call, and no one recording can "
                "hold all its ways."
            )
            cause = "\n".join([cause, *previous.unrolled[:1]])
        else:
            cause = (
                "Shapes or settings, in the arguments or in what the function reads, change at "
                "nearly\nevery call. Floats and the contents of arrays may change at no such cost."
            )
        self._warn_once(cause, "Until that settles, the function runs at each call.")

    def _warn_once(self, *lines: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_user(*lines)


def _require_same_value(first: Observation, again: Outcome) -> None:
    """A second run of a function that keeps state stands for the call only if it gives the same."""
    value = product_of(first.recording, products.value, 0, None)[0]
    if not agree(value, again.outputs[0], 0.75):
        raise ImpureFunctionError(
            at_user_line(
                first.obstacle,
                "It must run again for its derivative here, and then gives another value.",
            )
        )


def _replay(path: Path, inputs: Sequence[Value], request: Request) -> Outcome | None:
    product, vectors, targets, _, offload = request
    try:
        given = [*inputs, *vectors(path.graph.outputs[0].spec)] if vectors else inputs
        arrays = targets(path.program(product).output_specs, given) if targets else ()
    except ValueError:
        # The result's shape may be this path's alone. If the path holds, the mistake is real.
        if path.replay(products.value, inputs) is None:
            return None
        raise
    outputs = offload and offload.run(path.program(product), given)
    outputs = outputs or path.replay(product, given, arrays)
    return None if outputs is None else Outcome(outputs, path.form, path, inputs, path.writes)
